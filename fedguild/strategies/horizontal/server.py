"""The server of a horizontal job: what a task's `coordinate` works with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedguild.crypto.sums.scheme import MAX_BITS
from fedguild.errors import ProtocolError, blaming
from fedguild.messages.rounds import (
    DealSecret,
    DealtSecret,
    Facts,
    Model,
    RoundInput,
    StatisticRequest,
)
from fedguild.messages.sums import WIDEST_EXACT_STATISTIC, SumSpec
from fedguild.models.flat import sizes_of
from fedguild.privacy.cost import HARMLESS_NOISE, cost_of_noise
from fedguild.privacy.plan import plan_privacy
from fedguild.privacy.settings import Privacy, Schedule
from fedguild.runtime.curves import Curves
from fedguild.runtime.display import Display
from fedguild.runtime.message_parts import MessageParts
from fedguild.strategies.horizontal.disclosure import Disclosure
from fedguild.strategies.horizontal.driver import RoundDriver
from fedguild.strategies.horizontal.fixed_point_sum import FixedPointSum, exponents_for
from fedguild.strategies.horizontal.private_sum import BudgetSpentError, PrivateSum
from fedguild.strategies.horizontal.rule import TrainingState
from fedguild.strategies.horizontal.secure_sum import Request, SecureSum
from fedguild.strategies.horizontal.spec import Total, TrainingSpec, Validation
from fedguild.strategies.horizontal.training import RoundResult, Trainer
from fedguild.strategies.settlement import Settlement
from fedguild.wire import Tagged

T = TypeVar("T")


@dataclass
class HorizontalServer:
    display: Display
    secure_sum: SecureSum
    settlement: Settlement
    schedule: Schedule
    greetings: Mapping[str, MessageParts]
    privacy: PrivateSum | None = None
    compression: int = 1
    rounds_done: int = 0
    unit: str = "user"
    public: Path | None = None
    tensorboard: bool = False
    _statistics: int = 0
    _counted_users: float | None = None

    @property
    def folder(self) -> Path:
        return self.settlement.journal.run_folder

    @property
    def private(self) -> bool:
        return self.privacy is not None

    @property
    def members(self) -> tuple[str, ...]:
        return self.settlement.members

    def once(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        return self.settlement.journal.once(name, kind, compute)

    def facts(self, kind: type[T]) -> dict[str, T]:
        """What the learner of each member that is present states in the clear."""
        facts = {}
        for name, stated in sorted(self.secure_sum.channel.from_all(self.greetings, Facts).items()):
            with blaming(name):
                facts[name] = stated.body.open(kind)
        return facts

    def share_secret(self) -> None:
        """Have one member give the others a secret that the server cannot read.

        A run has one such secret; it travels with the next message, again after a resume.
        """
        channel, dealer = self.secure_sum.channel, self.members[0]
        replies = channel.exchange({dealer: MessageParts(DealSecret())})
        channel.enclose(channel.from_all(replies, DealtSecret)[dealer])

    def sum_statistic(
        self,
        question: object,
        size: int,
        *,
        clip: float = 1.0,
        share: float = 0.0,
        bound: float | None = None,
    ) -> Total:
        """One sum of all users' answers. It is remembered, so a resume does not ask again.

        Small sums are exact. Larger ones keep 47 bits below `bound`, the most that the members'
        largest values may add up to; without a bound, finding it takes one more sum.
        Under privacy each user's answer is clipped to `clip`, and the sum spends `share` of the
        budget, out of the schedule's `statistic_share`. If crashes used that up, `noise` is inf.
        """
        self._statistics += 1
        request = Request(MessageParts(StatisticRequest(Tagged.of(question))))
        spec = SumSpec(-self._statistics, (size,))

        def ask_members() -> Total:
            if self.privacy:
                try:
                    return self.privacy.sum_statistic(spec, request, clip, share)
                except BudgetSpentError as error:
                    self.display.warn(f"a statistic is left out: {error}")
                    return Total(np.zeros(size), 0.0, (), {}, math.inf)
            fixed_sum = FixedPointSum(self.secure_sum)
            if size <= WIDEST_EXACT_STATISTIC:
                return fixed_sum.once(replace(spec, wide=True), request).total
            peaks = fixed_sum.once(spec, request).peaks if bound is None else np.array([bound])
            count = len(self.members)
            exponents = exponents_for(peaks, MAX_BITS, count)
            measured = fixed_sum.once(replace(spec, exponents=exponents), request)
            if measured.peaks[0] > 0 and exponents_for(measured.peaks, MAX_BITS, count) > exponents:
                raise ProtocolError("a statistic is larger than its stated bound")
            return measured.total

        total = self.once(f"tally-{self._statistics}", Total, ask_members)
        if total.members:
            self._counted_users = total.weight
        return total

    def statistic_noise(self, share: float) -> float:
        """The noise in each value of a statistic that spends this share, in clipping bounds."""
        return self._in_sum(self.privacy.plan.noise_for_share(share)) if self.privacy else 0.0

    def mean_noise(self, users: float) -> float:
        """The noise in each value of a round's mean update, if the members have so many users."""
        if self.privacy is None:
            return 0.0
        mechanism = self.privacy.plan.first_round
        noise = self._in_sum(mechanism.noise_multiplier) * mechanism.clip
        return noise / max(users * mechanism.sample_rate, 1)

    def reschedule(self, rounds: int, sample_rate: float) -> None:
        """Fit a private run's rounds to what its statistics have shown, before it trains."""
        self.schedule = replace(self.schedule, rounds=rounds, sample_rate=sample_rate)
        if self.privacy:
            plan = self.privacy.plan
            self.privacy.plan = plan_privacy(plan.settings, self.schedule, earlier=plan.earlier)

    def train(
        self,
        training: TrainingSpec,
        setup: object,
        *,
        users: float | None = None,
        clip: float | None = None,
    ) -> Model:
        """Run the schedule's rounds, or those that are left, and return the final model.

        Under privacy, `users` is the task's best noisy count of them, and `clip` replaces the
        schedule's where the job names none.
        """
        if self.privacy and clip:
            self.privacy.plan = self.privacy.plan.with_default_clip(clip)
        users = self._counted_users if users is None else users
        trainer = Trainer(
            training,
            self.schedule.rounds,
            FixedPointSum(self.secure_sum),
            self.privacy,
            compression=self.compression,
            adapt_norm_bound=True,
        )
        disclosure = Disclosure(trainer.rule, self.secure_sum, self.public)
        driver = RoundDriver(
            trainer, self.settlement, setup, disclosure if training.gradient else None
        )
        told = False
        with Curves(self.folder, driver.state.round + 1, tensorboard=self.tensorboard) as curves:
            while not driver.final:
                before = driver.state
                told = told or self._say_cost_of_noise(before, training, users)
                round_input = RoundInput(before.round + 1, before.model, Tagged.of(setup))
                result = driver.round(Request(MessageParts(round_input)))
                self._show(result)
                if result.state.round > before.round:
                    self._plot(curves, result, before.validation)
        driver.finish()
        self.rounds_done = driver.state.round
        return driver.state.model

    def _in_sum(self, noise_multiplier: float) -> float:
        """The members' shares of noise add up to more than the guarantee needs."""
        settings, count = (
            self.privacy.plan.settings if self.privacy else Privacy(),
            len(self.members),
        )
        shares = math.sqrt(count / max(count - settings.dropouts - 1, 1))
        return noise_multiplier * settings.members_per_user * shares

    def _say_cost_of_noise(
        self, state: TrainingState, training: TrainingSpec, users: float | None
    ) -> bool:
        """Whether it could: without a statistic, there is no count until the first round."""
        if not (self.privacy and state.estimates and (users is not None or state.estimates.rounds)):
            return False
        plan = self.privacy.plan
        if users is None:
            users = state.estimates.users / plan.first_round.sample_rate
        values = sum(training.sizes or sizes_of(training.model))
        # The length of the noise in the mean of all rounds, beside that of one clipped update.
        ratio = self.statistic_noise(1 - plan.reserve) * math.sqrt(values) / max(users, 1)
        text = cost_of_noise(ratio, plan.settings.epsilon, users, self.unit)
        (self.display.progress if ratio < HARMLESS_NOISE else self.display.warn)(text)
        return True

    def _plot(self, curves: Curves, result: RoundResult, earlier: Validation | None) -> None:
        number, validation = result.state.round, result.state.validation
        metrics = {name: mean.tolist() for name, mean in result.total.metrics.items()}
        curves.add(number, "train", {"epsilon": self.privacy.epsilon} if self.privacy else metrics)
        if validation and validation is not earlier:
            figures = {"loss": float(validation.loss), validation.name: float(validation.quality)}
            curves.add(number, "server", figures)

    def _show(self, result: RoundResult) -> None:
        validation = result.state.validation
        figures = {name: float(m) for name, m in result.total.metrics.items() if m.size == 1}
        if validation:
            figures = {validation.name: validation.quality}
        words = [f"{name} {value:.4f}" for name, value in figures.items()]
        if self.privacy:
            words.append(f"epsilon {self.privacy.epsilon:.2f}")
        text = ", ".join(["Training", *words])
        self.display.progress(text, result.state.round, self.schedule.rounds)
