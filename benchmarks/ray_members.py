"""Many members on Ray: the server's peak memory under fedguild and under Flower's plain FedAvg.

python benchmarks/ray_members.py [--members 50 200] [--values 250000]

Each measurement is a process of its own, in a network namespace that has only loopback.
"""

import argparse
import logging
import re
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from support_network import LOOPBACK_ONLY

from fedguild.clients import secure_mod
from fedguild.runtime.ray_grid import ray_grid
from fedguild.strategies import SecureFedAvg

# isort: split
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

ROUNDS = 2


def member_app(secure: bool) -> ClientApp:
    app = ClientApp(mods=[secure_mod] if secure else [])

    @app.train()
    def train(message: Message, context: Context) -> Message:
        (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
        step = int(context.node_config["partition-id"]) % 2
        records = {"arrays": ArrayRecord([weights + step]), "m": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(records), reply_to=message)

    return app


def watch_memory(samples: list[int]) -> None:
    """Private memory in KiB, which leaves out the pages of Ray's shared object store."""
    while True:
        samples.append(
            int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0])
        )
        time.sleep(0.02)


def measure(strategy: str, members: int, values: int) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    kind = {"FedAvg": FedAvg, "SecureFedAvg": SecureFedAvg}[strategy]
    with ray_grid(partial(member_app, kind is SecureFedAvg), members) as grid:
        samples: list[int] = []
        threading.Thread(target=watch_memory, args=(samples,), daemon=True).start()
        start = time.perf_counter()
        arrays = ArrayRecord([np.zeros(values, np.float32)])
        result = kind(fraction_evaluate=0.0).start(grid, arrays, num_rounds=ROUNDS)
        seconds = time.perf_counter() - start
    mean = ROUNDS * (members // 2) / members
    np.testing.assert_allclose(result.arrays.to_numpy_ndarrays()[0], mean, rtol=1e-4)
    peak = max(samples) / 1024
    print(f"| {strategy} | {members} | {peak:.0f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--values", type=int, default=250_000)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure, options.members[0], options.values)
        return
    print("| Strategy | Members | Server's peak, MiB | Seconds |\n|---|--:|--:|--:|", flush=True)
    for strategy in ("FedAvg", "SecureFedAvg"):
        for members in options.members:
            sizes = f"--members={members}", f"--values={options.values}"
            command = [*LOOPBACK_ONLY, sys.executable, __file__, f"--measure={strategy}", *sizes]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
