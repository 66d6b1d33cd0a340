"""A whole `align` job: reading, keys, sealed messages through Flower, the ledger and the output."""

from pathlib import Path

from measure import measured

import fedguild.ledger.founding  # noqa: F401  (web3, which every job needs)
from fedguild.jobs.runner import run_job
from fedguild.tasks.align.task import TASK

Path("job.toml").write_text(TASK.template)
with measured() as report:
    summary = run_job(Path("job.toml"), Path("run"))
report.save("run/members/south/matched.csv", summary.bytes, summary.round_trips)
