"""SecureFedAvg and secure_mod on a LocalGrid. Arguments: the secure sum, and the rounds."""

import sys

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from measure import measured

from fedguild.clients import secure_mod
from fedguild.runtime import LocalGrid
from fedguild.strategies import SecureFedAvg

scheme, rounds = sys.argv[1], int(sys.argv[2])
updates, weights = np.load("inputs.npz").values()
app = ClientApp(mods=[secure_mod])


@app.train()
def train(message: Message, context: Context) -> Message:
    member = int(context.node_config["partition-id"])
    (model,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"num-examples": int(weights[member])})
    content = RecordDict({"arrays": ArrayRecord([model + updates[member]]), "metrics": metrics})
    return Message(content, reply_to=message)


with measured() as report:
    grid = LocalGrid(app, num_nodes=len(updates))
    strategy = SecureFedAvg(secure_sum=scheme, fraction_evaluate=0.0)
    result = strategy.start(grid, ArrayRecord([np.zeros_like(updates[0])]), num_rounds=rounds)
np.save("fedguild.npy", result.arrays.to_numpy_ndarrays()[0] / rounds)
report.save("fedguild.npy", grid.bytes_up, grid.round_trips)
