"""Runs an installed Flower app's ServerApp as a submitted job, and writes its summary."""

import time
from contextlib import chdir
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from fedguild.errors import FedguildError
from fedguild.jobs.app_task import AppOptions
from fedguild.jobs.coordinator import hello_of
from fedguild.jobs.job import Job
from fedguild.jobs.summary import PrivacySpent, Summary
from fedguild.jobs.weaker_modes import weaker_mode_notes
from fedguild.ledger.writer import LedgerWriter
from fedguild.runtime.display import Display
from fedguild.runtime.flower_private.deployment import SUPERLINK_NODE_ID
from fedguild.runtime.installed_apps import FlowerApp
from fedguild.runtime.journal import Journal
from fedguild.runtime.policy import Roster
from fedguild.strategies.horizontal.private_sum import PrivacyAccount
from fedguild.strategies.plugin import STATE_FOLDER
from fedguild.strategies.submitted import SubmittedJob


def coordinate_app(
    job: Job[AppOptions],
    grid: Grid,
    roster: Roster,
    journal: Journal,
    display: Display,
    federation: Path,
) -> Summary:
    """The ServerApp works in the run folder, so the files that it saves end up there."""
    app, folder = FlowerApp.installed(federation, job.options.app), journal.run_folder
    accounts = {name: roster[name].account for name in job.names}
    submitted = SubmittedJob(
        hello_of(job, journal), accounts, job.file.ledger, job.public, journal, job.file.tensorboard
    )
    _wait_for_members(job, grid, display)
    display.progress(f"Running {job.options.app.partition('@')[0]}")
    config = app.run_config(job.options.config)
    with submitted.current(), chdir(folder):
        app.load("serverapp")(
            grid, Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), config)
        )
    if submitted.channel is None:
        raise FedguildError(
            "the app's ServerApp started no secure strategy, and members answer no other: "
            "use SecureFedAvg or secure(strategy)"
        )
    writer = LedgerWriter(folder)
    last = writer.stored(writer.count()).round.outcome if writer.count() else None
    summary = Summary(
        job.file.task,
        {"quality": last.quality} if last and last.quality is not None else {},
        _spent(job, folder, last.epsilon) if last and last.epsilon is not None else None,
        writer.count(),
        submitted.channel.round_trips,
        submitted.channel.bytes,
        writer.contributions(),
        notes=tuple(weaker_mode_notes(job, writer, "row")),
    )
    summary.save(folder)
    return summary


def _wait_for_members(job: Job[AppOptions], grid: Grid, display: Display) -> None:
    """A strategy starts with the nodes that it finds. It says so itself if they are too few."""
    deadline = time.monotonic() + job.file.timeout
    while len(list(grid.get_node_ids())) < len(job.names) and time.monotonic() < deadline:
        display.progress("Waiting for members to connect")
        time.sleep(0.2)


def _spent(job: Job[AppOptions], folder: Path, epsilon: float) -> PrivacySpent | None:
    account = Journal(folder / STATE_FOLDER).find("privacy", PrivacyAccount)
    if not (job.privacy and account):
        return None
    noise = account.spending.releases[0].noise_multiplier
    return PrivacySpent(epsilon, job.privacy.delta, "unit of the app", "gaussian", noise)
