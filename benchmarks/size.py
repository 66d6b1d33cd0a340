"""Vertical jobs at a bank's size, on a real federation on loopback. Linux only.

python benchmarks/size.py FOLDER TASK... [--rows N] [--columns 150] [--trees N] [--local]

FOLDER keeps the made-up tables. Each job gets newly started parties, whose starting counts too.
Boosting runs twice, with one tree and with --trees, which gives the cost of a further tree.
"""

import argparse
import resource
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import size_oracles
from links import Federation, Loopback, wait_for_port
from size_tables import NAMES, tables
from sklearn.metrics import roc_auc_score

from fedguild import files
from fedguild.clients.vertical.rows import HELD_OUT_FILE
from fedguild.jobs.runner import run_job
from fedguild.jobs.summary import Summary
from fedguild.tasks.boost.boosting import BoostOptions


@dataclass(frozen=True)
class Measured:
    """`cpu_seconds` and `peak_megabytes` are by party."""

    summary: Summary
    wall_seconds: float
    cpu_seconds: dict[str, float]
    peak_megabytes: dict[str, float]
    held_out: pd.Series

    @property
    def total_cpu(self) -> float:
        return sum(self.cpu_seconds.values())


def measure(paths: dict[str, Path], task: str, *, local: bool, **model: int) -> Measured:
    guest, host = ({"name": name, "data": str(paths[name]), "id": "id"} for name in NAMES)
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job.toml")
        members = [guest | {"label": "y"}, host]
        files.write_toml(job, {"task": task, "members": members, "model": model})
        return _in_one_process(job) if local else _deployed(job)


def _in_one_process(job: Path) -> Measured:
    start, cpu = time.monotonic(), time.process_time()
    summary = run_job(job, job.parent / "run")
    seconds, cpu = time.monotonic() - start, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return Measured(summary, seconds, {"one process": cpu}, {"one process": peak}, _held_out(job))


def _deployed(job: Path) -> Measured:
    with Federation(job.parent, NAMES) as guild:
        guild.assign(job)
        guild.start("server")
        wait_for_port(guild.port)
        guild.start(*NAMES)
        start, cpu = time.monotonic(), time.process_time()
        try:
            summary = Loopback.run(guild, job, job.parent / "run")  # coordinated from here
        except Exception:
            print(*(guild.log(name)[-3000:] for name in NAMES), sep="\n")
            raise
        seconds, cpu = time.monotonic() - start, time.process_time() - cpu
        parties = *NAMES, "server"
        by_party = {party: guild.cpu_seconds(party) for party in parties} | {"coordinator": cpu}
        peaks = {party: guild.megabytes(party, "VmHWM") for party in parties}
    return Measured(summary, seconds, by_party, peaks, _held_out(job))


def _held_out(job: Path) -> pd.Series:
    return pd.read_csv(next(job.parent.rglob(HELD_OUT_FILE)))["id"]


def pooled_auc(paths: dict[str, Path], task: str, held_out: pd.Series, trees: int) -> float:
    frames = (pd.read_parquet(path).set_index("id") for path in paths.values())
    table = pd.concat(frames, axis=1, join="inner")
    bad, train = table.pop("y").to_numpy(), ~table.index.isin(held_out)
    oracle = getattr(size_oracles, task)
    scores = (partial(oracle, trees=trees) if task == "boost" else oracle)(table, bad, train)
    return float(roc_auc_score(bad[~train], scores))


def show(title: str, found: Measured) -> None:
    def by_party(values: dict[str, float]) -> str:
        return ", ".join(f"{party} {value:,.0f}" for party, value in values.items())

    summary = found.summary
    print(
        f"{title}: {found.total_cpu:,.0f} CPU s, {found.wall_seconds:,.0f} s, "
        f"{summary.bytes / 1e6:,.0f} MB, {summary.round_trips:,} round trips",
        f"CPU s: {by_party(found.cpu_seconds)}",
        f"peak MB: {by_party(found.peak_megabytes)}",
        *summary.notes,
        sep="\n  ",
        flush=True,
    )


def show_further_tree(first: Measured, last: Measured, trees: int) -> None:
    cpu = (last.total_cpu - first.total_cpu) / trees
    sent = (last.summary.bytes - first.summary.bytes) / trees / 1e6
    trips = (last.summary.round_trips - first.summary.round_trips) / trees
    print(f"  a further tree: {cpu:,.1f} CPU s, {sent:,.0f} MB, {trips:,.0f} round trips")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="+", choices=["logistic", "scorecard", "boost"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="that the members share")
    parser.add_argument("--columns", type=int, default=150, help="of each member")
    parser.add_argument("--trees", type=int, default=BoostOptions().trees)
    parser.add_argument("--local", action="store_true", help="run all parties in this process")
    options = parser.parse_args()
    paths = tables(options.folder.resolve(), options.rows, options.columns)
    run, size = partial(measure, paths, local=options.local), f"{options.rows:,} rows"
    for task in options.tasks:
        model = {"trees": options.trees} if task == "boost" else {}
        show(
            f"{task}, {size}" + f", {options.trees} trees" * bool(model), last := run(task, **model)
        )
        if model and options.trees > 1:
            show_further_tree(run(task, trees=1), last, options.trees - 1)
        pooled = pooled_auc(paths, task, last.held_out, options.trees)
        print(f"  AUC {last.summary.metrics['auc']:.4f}, pooled {pooled:.4f}", flush=True)


if __name__ == "__main__":
    main()
