"""Running a job with every member on this machine."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from fedguild.data.holdout import LOCAL_SEED
from fedguild.errors import FedguildError, InputError
from fedguild.jobs.coordinator import coordinate
from fedguild.jobs.job import Job
from fedguild.jobs.member_app import new_app
from fedguild.jobs.registry import load_task, read_job
from fedguild.jobs.run_folder import MEMBERS_FOLDER, as_begun, open_run
from fedguild.jobs.summary import Summary
from fedguild.ledger.accounts import link_account
from fedguild.ledger.records import APP_TASK
from fedguild.runtime.display import Display
from fedguild.runtime.home import ERROR_FILE, Home, simulate_homes
from fedguild.runtime.local_grid import ResidentGrid
from fedguild.runtime.policy import ANYTHING, SMALLEST_SAFE_COHORT, Policy, majority_of


def run_job(
    job: Job[Any] | Path,
    out: Path,
    *,
    resume: bool = False,
    compare: bool = False,
    display: Display | None = None,
    make_grid: Callable[..., Grid] = ResidentGrid,
) -> Summary:
    """Each member gets a home in the run folder, and runs exactly as if it were deployed.

    `make_grid` is called like LocalGrid, with the app, the number of nodes and `node_configs`.
    """
    display = display or Display()
    job = as_begun(read_job(job) if isinstance(job, Path) else job, out, display)
    task, policies = load_task(job.file.task), _policies(job)
    if compare and task.compare is None:
        raise InputError(f"the {job.file.task} task has no baselines to --compare with")
    with open_run(job, out, display, resume=resume) as folder:
        caps = {member.name: member.max_weight for member in job.file.members}
        members = out / MEMBERS_FOLDER
        if keystores := job.file.ledger.relative_to(job.path.parent).keystores:
            for name in job.names:
                link_account(Path(keystores) / name, members / name)
        grid = make_grid(
            new_app(), len(policies), node_configs=simulate_homes(members, policies, caps)
        )
        errors = [members / name / ERROR_FILE for name in job.names]
        for error_file in errors:
            error_file.unlink(missing_ok=True)
        try:
            summary = coordinate(job, grid, Home(members / job.names[0]).roster, folder, display)
        except FedguildError as error:
            # Here one user owns every member, so it may see what the members keep from a server.
            details = [f"{e.parent.name}: {e.read_text()}" for e in errors if e.exists()]
            if details:
                raise InputError("\n".join(details)) from error
            raise
        if compare and task.compare:
            display.progress("Training the baselines")
            baselines = task.compare(_as_chosen(job, summary), out)
            summary = replace(summary, baselines={k: dict(v) for k, v in baselines.items()})
            summary.save(out)
    return summary


def _as_chosen(job: Job[Any], summary: Summary) -> Job[Any]:
    chosen = [trial.setting for trial in summary.trials if trial.chosen]
    return replace(job, options=job.options.with_setting(chosen[0])) if chosen else job


def _policies(job: Job[Any]) -> list[Policy]:
    if job.file.task == APP_TASK:
        raise InputError(f"{job.path} runs an app, which needs a federation: `fedguild submit`")
    for member in job.file.members:
        if member.data is None:
            raise InputError(f"{job.path}: member {member.name!r} needs a `data` file")
        if not job.data(member).is_file():
            raise InputError(
                f"{job.path}: the data of member {member.name!r}, {job.data(member)}, is not a file"
            )
    count = len(job.names)
    return [
        Policy(
            member.name,
            tasks=(job.file.task,),
            smallest_cohort=max(min(SMALLEST_SAFE_COHORT, count), majority_of(count)),
            allow=(ANYTHING,),
            base_share=job.file.ledger.base_share,
            label_share=job.file.ledger.label_share,
            runs=".",
            holdout_seed=LOCAL_SEED,
        ).with_data_set(replace(member, data=str(job.data(member).resolve())))
        for member in sorted(job.file.members, key=lambda member: member.name)
    ]
