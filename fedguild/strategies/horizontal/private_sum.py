"""Sums under differential privacy, and the server's account of what they cost.

The server learns each noisy sum, a noisy count of users and, with adaptive clipping, a noisy count
of those clipped. It learns no metric and no example count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fedguild.crypto.sums.scheme import MAX_BITS
from fedguild.errors import FedguildError, ProtocolError
from fedguild.messages.sums import SumSpec
from fedguild.privacy.accounting import Release, Spending
from fedguild.privacy.mechanism import EXTRA_VALUES, Mechanism, grid_steps
from fedguild.privacy.plan import SCORE_SHARE, PrivacyPlan
from fedguild.privacy.settings import LEAST_CLIP, MOST_CLIP
from fedguild.runtime.journal import Journal
from fedguild.strategies.horizontal.secure_sum import DropoutError, Opened, Request, SecureSum
from fedguild.strategies.horizontal.spec import Total
from fedguild.wire import tagged

# Andrew et al. 2021: follow the median norm, by geometric steps.
_CLIP_LEARNING_RATE = 0.2
_LONGEST_COUNT_MEMORY = 10


class BudgetSpentError(FedguildError):
    """The next release does not fit in the budget."""


@tagged("Account")
class PrivacyAccount:
    """Charged before every attempt, so it is never behind any member's own."""

    spending: Spending = field(default_factory=Spending)
    reserve_used: float = 0.0
    covers_scores: bool = False


def spent_before_restart(journal: Journal) -> Spending:
    """What an attempt under an older protocol spent. The plan has the rest of the budget."""
    return (journal.find("earlier-privacy", PrivacyAccount) or PrivacyAccount()).spending


@dataclass(frozen=True)
class Estimates:
    """What the noisy statistics of earlier rounds say: the bound to clip at, and users a round."""

    clip: float
    users: float = 0.0
    users_noise: float = 0.0
    rounds: int = 0

    @property
    def divisor(self) -> float:
        """The count, but no less than its own noise, which would make steps wild."""
        return max(self.users, self.users_noise, 1.0)

    @property
    def most_users(self) -> float:
        return 2 * (self.divisor + 6 * self.users_noise)

    def after(self, mechanism: Mechanism, total: Total, clipped: float) -> "Estimates":
        gain = 1 / min(self.rounds + 1, _LONGEST_COUNT_MEMORY)
        weight = mechanism.count_weight
        count_noise = total.noise / mechanism.clip / weight if weight else 0.0
        learned = Estimates(
            self.clip,
            self.users + gain * (total.weight - self.users) if count_noise else total.weight,
            math.hypot((1 - gain) * self.users_noise, gain * count_noise),
            self.rounds + 1,
        )
        if not mechanism.quantile_weight:
            return learned
        share = min(max(clipped / mechanism.quantile_weight / learned.divisor, 0), 1)
        adapted = self.clip * math.exp(_CLIP_LEARNING_RATE * (share - 0.5))
        return replace(learned, clip=min(max(adapted, LEAST_CLIP), MOST_CLIP))


class PrivateSum:
    def __init__(self, secure_sum: SecureSum, plan: PrivacyPlan, journal: Journal | None) -> None:
        self.secure_sum = secure_sum
        self.plan = plan
        self.journal = journal
        saved = journal.find("privacy", PrivacyAccount) if journal else None
        self.account = saved or PrivacyAccount(plan.earlier)
        self._last_step: tuple[frozenset[str], int] | None = None

    @property
    def epsilon(self) -> float:
        return self.account.spending.epsilon(self.plan.settings.delta)

    @property
    def epsilon_with_reserve(self) -> float:
        """What will have been spent once the statistics that follow the last round are done."""
        spending = self.account.spending.plus(*self.plan.reserved(self.account.reserve_used))
        return min(spending.epsilon(self.plan.settings.delta), self.plan.settings.epsilon)

    def affords_round(self) -> bool:
        step = self._last_step[1] + 1 if self._last_step else 1
        return self._affords(replace(self.plan.first_round, step=step).cost(), reserve=True)

    def spend_on_scores(self) -> float:
        """Their noise multiplier. Members draw them once a run, so a resume does not pay again."""
        release = Release(self.plan.noise_for_share(SCORE_SHARE), renyi=self.plan.first_round.renyi)
        if not self.account.covers_scores:
            self._charge([release], SCORE_SHARE, scores=True)
        return release.noise_multiplier

    def sum_statistic(self, spec: SumSpec, request: Request, clip: float, share: float) -> Total:
        mechanism = replace(
            self.plan.first_round,
            noise_multiplier=self.plan.noise_for_share(share),
            clip=clip,
            sample_rate=1.0,
            quantile_weight=0.0,
            ftrl=None,
        )
        return self._sum(replace(spec, mechanism=mechanism), mechanism, request, share)[0]

    def update(
        self, spec: SumSpec, request: Request, estimates: Estimates
    ) -> tuple[Total, Estimates]:
        size = sum(spec.sent_sizes)
        # A share of the values holds the root of that share of the norm.
        clip = estimates.clip / math.sqrt(spec.thinning.stride if spec.thinning else 1)
        mechanism = replace(self.plan.first_round, clip=clip)
        if estimates.rounds:
            # The noise of all members, correlated or not, stays far inside 64 deviations.
            largest = estimates.most_users * grid_steps(size) + 64 * mechanism.stddev(size)
            spec = replace(spec, bits=max(16, min(MAX_BITS, int(largest).bit_length() + 1)))
        total, clipped = self._sum(spec, mechanism, request, 0.0)
        return total, estimates.after(mechanism, total, clipped)

    def _sum(
        self, spec: SumSpec, mechanism: Mechanism, request: Request, share: float
    ) -> tuple[Total, float]:
        cohorts = self.secure_sum.cohorts(request)
        while True:
            cohort = next(cohorts)
            fewest = max(self.secure_sum.fewest(cohort), len(cohort) - self.plan.settings.dropouts)
            if mechanism.ftrl:
                # Noise cancels only among the same members; others start afresh.
                last, self._last_step = self._last_step, None
                step = last[1] + 1 if last and last[0] == frozenset(cohort) else 1
                mechanism = replace(mechanism, step=step)
            try:
                opened = self.secure_sum.sum(
                    cohort,
                    fewest,
                    replace(spec, mechanism=mechanism),
                    request,
                    partial(self._charge, mechanism.cost(), share),
                )
                break
            except DropoutError as dropout:
                self.secure_sum.leave_out(dropout.reasons, rest=True)
        if mechanism.ftrl:
            self._last_step = frozenset(cohort), mechanism.step
        return decode_private_sum(mechanism, sum(spec.sent_sizes), opened, fewest)

    def _affords(self, releases: Sequence[Release], *, reserve: bool) -> bool:
        kept = self.plan.reserved(self.account.reserve_used) if reserve else ()
        return self.account.spending.plus(*releases, *kept).within(self.plan.settings.budget)

    def _charge(self, releases: Sequence[Release], share: float, *, scores: bool = False) -> None:
        if not self._affords(releases, reserve=not share):
            raise BudgetSpentError(f"the privacy budget is spent (epsilon {self.epsilon:.2f})")
        self.account = PrivacyAccount(
            self.account.spending.plus(*releases),
            self.account.reserve_used + share,
            self.account.covers_scores or scores,
        )
        if self.journal:
            self.journal.put("privacy", self.account)


def decode_private_sum(
    mechanism: Mechanism, size: int, opened: Opened, fewest: int, committee: int = 0
) -> tuple[Total, float]:
    """The noisy total, and the statistic of how many users were clipped.

    The noise is from the survivors or, if they are devices, from a `committee` of this size.
    """
    members = opened.survivors
    if len(opened.values) != size + EXTRA_VALUES:
        raise ProtocolError("the members summed another number of values than was asked for")
    values = opened.values / grid_steps(size)
    noise = (
        mechanism.share_stddev(size, fewest)
        * math.sqrt(committee or len(members))
        * mechanism.noise_growth
        / grid_steps(size)
    )
    users = values[size] / mechanism.count_weight if mechanism.count_weight else len(members)
    total = Total(values[:size] * mechanism.clip, float(users), members, {}, noise * mechanism.clip)
    return total, float(values[size + 1])
