"""Flower's SecAgg+ on the same LocalGrid, with a complete graph and threshold of 70%."""

import sys

import numpy as np
from flwr.app import Context, RecordDict
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from measure import measured

from fedguild.runtime.local_grid import LocalGrid

rounds = int(sys.argv[1])
updates, weights = np.load("inputs.npz").values()


class Member(NumPyClient):
    def __init__(self, member: int) -> None:
        self.member = member

    def fit(self, parameters: NDArrays, config: object) -> tuple[NDArrays, int, dict[str, float]]:
        return [parameters[0] + updates[self.member]], int(weights[self.member]), {}


def client_fn(context: Context) -> Client:
    return Member(int(context.node_config["partition-id"])).to_client()


with measured() as report:
    grid = LocalGrid(ClientApp(client_fn, mods=[secaggplus_mod]), num_nodes=len(updates))
    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_fit_clients=len(updates),
        min_available_clients=len(updates),
        initial_parameters=ndarrays_to_parameters([np.zeros_like(updates[0])]),
    )
    server = Context(grid.run.run_id, 0, {}, RecordDict(), {})
    context = LegacyContext(server, ServerConfig(num_rounds=rounds), strategy)
    secure_sum = SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=0.7)
    DefaultWorkflow(fit_workflow=secure_sum)(grid, context)
(model,) = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
np.save("secaggplus.npy", model / rounds)
report.save("secaggplus.npy", grid.bytes_up, grid.round_trips)
