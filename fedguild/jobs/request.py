"""A job as members are asked to approve it, and whether a member's policy admits it."""

from pathlib import Path
from typing import Any

from fedguild import wire
from fedguild.errors import ProtocolError, RefusalError
from fedguild.jobs.job import Job, JobFile, Member
from fedguild.jobs.registry import load_task
from fedguild.jobs.task import Vertical
from fedguild.jobs.who_learns import IN_ANY_JOB, Learned
from fedguild.ledger import entries
from fedguild.ledger.member import check_pin
from fedguild.ledger.records import APP_TASK, WHOLE
from fedguild.messages.jobs import JobRequest
from fedguild.privacy.settings import Privacy
from fedguild.runtime.home import Home
from fedguild.runtime.policy import Policy

_UNDECLARED = Learned("Unknown", "This task does not declare the rest: read its source")


def requested_job(request: JobRequest) -> Job[Any]:
    """The job as far as a member can know it. A hash stands for its public file."""
    asked, budget = request.assignment, request.hello.budget
    options: object = wire.decode(asked.options, load_task(asked.task).options)
    labels = {asked.label_holder: "label"}
    try:
        file = JobFile(
            asked.task,
            tuple(Member(name, label=labels.get(name)) for name in asked.members),
            rounds=asked.rounds,
            secure_sum=request.secure_sum,
            compression=request.compression,
            public=request.public or None,
        )
    except ValueError as error:
        raise ProtocolError(f"the job is malformed: {error}") from error
    return Job(Path(), file, options, Privacy(budget.epsilon, budget.delta) if budget else None)


def learned_from(job: Job[Any]) -> list[Learned]:
    """As the installed task declares it."""
    who_learns = load_task(job.file.task).who_learns
    return [*(who_learns(job) if who_learns else [_UNDECLARED]), *IN_ANY_JOB]


def can_add_noise(job: Job[Any]) -> bool:
    protocol = load_task(job.file.task).protocol(job.options)
    return not isinstance(protocol, Vertical) or protocol.noise is not None


def policy_for(home: Home, request: JobRequest) -> Policy:
    """The member's policy, with the data set that the job asks for."""
    return home.policy.offering(request.data_sets.get(home.policy.name))


def check_request(home: Home, request: JobRequest) -> None:
    """Refuse what the policy rules out. No data is read, so the reason may go to the server."""
    policy, asked = policy_for(home, request), request.assignment
    policy.check_task(asked.task)
    job = requested_job(request)
    policy.check_job(asked.task, asked.members, job.options)
    if asked.task == APP_TASK:
        policy.approved_app(job.options.app)
    protocol = load_task(asked.task).protocol(job.options)
    _check_terms(home, request, labelled=isinstance(protocol, Vertical) and protocol.labelled)
    if can_add_noise(job) and not job.privacy:
        policy.check_without_privacy()
    if job.privacy and not can_add_noise(job):
        raise RefusalError("refuses: this task cannot give differential privacy")
    for learned in learned_from(job):
        if learned.needs_consent_of(policy.name):
            policy.require(str(learned.leak))


def _check_terms(home: Home, request: JobRequest, *, labelled: bool) -> None:
    terms, asked = request.terms, request.assignment
    members = [home.roster[name].name for name in asked.members]
    if home.policy.name not in members or asked.label_holder not in (None, *members):
        raise RefusalError("refuses a job whose members lack it or the label holder")
    if asked.pay is None:
        raise RefusalError("refuses a job that does not say how it pays")
    home.policy.check_pay(asked.pay, labelled=labelled)
    if not (
        terms.run_id == entries.run_id(request.hello.run, request.public)
        and terms.task == asked.task
        and terms.base_share == round(asked.pay.base_share * WHOLE)
        and sorted(seat.name for seat in terms.seats) == sorted(members)
    ):
        raise RefusalError("refuses: the ledger's terms are those of another job")
    check_pin(terms, home.pin(terms))
