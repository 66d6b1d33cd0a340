"""Latency of `fedguild serve` on loopback, with each of three members in a process of its own.

Usage: python benchmarks/serve_latency.py
"""

import ssl
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import tomli_w

from fedguild.jobs.runner import run_job

MEMBERS = ("bank", "shop", "telco")
TRAINING_ROWS, SERVED_ROWS, COLUMNS = 1000, 100_000, 5
REQUESTS = {1: 2000, 100: 300}  # by the number of ids in each


def train(folder: Path) -> None:
    values = np.random.default_rng(0).normal(size=(len(MEMBERS), SERVED_ROWS, COLUMNS)).round(3)
    members = [{"name": name, "data": f"{name}.csv", "id": "id"} for name in MEMBERS]
    members[0]["label"] = "y"
    for name, own in zip(MEMBERS, values, strict=True):
        table = pd.DataFrame(own).add_prefix("x").rename_axis("id")
        table.to_csv(folder / f"{name}_all.csv")
        if name == "bank":
            table["y"] = values.sum(axis=(0, 2)) > 0
        table[:TRAINING_ROWS].to_csv(folder / f"{name}.csv")
    job = {"task": "boost", "members": members, "model": {"patience": 0}}
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    run_job(folder / "job.toml", folder / "run")


@contextmanager
def served(folder: Path, name: str, *options: str) -> Iterator[str]:
    command = [Path(sysconfig.get_path("scripts"), "fedguild"), "serve", f"run/members/{name}"]
    command += ["--data", f"{name}={name}_all.csv", "--port", "0", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def milliseconds(client: httpx.Client, ids: list[str]) -> float:
    start = time.perf_counter()
    client.post("/score", json={"ids": ids}).raise_for_status()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        train(folder)
        partners = [f"--partner={m}={stack.enter_context(served(folder, m))}" for m in MEMBERS[1:]]
        url = stack.enter_context(served(folder, "bank", *partners))
        service = folder / "run/members/bank/service"
        tls = ssl.create_default_context(cafile=service / "server-127.0.0.1.crt")
        tls.load_cert_chain(service / "callers/caller.pem")
        client = stack.enter_context(httpx.Client(base_url=url, verify=tls, trust_env=False))
        for size, count in REQUESTS.items():
            asked = np.random.default_rng(1).integers(SERVED_ROWS, size=(count, size)).astype(str)
            times = [milliseconds(client, ids) for ids in asked.tolist()]
            median, p99 = np.percentile(times, [50, 99])
            print(f"{size} ids a request: median {median:.1f} ms, 99th percentile {p99:.1f} ms")


if __name__ == "__main__":
    main()
