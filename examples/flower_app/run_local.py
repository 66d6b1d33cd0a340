"""Run the app in this process, on three nodes: python run_local.py"""

from digits.client_app import app
from digits.server_app import federate

from fedguild.runtime import LocalGrid

federate(LocalGrid(app, num_nodes=3), rounds=3, secure_sum="paillier")
