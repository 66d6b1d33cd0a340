"""What a job file promises before any data is read: its privacy, and its traffic."""

import math
from pathlib import Path
from typing import Any

from fedguild.errors import InputError
from fedguild.jobs.job import Job
from fedguild.jobs.registry import load_task, read_job
from fedguild.jobs.task import Rows
from fedguild.privacy.plan import SCORE_SHARE, plan_privacy
from fedguild.privacy.settings import Privacy, Schedule

# At each scheme's usual width, for ten members.
_BYTES_A_VALUE = {"masking": 4.0, "paillier": 9.1, "bfv": 11.0}


def forecast(path: Path, megabits: float) -> list[str]:
    job = read_job(path)
    protocol = load_task(job.file.task).protocol(job.options)
    if not isinstance(protocol, Rows):
        raise InputError(
            f"this {job.file.task} job is protected by encryption, not by noise: "
            "its page in the manual says who learns what"
        )
    schedule = protocol.schedule(job)
    if job.file.privacy:
        lines = _guarantee(job.file.privacy, schedule, protocol.unit, len(job.names))
    else:
        lines = [
            "This job has no [privacy] table. Updates are hidden in a secure sum, but nothing",
            f"bounds what the sums and the model reveal about one {protocol.unit}.",
        ]
    return lines + (_traffic(job, schedule, schedule.values, megabits) if schedule.values else [])


def _guarantee(settings: Privacy, schedule: Schedule, unit: str, members: int) -> list[str]:
    plan = plan_privacy(settings, schedule)
    mechanism, fewest = plan.first_round, max(members - settings.dropouts, min(members, 3))
    in_sum = (
        mechanism.noise_multiplier * settings.members_per_user * math.sqrt(members / (fewest - 1))
    )
    if mechanism.tree_step:
        taking_part = (
            f"each {unit} once in {mechanism.separation} rounds, with correlated noise (DP-FTRL)"
        )
    elif mechanism.sample_rate < 1:
        taking_part = f"each on a secret {mechanism.sample_rate:.2%} sample of the {unit}s"
    else:
        taking_part = f"each on every {unit}"
    clip = (
        f"{'the median norm, starting at' if settings.adaptive_clip else 'norm'} {mechanism.clip:g}"
    )
    kept = [
        *([f"{SCORE_SHARE:.0%} for contribution scores"] if schedule.scored else []),
        *([f"{schedule.tally_share:.0%} for statistics"] if schedule.tally_share else []),
    ]
    return [
        f"Budget            epsilon {settings.epsilon:g}, delta {settings.delta:g}, for each {unit}",
        f"Rounds            {schedule.rounds:,}, {taking_part}",
        f"Clipping          each {unit}'s update to {clip}",
        f"Noise multiplier  {mechanism.noise_multiplier:.3f} needed, {in_sum:.3f} in the sum of all {members} members",
        f"Kept aside        {' and '.join(kept) or 'nothing'}",
        f"Dropouts          {members - fewest} a round; more, and it is repeated at the budget's cost",
        "",
        f"Covers            all of one {unit}'s data, if it lies at no more than "
        f"{settings.members_per_user} of the members,",
        "                  in every sum, the model, the scores and the ledger",
        "Against           the server, any one other member, and whoever gets the model",
        f"Does not cover    a {unit} from its own member, public data, or --compare",
    ]


def _traffic(job: Job[Any], schedule: Schedule, values: int, megabits: float) -> list[str]:
    sent = values / job.file.compression
    up = sent * _BYTES_A_VALUE[job.file.secure_sum]
    down = 4 * (values + sent * schedule.scored)
    seconds = 8 * (up + down) / (megabits * 1e6)
    return [
        "",
        f"A member's round  about {up / 1e6:.3g} MB up and {down / 1e6:.3g} MB down",
        f"At {megabits:g} Mb/s".ljust(18)
        + f"{seconds:,.1f} s a round, {seconds * schedule.rounds / 60:,.0f} min in all",
    ]
