"""`fedguild check`: how files would be read and what a job would cost. Nothing is sent or kept."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedguild import files
from fedguild.clients.context import MemberContext
from fedguild.data.reading import Reading
from fedguild.errors import FedguildError, InputError
from fedguild.jobs.check_together import check_together
from fedguild.jobs.forecast import LinkSpeed, cost_lines
from fedguild.jobs.job import Job
from fedguild.jobs.registry import load_task, read_job
from fedguild.jobs.task import Vertical
from fedguild.ledger.records import APP_TASK
from fedguild.privacy.settings import DEFAULT_EPSILON, Budget
from fedguild.runtime.home import POLICY_FILE, Home
from fedguild.runtime.policy import ANYTHING, Policy

_SOME_PARTNER = "a partner"


@dataclass
class Checked:
    """`readings` and `errors` are by their headings, such as a member's name."""

    readings: dict[str, Reading] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def describe(self, heading: str, task: str, context: MemberContext[Any]) -> None:
        describe = load_task(task).describe
        try:
            if not context.data.is_file():
                raise InputError(f"{context.data} is not a file")
            self.readings[heading] = describe(context) if describe else Reading({})
        except FedguildError as error:
            self.errors[heading] = str(error)


def check_job(path: Path, link: LinkSpeed, home: Path | None = None) -> Checked:
    """With every file that the job names or, given a member's `home`, with that member's."""
    job, checked = read_job(path), Checked()
    with tempfile.TemporaryDirectory() as folder:
        for policy, data in _own_data(job, home) if home else _named_data(job):
            budget = job.privacy.budget if job.privacy else None
            context = MemberContext(
                policy,
                data,
                Path(folder),
                job.names,
                job.label_holder,
                job.options,
                job.file.rounds,
                budget,
            )
            checked.describe(policy.name, job.file.task, context)
    if not checked.readings and not checked.errors:
        raise InputError(f"{path} names no `data` file. A member adds its --home to check its own")
    sizes = {name: own.size for name, own in checked.readings.items() if own.size}
    together = Reading({})
    if len(sizes) == len(job.names):
        together, sizes = check_together(job, sizes)
    if not checked.errors and (cost := cost_lines(job, sizes, link)):
        together = replace(together, facts=together.facts | {"Cost": "; ".join(cost)})
    if together.facts:
        checked.readings[f"The {job.file.task} job"] = together
    return checked


def check_home(path: Path) -> Checked:
    """Each data set of a member's policy, as each of its tasks would read it by default."""
    if not (path / POLICY_FILE).is_file():
        raise InputError(f"{path} is neither a job file nor a member's home with a {POLICY_FILE}")
    whole, checked = Home(path).policy, Checked()
    offered = [None] * (whole.data is not None) + [each.name for each in whole.data_sets]
    if not (offered and whole.tasks):
        raise InputError(f"{path / POLICY_FILE} names no `data` file, or no `tasks`")
    with tempfile.TemporaryDirectory() as folder:
        for name in offered:
            for task in whole.tasks:
                context = _default_context(whole.offering(name), task, path, Path(folder))
                checked.describe(f"{name or whole.name}, for {task}", task, context)
    return checked


def _named_data(job: Job[Any]) -> Iterator[tuple[Policy, Path]]:
    for member in sorted(job.file.members, key=lambda member: member.name):
        if member.data is not None:
            yield Policy(member.name, allow=(ANYTHING,)).with_data_set(member), job.data(member)


def _own_data(job: Job[Any], home: Path) -> Iterator[tuple[Policy, Path]]:
    policy = Home(home).policy
    own = next((member for member in job.file.members if member.name == policy.name), None)
    if own is None:
        raise InputError(f"{policy.name} is not a member of {job.path}")
    policy = policy.offering(own.uses)
    yield policy, home / Path(policy.data or "").expanduser()


def _default_context(policy: Policy, name: str, home: Path, folder: Path) -> MemberContext[Any]:
    task, data = load_task(name), home / Path(policy.data or "").expanduser()
    members = policy.name, _SOME_PARTNER
    if name == APP_TASK:  # it has no default options
        return MemberContext(policy, data, folder, members, None, None)
    required = {
        key: value for key, value in (policy.model or {}).items() if key in vars(task.options())
    }
    options = files.convert(required, task.options, place=f"{home / POLICY_FILE}, [model]")
    protocol = task.protocol(options)
    holder, budget = None, None
    if isinstance(protocol, Vertical) and protocol.labelled:
        holder = policy.name if policy.label else _SOME_PARTNER
    if not isinstance(protocol, Vertical) or protocol.noise:
        budget = policy.budget or Budget(DEFAULT_EPSILON)
    return MemberContext(policy, data, folder, members, holder, options, budget=budget)
