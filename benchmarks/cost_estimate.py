"""How near `fedguild check` comes to the real cost, on jobs that its factors were not fitted to.

Usage: python benchmarks/cost_estimate.py [WORD ...]

Only the cases with one of the words in their name are run. Those named "link" are deployed on
loopback, behind relays that limit the rate and add a delay.
"""

import dataclasses
import logging
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support_cost import estimated_and_measured, keras, keyboard, recommend, vertical
from support_federation import Loopback, wait_for_port
from support_slow_link import SlowLink

from fedguild import files
from fedguild.jobs.forecast import LinkSpeed, estimate_cost, seconds_on_link
from fedguild.jobs.registry import read_job
from fedguild.runtime.federation import INVITATION_FILE

LINK = LinkSpeed(megabits=4, delay=50)
JOBS = {
    "align, 800 ids": lambda f: vertical(f, "align", 800, [1, 1, 1, 1]),
    "align, 100,000 ids": lambda f: vertical(f, "align", 100_000, [1, 1]),
    "linear": lambda f: vertical(f, "linear", 3000, [6, 3], values=12),
    "linear, 3 members": lambda f: vertical(f, "linear", 2000, [2, 5, 7]),
    "logistic": lambda f: vertical(f, "logistic", 5000, [7, 2], 2, values=5),
    "logistic, 6 classes": lambda f: vertical(f, "logistic", 1500, [4, 3], 6),
    "scorecard": lambda f: vertical(f, "scorecard", 3000, [5, 6], 2, values=8),
    "boost": lambda f: vertical(f, "boost", 1500, [3, 4], 2, values=10, trees=4, depth=4),
    "boost, a quantity": lambda f: vertical(f, "boost", 2000, [2, 3, 2], trees=3, depth=5),
    "boost, counts in turns": lambda f: vertical(
        f, "boost", 9000, [6, 5], 9, trees=3, loss="poisson", rows_per_tree=3000, splits_per_tree=99
    ),
    "boost, secureboost": lambda f: vertical(
        f, "boost", 600, [3, 5], 2, trees=4, depth=3, protocol="secureboost"
    ),
    "transfer": lambda f: vertical(f, "transfer", 6000, [5, 10], 2),
    "keras": lambda f: keras(f, 3, 2000, 12, 3, values=6, rounds=20),
    "keras, no privacy": lambda f: keras(f, 5, 400, 25, 0, rounds=6, privacy=False),
    "keyboard": lambda f: keyboard(f, 4, 96, rounds=6, privacy=True),
    "keyboard, bfv": lambda f: keyboard(f, 3, 128, rounds=4, secure_sum="bfv"),
    "recommend": lambda f: recommend(f, 4, 3000, 150, "different_users"),
    "recommend, no privacy": lambda f: recommend(f, 3, 900, 600, "different_users", privacy=False),
    "recommend, same users": lambda f: recommend(f, 3, 2500, 60, "same_users"),
}
ON_LINK = {
    "link, linear": partial(vertical, task="linear", rows=500, widths=[3, 3]),
    "link, recommend": lambda f: recommend(f, 2, 3000, 3000, "different_users", privacy=False),
}


def traffic(make_job, folder: Path) -> str:
    cost, summary = estimated_and_measured(*make_job(folder))
    return (
        f"{summary.bytes / 1e6:.1f} MB, estimated at {cost.bytes / summary.bytes:.2f} of that; "
        f"{summary.round_trips} round trips, at {cost.round_trips / summary.round_trips:.2f}"
    )


def time_on_link(make_job, folder: Path) -> str:
    job, sizes = make_job(folder)
    with ExitStack() as stack:
        guild = stack.enter_context(Loopback(folder, tuple(sizes)))
        for name in sizes:
            line = SlowLink(guild.port, LINK.megabits * 1e6, LINK.delay / 1000)
            address = f"127.0.0.1:{stack.enter_context(line).port}"
            invitation = dataclasses.replace(guild.settings.invitation, address=address)
            files.write_toml(folder / name / INVITATION_FILE, invitation)
        guild.assign(job, allow=("scores", "no-privacy"), smallest_cohort=2)
        guild.start("server")
        wait_for_port(guild.port)
        guild.start(*sizes)
        start = time.monotonic()
        if guild.submit(job, folder / "run").wait():
            sys.exit(guild.log("submit"))
        seconds = time.monotonic() - start
    estimate = seconds_on_link(read_job(job), estimate_cost(read_job(job), sizes), LINK)
    return f"{seconds:.0f} s with starting and computing, estimated at {estimate:.0f} s without"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for cases, measure in ((JOBS, traffic), (ON_LINK, time_on_link)):
        for case, make in cases.items():
            if any(word in case for word in sys.argv[1:] or [""]):
                with tempfile.TemporaryDirectory() as scratch:
                    print(f"{case}: {measure(make, Path(scratch))}", flush=True)
