"""What a member reads before it approves a job. All of it is worked out at the member."""

import dataclasses
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from fedguild.clients.context import MemberContext
from fedguild.data.data_set import NO_KEYS, DataSet
from fedguild.data.tables import read_table
from fedguild.errors import InputError
from fedguild.jobs.check import Checked
from fedguild.jobs.consent import approval_hash
from fedguild.jobs.forecast import cost_lines
from fedguild.jobs.job import Job
from fedguild.jobs.pay import pay_in_words
from fedguild.jobs.registry import load_task
from fedguild.jobs.request import can_add_noise, learned_from, policy_for, requested_job
from fedguild.jobs.task import Horizontal
from fedguild.ledger.records import APP_TASK
from fedguild.messages.jobs import JobRequest
from fedguild.messages.settlement import SCORES_LEAK
from fedguild.runtime.federation import Invitation
from fedguild.runtime.home import Home
from fedguild.runtime.policy import Policy

# Lines by their headings. Any of them may quote the server.
Briefing = dict[str, list[str]]


def briefing(home: Home, request: JobRequest) -> Briefing:
    """For a request that the member's policy admits."""
    job, holder = requested_job(request), request.assignment.label_holder
    partners = [name for name in job.names if name != home.policy.name]
    sections = {
        "Asked by": [f"the operator of {Invitation.read(home.path).address}"],
        "Its note": [json.dumps(request.note, ensure_ascii=False)] if request.note else [],
        "Partners": [", ".join(partners)],
        "Labels at": [holder] if holder else [],
        **_data(home, request),
        "Settings": _settings(job),
        "Privacy": _privacy(home, job),
        "Public file": [f"SHA-256 {request.public}"] if request.public else [],
        "Pay": _pay(home, request),
        "Cost": _cost(home, request, job),
        "Who learns": _who_learns(job),
        "Approval": [approval_hash(home, request).hex()],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def _data(home: Home, request: JobRequest) -> Briefing:
    policy = policy_for(home, request)
    path = _data_file(home, policy)
    name = request.data_sets.get(policy.name)
    keys = {key: value for key, value in vars(policy.data_set).items() if key != "data"}
    return {
        "Data set": [
            f"{name}: {path}" if name else str(path),
            *_assignments({k: v for k, v in keys.items() if v != getattr(NO_KEYS, k)}),
        ],
        "Columns": [] if request.assignment.task == APP_TASK else [_columns(path, policy.data_set)],
    }


def _data_file(home: Home, policy: Policy) -> Path:
    return home.path / Path(policy.data or "").expanduser()


def _columns(path: Path, data_set: DataSet) -> str:
    try:
        return ", ".join(read_table(path, [data_set.id, data_set.label], data_set).names)
    except InputError as error:
        return f"not known: {error}"


def _settings(job: Job[Any]) -> list[str]:
    settings = {"task": job.file.task, "rounds": job.file.rounds}
    protocol = load_task(job.file.task).protocol(job.options)
    if isinstance(protocol, Horizontal) and job.file.task != APP_TASK:
        settings |= {"secure_sum": job.file.secure_sum, "compression": job.file.compression}
    options = dataclasses.asdict(job.options)
    options.pop("coordinator", None)  # old job files may have it, to no effect
    lists = options.pop("choices", {})
    return _assignments(settings | options | lists)


def _assignments(settings: dict[str, Any]) -> list[str]:
    given = {key: value for key, value in settings.items() if value is not None}
    pairs = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    return [", ".join(pairs)] if pairs else []


def _privacy(home: Home, job: Job[Any]) -> list[str]:
    if job.privacy is None:
        return ["none: this job adds no noise"] if can_add_noise(job) else []
    own = home.policy.budget
    limit = f", of the {own.epsilon:g} that your policy has for all runs" if own else ""
    return [f"spends up to epsilon {job.privacy.epsilon:g} at delta {job.privacy.delta:g}{limit}"]


def _pay(home: Home, request: JobRequest) -> list[str]:
    terms, private = request.terms, request.hello.budget is not None
    withholding = [] if home.policy.allows(SCORES_LEAK) else [home.policy.name]
    words = pay_in_words(request.assignment, private=private, withholding=withholding)
    return [
        words.removeprefix("Pay: "),
        f"{terms.quorum} of the {len(terms.seats)} members sign each round, "
        f"under contract {terms.domain.contract}",
    ]


def _cost(home: Home, request: JobRequest, job: Job[Any]) -> list[str]:
    """From the size of the member's own table. That stays here."""
    policy, checked = policy_for(home, request), Checked()
    with tempfile.TemporaryDirectory() as folder:
        context = MemberContext(
            policy,
            _data_file(home, policy),
            Path(folder),
            job.names,
            job.label_holder,
            job.options,
            job.file.rounds,
            request.hello.budget,
        )
        checked.describe(policy.name, job.file.task, context)
    sizes = {name: own.size for name, own in checked.readings.items() if own.size}
    problems = [f"not known, as the job would fail here: {e}" for e in checked.errors.values()]
    return problems or cost_lines(job, sizes) or ["not known before it runs"]


def _who_learns(job: Job[Any]) -> list[str]:
    by_party = defaultdict(list)
    for learned in learned_from(job):
        consent = f" (as {learned.leak!r} allows)" if learned.leak else ""
        by_party[learned.who].append(f"- {learned.what}{consent}")
    return [line for who, items in by_party.items() for line in (f"{who}:", *items)]
