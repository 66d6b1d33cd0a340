"""Latency of `fedguild serve` and cost of `predict`, with three members' processes on loopback.

Usage: python benchmarks/serve_latency.py [TASK] [OPTION=TEXT ...]

The batch's CPU time is that of all three processes, from their start to their end.
"""

import os
import ssl
import subprocess
import sys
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

PROGRAM = Path(sysconfig.get_path("scripts"), "fedguild")
MEMBERS = ("bank", "shop", "telco")
TRAINING_ROWS, SERVED_ROWS, COLUMNS = 1000, 100_000, 5
# By the number of ids in each, and whether with reasons.
REQUESTS = {(1, False): 2000, (100, False): 300, (1, True): 500, (100, True): 30}


def train(folder: Path, task: str, model: dict[str, object]) -> None:
    values = np.random.default_rng(0).normal(size=(len(MEMBERS), SERVED_ROWS, COLUMNS)).round(3)
    members = [{"name": name, "data": f"{name}.csv", "id": "id"} for name in MEMBERS]
    members[0]["label"] = "y"
    for name, own in zip(MEMBERS, values, strict=True):
        table = pd.DataFrame(own).add_prefix("x").rename_axis("id")
        table.to_csv(folder / f"{name}_all.csv")
        if name == "bank":
            table["y"] = values.sum(axis=(0, 2)) > 0
        table[:TRAINING_ROWS].to_csv(folder / f"{name}.csv")
    job = {"task": task, "members": members, "model": model}
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    run_job(folder / "job.toml", folder / "run")


def command(verb: str, name: str, *options: str) -> list[Path | str]:
    return [PROGRAM, verb, f"run/members/{name}", f"--data={name}={name}_all.csv", *options]


@contextmanager
def served(folder: Path, name: str, *options: str) -> Iterator[str]:
    serve = command("serve", name, "--port=0", *options)
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@contextmanager
def partners_served(folder: Path) -> Iterator[list[str]]:
    with ExitStack() as stack:
        yield [f"--partner={m}={stack.enter_context(served(folder, m))}" for m in MEMBERS[1:]]


def milliseconds(client: httpx.Client, ids: list[str], explain: bool = False) -> float:
    start = time.perf_counter()
    client.post("/score", json={"ids": ids, "explain": explain}).raise_for_status()
    return 1000 * (time.perf_counter() - start)


def services_cpu_seconds() -> float:
    """On Linux: what this process's running children have used so far."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in children]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def time_online(folder: Path) -> None:
    with partners_served(folder) as partners, served(folder, "bank", *partners) as url:
        service = folder / "run/members/bank/service"
        tls = ssl.create_default_context(cafile=service / "server-127.0.0.1.crt")
        tls.load_cert_chain(service / "callers/caller.pem")
        with httpx.Client(base_url=url, verify=tls, trust_env=False, timeout=60) as client:
            print(f"the first request: {milliseconds(client, ['0']):.0f} ms")
            for (size, explain), count in REQUESTS.items():
                asked = np.random.default_rng(1).integers(SERVED_ROWS, size=(count, size))
                before = services_cpu_seconds()
                times = [milliseconds(client, ids, explain) for ids in asked.astype(str).tolist()]
                median, p99 = np.percentile(times, [50, 99])
                cpu = 1000 * (services_cpu_seconds() - before) / count
                print(
                    f"{size} ids a request{', with reasons' * explain}: median {median:.1f} ms, "
                    f"99th percentile {p99:.1f} ms, {cpu:.1f} ms of CPU"
                )


def time_batch(folder: Path) -> None:
    before = sum(os.times()[2:4])
    with partners_served(folder) as partners:
        predict = command("predict", "bank", *partners, "--out=predictions.csv")
        subprocess.run(predict, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    print(f"a batch of {SERVED_ROWS:,} rows: {sum(os.times()[2:4]) - before:.0f} CPU seconds")


def time_local_batch(folder: Path, *options: str) -> None:
    data = [f"--data={name}={name}_all.csv" for name in MEMBERS]
    before = sum(os.times()[2:4])
    predict = [PROGRAM, "predict", "run", *data, "--out=predictions.csv", *options]
    subprocess.run(predict, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    seconds = sum(os.times()[2:4]) - before
    print(f"{' '.join(['the same with every file at hand', *options])}: {seconds:.1f} CPU seconds")


def main(task: str = "boost", *options: str) -> None:
    model: dict[str, object] = {"trees": 50, "depth": 4, "patience": 0} if task == "boost" else {}
    with tempfile.TemporaryDirectory() as folder:
        train(Path(folder), task, model | dict(option.split("=") for option in options))
        time_online(Path(folder))
        time_batch(Path(folder))
        time_local_batch(Path(folder))
        time_local_batch(Path(folder), "--explain")


if __name__ == "__main__":
    main(*sys.argv[1:])
