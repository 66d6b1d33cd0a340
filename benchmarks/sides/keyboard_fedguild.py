"""A whole keyboard job: reading, masking, differential privacy, scores and the ledger included."""

from pathlib import Path

import numpy as np
from measure import measured

import fedguild.ledger.founding  # web3, which every job needs
import fedguild.models.quiet_tensorflow  # noqa: F401  (the peer's import is not timed either)
from fedguild.jobs.runner import run_job
from fedguild.models.flat import difference
from fedguild.tasks.keyboard.keyboard import load_keyboard

with measured() as report:
    summary = run_job(Path("job.toml"), Path("run"))
np.save("fedguild.npy", difference(load_keyboard(Path("run")).weights, np.load("start.npz")))
report.save("fedguild.npy", round_trips=summary.round_trips)
