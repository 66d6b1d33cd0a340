"""The traffic of the steps that several tasks share. Each task adds up its own.

Sums follow from the messages' sizes. The factors of the protocols on shares are fitted to runs,
and `benchmarks/cost_estimate.py` checks all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedguild.clients.vertical.align import FEW_IDS
from fedguild.data.holdout import held_out_rows, held_out_share
from fedguild.data.size import TableSize
from fedguild.jobs.job import Job
from fedguild.messages.sums import WIDEST_EXACT_STATISTIC
from fedguild.runtime.policy import SMALLEST_SAFE_COHORT

Sizes = Mapping[str, TableSize]

FLOAT_BYTES = 4
# At each scheme's usual width, for ten members.
_BYTES_A_VALUE = {"masking": 4.0, "paillier": 9.1, "bfv": 11.0}
_STATISTIC_WIDTH = 1.5  # beside an update's
_EXACT_WORDS = 10  # for each value of an exact statistic
# A member's keys and signatures in one sum, and what each further member adds to them.
_BYTES_A_SUM = {"masking": 2_000, "paillier": 4_000, "bfv": 170_000}
_BYTES_A_PEER = 600


@dataclass(frozen=True)
class JobCost:
    """As summary.json counts them: each message on its way to the server, and again from it."""

    bytes: float
    round_trips: float

    def __add__(self, other: "JobCost") -> "JobCost":
        return JobCost(self.bytes + other.bytes, self.round_trips + other.round_trips)


def shared_size(job: Job[Any], sizes: Sizes) -> TableSize:
    """All members' columns side by side, on as many rows as the smallest table has."""
    return TableSize(
        min(size.rows for size in sizes.values()),
        sum(size.numbers for size in sizes.values()),
        tuple(count for size in sizes.values() for count in size.categories),
        sizes[str(job.label_holder)].classes,
    )


def training_rows(size: TableSize, holdout: bool | float) -> int:
    return size.rows - held_out_rows(size.rows, held_out_share(holdout))


def alignment_cost(ids: Sequence[int], *, count_only: bool = False) -> JobCost:
    """With the greeting and the signing, which every vertical job has once."""
    asked, *answered = sorted(ids)
    on_curve = count_only or sum(ids) <= FEW_IDS
    each = 10_000 + 128 * asked if on_curve else 3.3e6 + 48 * asked
    each += 0 if count_only else 32 * asked
    return JobCost(sum(each + 16 * count for count in answered), 7 if on_curve else 10)


def round_bytes(job: Job[Any], values: float, model: float, *, scored: bool) -> tuple[float, float]:
    """What a member sends and gets in a round, for so many values and a model of so many bytes."""
    sent = values / job.file.compression
    # To be scored, it also gets the round's direction and its opened sum.
    return sent * _BYTES_A_VALUE[job.file.secure_sum], model + 2 * FLOAT_BYTES * sent * scored


def training_cost(
    job: Job[Any],
    *,
    rounds: int,
    values: float,
    model: float,
    scored: bool,
    statistics: Sequence[float],
) -> JobCost:
    """A horizontal job. `statistics` has the number of values in each one-off sum."""
    members, scheme = len(job.names), job.file.secure_sum
    up, down = round_bytes(job, values, model, scored=scored)
    # Without privacy, one more sum finds the updates' scale.
    sums = rounds + len(statistics) + (job.privacy is None)
    exact = [size for size in statistics if size <= WIDEST_EXACT_STATISTIC and not job.privacy]
    words = sum(statistics) + (_EXACT_WORDS - 1) * sum(exact)
    each = (
        rounds * (up + down)
        + (2 + scored + (job.privacy is None)) * model
        + (job.public.stat().st_size if job.public and job.public.is_file() else 0)
        + words * _STATISTIC_WIDTH * _BYTES_A_VALUE[scheme]
        + sums * (_BYTES_A_SUM[scheme] + _BYTES_A_PEER * members)
    )
    # Unmasking takes a trip of its own if members may drop out, and so does decrypting.
    may_drop = job.privacy.dropouts if job.privacy else members > SMALLEST_SAFE_COHORT
    return JobCost(members * each, 4 + sums * (3 if may_drop or scheme != "masking" else 2))
