"""Run fedguild and its peers on the same inputs, check that they agree, and compare their cost.

python benchmarks/run.py [CASE ...] [--quick] [--data FOLDER] [--publish]
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from case import Case, DisagreementError, Setting, Side
from environments import DEFAULT_CACHE, python_of
from measure import REPORT_FILE, Measurement
from results import Comparison, Row, publish, table

from fedguild.crypto.modular.backends import ring_for
from fedguild.crypto.modular.ring import from_integers

HERE = Path(__file__).resolve().parent
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def load_cases() -> dict[str, Case]:
    files = sorted((HERE / "cases").glob("*.py"))
    return {case.name: case for file in files for case in runpy.run_path(str(file))["CASES"]}


def run_side(side: Side, folder: Path, cache: Path) -> Measurement:
    python = python_of(side.environment, cache) if side.environment else sys.executable
    print(f"  {side.label}", file=sys.stderr)
    report = folder / REPORT_FILE
    report.unlink(missing_ok=True)
    subprocess.run(
        [str(python), str(HERE / "sides" / side.script), *side.arguments],
        cwd=folder,
        env=os.environ | QUIET | {"PYTHONPATH": str(HERE)},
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
            measurement = run_side(side, folder, options.cache.resolve())
            ours = rows[0].measurement if rows else measurement
            quality = case.check(folder, ours.result, measurement.result)
            rows.append(Row(side.label, measurement, quality))
    return Comparison(case.name, case.title, size, rows)


def compile_vector_backend() -> None:
    """Fill numba's cache: compiling is paid once an installation, not once a job."""
    ring = ring_for(3, multiplications=10**12)
    ring.leave(ring.power(ring.enter(from_integers([2], 8)), 2))


def parse_options(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(names)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="folder of data sets")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where peers install")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="smaller inputs")
    mode.add_argument("--publish", action="store_true", help="rewrite docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(names)}")
    return options


def main() -> int:
    cases = load_cases()
    options = parse_options(list(cases))
    compile_vector_backend()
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
