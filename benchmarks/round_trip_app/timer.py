"""Times round trips to three nodes, on any Grid."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

NODES = 3

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    seconds = time_round_trips(grid, int(context.run_config["trips"]))
    Path(str(context.run_config["result"])).write_text(json.dumps(seconds))


def time_round_trips(grid: Grid, trips: int) -> list[float]:
    while len(nodes := list(grid.get_node_ids())) < NODES:
        time.sleep(0.5)
    kernel = np.zeros((1000, 1400), np.float32)
    seconds = []
    for _ in range(trips):
        start = time.perf_counter()
        content = RecordDict({"arrays": ArrayRecord([kernel])})
        replies = list(grid.send_and_receive([Message(content, node, "train") for node in nodes]))
        seconds.append(time.perf_counter() - start)
        if problems := [reply.error.reason for reply in replies if reply.has_error()]:
            raise RuntimeError(problems)
        records = [reply.content.array_records["arrays"] for reply in replies]
        kernel = np.mean([record.to_numpy_ndarrays()[0] for record in records], axis=0)
    return seconds
