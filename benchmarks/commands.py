"""CPU time of each local command, on a small and a large seeded input.

python benchmarks/commands.py [TASK ...] [--rows 2000 100000] [--keep FOLDER]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from size_tables import tables

from fedguild.data.text import chat_lines

COLUMNS, MEMBERS = 15, ("north", "south", "west")
BOTH = "--data guest=guest.csv --data host=host.csv --skip-unmatched --out new.csv"
GUEST = {"name": "guest", "data": "guest.csv", "id": "id", "label": "y"}
HOST = {"name": "host", "data": "host.csv", "id": "id"}


def _horizontal(kind: str, **keys: object) -> list[dict[str, object]]:
    return [{"name": name, "data": f"{kind}_{name}.csv", **keys} for name in MEMBERS]


# Each task's job, and the commands that follow its run.
TASKS = {
    "align": ({"members": [{"name": "guest", "data": "guest.csv", "id": "id"}, HOST]}, []),
    "linear": ({"members": [GUEST | {"label": "guest_2"}, HOST]}, [f"predict RUN {BOTH}"]),
    "logistic": ({"members": [GUEST, HOST]}, [f"predict RUN {BOTH}"]),
    "scorecard": (
        {"members": [GUEST, HOST]},
        [
            f"predict RUN {BOTH}",
            f"predict RUN {BOTH} --explain",
            "stability RUN --data host=host.csv",
            "report RUN --html report.html",
            "ledger deposit RUN 1",
            "ledger claim RUN --member host",
            "ledger verify RUN",
        ],
    ),
    "boost": (
        {"members": [GUEST, HOST], "model": {"trees": 10}},
        [f"predict RUN {BOTH}", f"predict RUN {BOTH} --explain"],
    ),
    "transfer": (
        {"members": [GUEST | {"data": "source.csv"}, HOST | {"data": "target.csv"}]},
        [f"{verb} RUN --data host=host.csv --out new.csv" for verb in ("predict", "represent")],
    ),
    "keras": (
        {"members": _horizontal("rows", label="y", id="id"), "public": "rows_public.csv"},
        ["privacy JOB", "predict RUN --data north=guest.csv --out new.csv", "ledger verify RUN"],
    ),
    "recommend": (
        {"members": _horizontal("ratings"), "model": {"catalogue": "items.csv"}},
        [
            "predict RUN --data north=ratings_north.csv --out new.csv",
            "recommend RUN --member north --user 0",
        ],
    ),
    "keyboard": ({"members": _horizontal("text")}, ["suggest RUN how", "export RUN"]),
}


def write_inputs(folder: Path, rows: int) -> None:
    """Tables of so many rows, as many ratings, and as many lines of text."""
    guest, host = (pd.read_parquet(path) for path in tables(folder, rows, COLUMNS).values())
    shared = host.id[host.id.isin(guest.id)]
    common, sources, targets = np.split(shared.to_numpy(), [rows // 4, rows * 5 // 8])
    frames = {
        "guest": guest,
        "host": host,
        "source": guest[guest.id.isin([*common, *sources])],
        "target": host[host.id.isin([*common, *targets])],
        "rows_public": guest[: rows // 20],
        "items": pd.DataFrame({"item": range(items := rows // 50)}),
    }
    rng, users = np.random.default_rng(0), np.arange(rows) // 20
    rated = (items * rng.random(rows) ** 2).astype(int)
    stars = (3 + np.sin(users) + np.cos(rated) + rng.normal(0, 0.5, rows)).round().clip(1, 5)
    ratings = pd.DataFrame({"user": users, "item": rated, "rating": stars})
    ratings = ratings.drop_duplicates(["user", "item"])
    chat = [line for own in chat_lines().values() for line in own]
    lines = [chat[number] for number in rng.integers(len(chat), size=rows)]
    text = pd.DataFrame({"user": users, "text": lines})
    for place, name in enumerate(MEMBERS):
        frames[f"rows_{name}"] = guest[rows // 20 + place :: len(MEMBERS)]
        frames[f"ratings_{name}"] = ratings[ratings.user % len(MEMBERS) == place]
        frames[f"text_{name}"] = text[text.user % len(MEMBERS) == place]
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)


def cpu_seconds(command: str, task: str, folder: Path) -> float:
    arguments = shlex.split(command.replace("JOB", f"{task}.toml").replace("RUN", task))
    (folder / "new.csv").unlink(missing_ok=True)
    before = sum(os.times()[2:4])
    done = subprocess.run(
        [sys.executable, "-m", "fedguild", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{task}: {command} failed:\n{done.stderr[-2000:]}")
    return sum(os.times()[2:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", default=list(TASKS))
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 100_000])
    parser.add_argument("--keep", type=Path, help="a new folder for the inputs and the runs")
    options, found = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for rows in options.rows:
            write_inputs(folder := Path(options.keep or scratch, str(rows)), rows)
            for task in options.tasks:
                job, later = TASKS[task]
                (folder / f"{task}.toml").write_text(tomli_w.dumps({"task": task} | job))
                for command in ["check JOB", "run JOB --out RUN", *later]:
                    found[task, command].append(seconds := cpu_seconds(command, task, folder))
                    print(f"{rows:,} rows, {task}, {command}: {seconds:.1f}", file=sys.stderr)
    for (task, command), figures in found.items():
        print(f"| {task} | `{command}` | {' | '.join(f'{each:.1f}' for each in figures)} |")


if __name__ == "__main__":
    main()
