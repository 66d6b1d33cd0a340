"""The life of a submitted job: it waits for its approvals, then for its turn, and then runs.

The task and the ledger are imported only for the last step, so a waiting job costs little.
"""

import time
import tomllib
import traceback
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from fedguild import files
from fedguild.errors import FedguildError, InputError
from fedguild.jobs.operator_board import operator_board
from fedguild.jobs.reporter import LOOK_SECONDS, CancelledError, JobReporter
from fedguild.messages.relay import Progress
from fedguild.runtime.display import Display
from fedguild.runtime.federation import Federation
from fedguild.runtime.frames import RETURN_SECONDS
from fedguild.runtime.job_queue import QueuedJob
from fedguild.runtime.journal import STATE_FOLDER, Journal
from fedguild.runtime.transport import ServerError

if TYPE_CHECKING:
    from fedguild.jobs.summary import Summary

INTERRUPTED = "It goes on when `fedguild server` is started, or when it is submitted with --resume."

_ABSENT = "Ask that member to check its link, and that `fedguild member` runs."
_RULED_OUT = "Change the job, or ask that member to change its policy.toml."
_GARBLED = "Check that every party runs the same version of fedguild."
# What the operator can do, by the words in which another party's trouble reaches it.
_REMEDIES = {
    "gave no answer": _ABSENT,
    "is not connected": _ABSENT,
    "its own log": "Ask that member to read last-error.txt in its home.",
    "its policy": _RULED_OUT,
    "joins only": _RULED_OUT,
    "on the roster": "Have every member repeat `fedguild federation join` with the current cards.",
    "malformed": _GARBLED,
    "a message was lost": _GARBLED,
    "out of order": _GARBLED,
}


class _NoServerError(FedguildError):
    pass


def carry_out(job: QueuedJob, display: Display) -> None:
    """Take the job to its end, which its notice then states. It stays open if this is stopped."""
    if not job.notice.is_open:
        return
    federation, ticket = Federation.read(job.queue.folder), job.ticket
    reporter = JobReporter(job, operator_board(federation, ticket.server), display)
    journal = Journal(Path(ticket.out) / STATE_FOLDER)
    try:
        with journal.locked(), _wait_for_turn(job, reporter):
            if not journal.has("run") or journal.manifest.run != job.notice.request.hello.run:
                raise InputError(f"{ticket.out} no longer holds this run")
            reporter.change(state="running", started=int(time.time()), progress=None)
            summary = _run(job, federation, journal, reporter)
    except _NoServerError as error:
        display.warn(str(error))
    except Exception as error:
        if not isinstance(error, FedguildError | OSError):
            traceback.print_exception(error)
        _record_failure(error, reporter, journal)
    else:
        reporter.end(state="finished", metrics=summary.metrics, shares=summary.contributions)


def _wait_for_turn(job: QueuedJob, reporter: JobReporter) -> AbstractContextManager[object]:
    """A federation runs one job at a time: the oldest that all its members have approved."""
    turn, heard_at = FileLock(job.queue.folder / ".job.lock"), time.monotonic()
    while True:
        try:
            reporter.post()
        except ServerError as error:
            if error.status is not None:
                raise
            if time.monotonic() > heard_at + RETURN_SECONDS:
                raise _NoServerError(str(error)) from error
        else:
            heard_at = time.monotonic()
            if missing := _lacking_approval(reporter):
                waiting = Progress(f"Waiting for approval by {missing}")
                reporter.change(state="waiting", progress=waiting)
            else:
                reporter.check()
                with suppress(Timeout):
                    if _is_next(job):
                        return turn.acquire(timeout=0)
                reporter.change(state="queued", progress=Progress("Waiting for its turn"))
        reporter.check()
        time.sleep(LOOK_SECONDS)


def _lacking_approval(reporter: JobReporter) -> str:
    """An approval from before a resume stands in for a member that cannot be asked now."""
    notice, lacking = reporter.notice, []
    for name in notice.members:
        decision, online = notice.decisions.get(name), name in reporter.online
        approved = decision and decision.verdict == "approved"
        if not (decision and approved and (decision.submission == notice.submission or not online)):
            lacking.append(name if online else f"{name} (offline)")
    return ", ".join(lacking)


def _is_next(job: QueuedJob) -> bool:
    jobs = job.queue.jobs()
    older = jobs[: jobs.index(job)]
    return not any(other.notice.state == "queued" and other.has_coordinator for other in older)


def _run(
    queued: QueuedJob, federation: Federation, journal: Journal, reporter: JobReporter
) -> "Summary":
    from fedguild.jobs.app_coordinator import coordinate_app
    from fedguild.jobs.coordinator import coordinate
    from fedguild.jobs.deployment import bundle
    from fedguild.jobs.job import JobFile
    from fedguild.jobs.registry import job_of
    from fedguild.jobs.run_folder import server_files
    from fedguild.jobs.same_data import check_server_files
    from fedguild.jobs.submission import in_federation
    from fedguild.ledger.records import APP_TASK
    from fedguild.runtime.remote_grid import open_grid

    ticket, request = queued.ticket, reporter.notice.request
    file = files.convert(tomllib.loads(ticket.text), JobFile, place=ticket.job_file)
    job = in_federation(job_of(Path(ticket.job_file), file), federation, queued.queue.folder)
    job = job if request.hello.budget else replace(job, privacy=None)
    check_server_files(journal, server_files(job))
    link = replace(federation.invitation, address=ticket.server or federation.invitation.address)
    with (
        open_grid(link.address, link.tls, federation.token, bundle(), job.names, reporter) as grid,
        reporter.watching(grid.stop),
    ):
        if file.task == APP_TASK:
            folder = queued.queue.folder
            return coordinate_app(job, grid, federation.roster, journal, reporter, folder)
        return coordinate(job, grid, federation.roster, journal, reporter)


def _record_failure(error: Exception, reporter: JobReporter, journal: Journal) -> None:
    """A cancellation ends a run in whatever error comes first, so it is looked for here."""
    with suppress(FedguildError):
        reporter.post()
    try:
        reporter.check()
    except CancelledError as cancellation:
        problem = f"{cancellation}\nTo go on with it after all, submit it with --resume."
        reporter.end(state="cancelled", problem=problem)
        return
    except FedguildError:
        pass
    text = str(error) if isinstance(error, FedguildError | OSError) else repr(error)
    remedies = dict.fromkeys(remedy for sign, remedy in _REMEDIES.items() if sign in text)
    then = "go on with --resume" if journal.started else "submit the job again"
    problem = "\n".join([text, *remedies, f"Once that is mended, {then}."])
    reporter.end(state="failed", problem=problem)
