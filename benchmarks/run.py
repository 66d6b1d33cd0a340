"""Run fedguild and its peers on the same inputs, check that they agree, and compare their cost.

python benchmarks/run.py [CASE ...] [--quick] [--runs N] [--data FOLDER] [--publish]
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from case import Case, DisagreementError, Setting, Side
from environments import DEFAULT_CACHE, python_of
from measure import REPORT_FILE, Measurement
from results import Comparison, Row, machine, publish, table

HERE = Path(__file__).resolve().parent
# Empty, so that a side keeps its bytecode as an installed package does.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
GENERIC = {"NUMBA_CPU_NAME": "generic"}
PUBLISHED_RUNS = 3


def load_cases() -> dict[str, Case]:
    files = sorted((HERE / "cases").glob("*.py"))
    return {case.name: case for file in files for case in runpy.run_path(str(file))["CASES"]}


def run_side(side: Side, folder: Path, cache: Path, variables: dict[str, str]) -> Measurement:
    python = python_of(side.environment, cache) if side.environment else sys.executable
    report = folder / REPORT_FILE
    report.unlink(missing_ok=True)
    subprocess.run(
        [str(python), str(HERE / "sides" / side.script), *side.arguments],
        cwd=folder,
        env=os.environ | BYTECODE | QUIET | variables | {"PYTHONPATH": str(HERE)},
        check=True,
        capture_output=True,
        text=True,
    )
    return Measurement(**json.loads(report.read_text()))


def compare(case: Case, options: argparse.Namespace) -> Comparison | None:
    """None if the case's data set is missing."""
    with tempfile.TemporaryDirectory(prefix="fedguild-benchmark-") as scratch:
        folder, rows = Path(scratch), list[Row]()
        try:
            size = case.prepare(Setting(folder, options.quick, options.data.resolve()))
        except FileNotFoundError as error:
            print(f"  skipped, see --data: {error}", file=sys.stderr)
            return None
        for side in (case.ours, *case.peers):
            ours = rows[0].measurement if rows else None
            rows.append(measure_side(case, side, ours, folder, options))
    return Comparison(case.name, case.title, size, rows, machine(options.runs))


def measure_side(
    case: Case, side: Side, ours: Measurement | None, folder: Path, options: argparse.Namespace
) -> Row:
    """Every run is checked. The last one's files stay, for the checks of the sides that follow."""
    print(f"  {side.label}", file=sys.stderr)
    compiled, inputs = side.compiled or ours is None, set(folder.iterdir())
    medians, quality = [], ""
    for variables in [GENERIC, {}] if compiled else [{}]:
        runs = []
        # One run more fills numba's cache: compiling is paid once an installation.
        for _ in range(compiled + options.runs):
            for path in set(folder.iterdir()) - inputs:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            runs.append(run := run_side(side, folder, options.cache.resolve(), variables))
            quality = case.check(folder, (ours or run).result, run.result)
        medians.append(median_of(runs[-options.runs :]))
    return Row(side.label, medians[-1], quality, side.leak, medians[0] if compiled else None)


def median_of(runs: list[Measurement]) -> Measurement:
    return replace(
        runs[-1],
        cpu_seconds=median(run.cpu_seconds for run in runs),
        wall_seconds=median(run.wall_seconds for run in runs),
        peak_bytes=round(median(run.peak_bytes for run in runs)),
    )


def parse_options(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(names)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder of data sets")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where peers install")
    parser.add_argument(
        "--runs", type=int, help=f"of each side; default: 1, or {PUBLISHED_RUNS} with --publish"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="smaller inputs")
    mode.add_argument("--publish", action="store_true", help="rewrite their rows in the docs")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(names)}")
    if options.runs is None:
        options.runs = PUBLISHED_RUNS if options.publish else 1
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def main() -> int:
    cases = load_cases()
    options = parse_options(list(cases))
    comparisons, failed = [], False
    for name in options.cases or cases:
        print(f"{name}:", file=sys.stderr)
        try:
            if comparison := compare(cases[name], options):
                comparisons.append(comparison)
            failed |= not comparison and name in options.cases
        except subprocess.CalledProcessError as error:
            print(f"  FAILED: {error}\n{(error.stderr or '')[-3000:]}", file=sys.stderr)
            failed = True
        except DisagreementError as error:
            print(f"  FAILED, the results disagree: {error}", file=sys.stderr)
            failed = True
    print(table(comparisons))
    if options.publish:
        publish(comparisons, HERE / "results.json", HERE.parent / "docs" / "benchmarks.md")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
