"""A whole boost job: reading, private alignment, keys, training and the ledger.

Argument: the protocol.
"""

import sys
from pathlib import Path

from measure import measured

import fedguild.ledger.founding  # noqa: F401  (web3, which every job needs)
from fedguild.jobs.registry import load_task
from fedguild.jobs.runner import run_job
from fedguild.serving.batch import predict_jointly

job, run = Path(f"{sys.argv[1]}.toml"), Path(sys.argv[1])
load_task("boost")  # imports are timed on no side
with measured() as report:
    summary = run_job(job, run)
scores = predict_jointly(run, {name: Path(f"{name}.csv") for name in ("guest", "host")})
report.save(scores["probability_1"].tolist(), summary.bytes, summary.round_trips)
