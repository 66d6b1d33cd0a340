"""The operator's side of the queue: from a job file to the request that members approve."""

import dataclasses
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedguild import files
from fedguild.data.data_set import NO_KEYS
from fedguild.errors import InputError
from fedguild.jobs.coordinator import assignment_of, hello_of
from fedguild.jobs.finished_data import ask_members
from fedguild.jobs.job import Job
from fedguild.jobs.operator_board import cancel_job, operator_board
from fedguild.jobs.registry import read_job
from fedguild.jobs.run_folder import as_begun, open_run
from fedguild.jobs.summary import SUMMARY_FILE
from fedguild.ledger import entries
from fedguild.ledger.records import APP_TASK, Terms
from fedguild.ledger.writer import LEDGER_FOLDER, MANIFEST_FILE, LedgerWriter, propose_terms
from fedguild.messages.jobs import MAX_NOTE_LENGTH, BoardQuery, JobNotice, JobRequest
from fedguild.runtime.display import Display
from fedguild.runtime.federation import Federation
from fedguild.runtime.installed_apps import FlowerApp
from fedguild.runtime.job_queue import JobQueue, JobTicket, QueuedJob
from fedguild.runtime.journal import Journal
from fedguild.runtime.transport import ServerError


def submit_job(
    job_file: Path,
    folder: Path,
    out: Path,
    *,
    resume: bool = False,
    display: Display | None = None,
    server: str | None = None,
    note: str | None = None,
) -> QueuedJob | None:
    """Put a job in the queue, for the caller to `launch`. None if the run is finished already.

    With `resume`, a job that is under way in `out` is returned as it is.
    """
    display, queue = display or Display(), JobQueue(folder)
    federation = Federation.read(folder)
    if len(note or "") > MAX_NOTE_LENGTH:
        raise InputError(f"--note takes at most {MAX_NOTE_LENGTH} characters")
    earlier = [job for job in queue.jobs() if job.ticket.out == str(out.resolve())]
    if under_way := next((job for job in earlier if job.is_under_way), None):
        if resume:
            return under_way
        raise InputError(
            f"job {under_way.name} is under way in {out}: "
            "add --resume to follow it, or choose another --out"
        )
    job = in_federation(as_begun(read_job(job_file), out, display), federation, folder)
    _warn_of_data_keys(job, display)
    if job.file.task == APP_TASK:
        FlowerApp.installed(folder, job.options.app).run_config(job.options.config)
    ticket = JobTicket(
        str(job_file.resolve()), job_file.read_text("utf-8-sig"), str(out.resolve()), server
    )
    with open_run(job, out, display, resume=resume) as journal:
        if (out / SUMMARY_FILE).exists():
            LedgerWriter(out).flush_or_warn(display.warn)
            finished = next((job for job in earlier[::-1] if job.notice.state == "finished"), None)
            ask_members(finished, operator_board(federation, server), display)
            return None
        request = _request(job, journal, federation)
    board = operator_board(federation, server)
    board.ask(BoardQuery(), patient=True)
    for replaced in earlier:
        if replaced.name != request.name and replaced.notice.is_open:
            cancel_job(replaced)
    queued = queue.add(ticket, _notice(queue, request, note))
    # So that members find it as soon as it has a name. Its coordinator posts it again.
    with suppress(ServerError):
        board.ask(BoardQuery(notice=queued.notice))
    return queued


def in_federation(job: Job[Any], federation: Federation, folder: Path) -> Job[Any]:
    """The job with the federation's chain and contract, for which alone its members sign."""
    cards = {card.name: card for card in federation.members}
    for member in job.file.members:
        if (card := cards.get(member.name)) is None:
            hint = files.nearest(member.name, cards)
            raise InputError(f"{job.path}: {member.name!r} is no member; {hint}")
        if member.max_weight not in (None, card.max_weight):
            raise InputError(
                f"{job.path}: the max_weight of {card.name} is not the one on its card"
            )
    ledger = federation.ledger_for(job.file.ledger, folder)
    return dataclasses.replace(job, file=dataclasses.replace(job.file, ledger=ledger))


def _warn_of_data_keys(job: Job[Any], display: Display) -> None:
    for member in job.file.members:
        keys = vars(dataclasses.replace(member.data_set, data=None, id=None, label=None))
        if named := [f"`{key}`" for key, value in keys.items() if value != getattr(NO_KEYS, key)]:
            display.warn(
                f"{member.name} reads its file by its own policy, not by this job's "
                f"{', '.join(named)}: ask it to have the same there"
            )


def _request(job: Job[Any], journal: Journal, federation: Federation) -> JobRequest:
    terms, public = _terms(job, journal, federation)
    return JobRequest(
        hello_of(job, journal),
        assignment_of(job),
        terms,
        public,
        job.file.secure_sum,
        job.file.compression,
        {member.name: member.uses for member in job.file.members if member.uses},
    )


def _terms(job: Job[Any], journal: Journal, federation: Federation) -> tuple[Terms, str]:
    """The ledger's terms, with the hash of the public file. Nothing goes on the chain yet."""
    if (journal.run_folder / LEDGER_FOLDER / MANIFEST_FILE).exists():
        writer = LedgerWriter(journal.run_folder)
        return writer.terms, writer.validation
    public = files.file_hash(job.public) if job.public else ""
    accounts = {name: federation.roster[name].account for name in job.names}
    run_id = entries.run_id(journal.manifest.run, public)
    terms = propose_terms(journal.run_folder, job.file.ledger, run_id, job.file.task, accounts)
    return terms, public


def _notice(queue: JobQueue, request: JobRequest, note: str | None) -> JobNotice:
    """A resumed job keeps its note, and the approvals of members that cannot be asked again."""
    known = next((job.notice for job in queue.jobs() if job.name == request.name), None)
    if known is None:
        return JobNotice(dataclasses.replace(request, note=note or ""), int(time.time()))
    request = dataclasses.replace(request, note=known.request.note if note is None else note)
    approvals = {
        member: decision
        for member, decision in known.decisions.items()
        if decision.verdict == "approved" and request.hash == known.request.hash
    }
    return JobNotice(request, known.submitted, known.submission + 1, decisions=approvals)
