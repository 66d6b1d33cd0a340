"""The server of a job whose data is split by rows: what a task's `coordinate` works with.

A round is finished when the members have signed it. Model, optimiser and signed record then go
into one checkpoint, from which the model file and the ledger follow.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedguild import files
from fedguild.crypto.sums.scheme import MAX_BITS
from fedguild.errors import ProtocolError, blaming
from fedguild.ledger.records import SignedRound
from fedguild.messages.rounds import (
    MODEL_FILE,
    DealSecret,
    DealtSecret,
    Facts,
    Farewell,
    Lesson,
    Model,
    Question,
)
from fedguild.messages.sums import Ask
from fedguild.privacy.settings import Schedule
from fedguild.runtime.display import Display
from fedguild.runtime.journal import Journal
from fedguild.runtime.parcel import Parcel
from fedguild.strategies.course import Course, Total
from fedguild.strategies.private_totals import BudgetSpentError, PrivateTotaller
from fedguild.strategies.scoring import PrivateScores
from fedguild.strategies.settlement import Settlement
from fedguild.strategies.summing import Request, Summer
from fedguild.strategies.totals import Totaller, exponents_for
from fedguild.strategies.training import RoundResult, Trainer, TrainingState
from fedguild.wire import Tagged

T = TypeVar("T")

_WIDEST_EXACT_TALLY = 4096


@dataclass(frozen=True)
class Checkpoint:
    state: TrainingState
    setup: Tagged
    signed: SignedRound
    final: bool


@dataclass
class Guild:
    folder: Path
    journal: Journal
    display: Display
    summer: Summer
    settlement: Settlement
    schedule: Schedule
    greetings: Mapping[str, Parcel]
    privacy: PrivateTotaller | None = None
    compression: int = 1
    rounds_done: int = 0
    _tallies: int = 0

    @property
    def private(self) -> bool:
        return self.privacy is not None

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(sorted(seat.name for seat in self.settlement.book.terms.seats))

    def say(self, text: str) -> None:
        self.display.progress(text)

    def once(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        return self.journal.once(name, kind, compute)

    def facts(self, kind: type[T]) -> dict[str, T]:
        """What the learner of each member that is present states in the clear."""
        facts = {}
        for name, stated in sorted(self.summer.channel.from_all(self.greetings, Facts).items()):
            with blaming(name):
                facts[name] = stated.body.open(kind)
        return facts

    def share_secret(self) -> None:
        """Have one member give the others a secret that the server cannot read.

        A run has one such secret; it travels with the next message, again after a resume.
        """
        channel, dealer = self.summer.channel, self.members[0]
        replies = channel.exchange({dealer: Parcel(DealSecret())})
        channel.enclose(channel.from_all(replies, DealtSecret)[dealer])

    def tally(
        self,
        question: object,
        size: int,
        *,
        clip: float = 1.0,
        share: float = 0.0,
        bound: float | None = None,
    ) -> Total:
        """One sum of all users' answers. It is remembered, so a resume does not ask again.

        Small tallies are exact. Larger ones keep 47 bits below `bound`, the most that the members'
        largest values may add up to; without a bound, finding it takes one more sum.
        Under privacy each user's answer is clipped to `clip`, and the tally spends `share` of the
        budget, out of the schedule's `tally_share`. If crashes have used that up, `noise` is inf.
        """
        self._tallies += 1
        request, ask = Request(Parcel(Question(Tagged.of(question)))), Ask(-self._tallies, (size,))

        def ask_members() -> Total:
            if self.privacy:
                try:
                    return self.privacy.tally(ask, request, clip, share)
                except BudgetSpentError as error:
                    self.display.warn(f"a tally is left out: {error}")
                    return Total(np.zeros(size), 0.0, (), {}, math.inf)
            totaller = Totaller(self.summer)
            if size <= _WIDEST_EXACT_TALLY:
                return totaller.once(replace(ask, wide=True), request).total
            peaks = totaller.once(ask, request).peaks if bound is None else np.array([bound])
            exponents = exponents_for(peaks, MAX_BITS, len(self.members))
            measured = totaller.once(replace(ask, exponents=exponents), request)
            if (
                measured.peaks[0] > 0
                and exponents_for(measured.peaks, MAX_BITS, len(self.members)) > exponents
            ):
                raise ProtocolError("a tally is larger than its stated bound")
            return measured.total

        return self.once(f"tally-{self._tallies}", Total, ask_members)

    def mean_noise(self, users: float) -> float:
        """The noise in each value of a round's mean update, if the members have so many users."""
        if self.privacy is None:
            return 0.0
        mechanism, count = self.privacy.plan.first_round, len(self.members)
        shares = math.sqrt(count / max(count - self.privacy.plan.settings.dropouts - 1, 1))
        noise = mechanism.noise_multiplier * mechanism.members_per_user * mechanism.clip * shares
        return noise / max(users * mechanism.sample_rate, 1)

    def train(self, course: Course, setup: object) -> Model:
        """Run the schedule's rounds, or those that are left, and return the final model."""
        rounds, tagged = self.schedule.rounds, Tagged.of(setup)
        trainer = Trainer(
            course,
            rounds,
            Totaller(self.summer),
            self.privacy,
            self.schedule.sample_rate,
            self.compression,
            adapt_norm_bound=True,
        )
        saved = self.journal.find("checkpoint", Checkpoint)
        if saved:
            self._publish(saved)
            self.settlement.previous = saved.signed
            self.settlement.book.record(saved.signed)
        state, final = (saved.state, saved.final) if saved else (trainer.start(), False)
        while not final:
            try:
                lesson = Lesson(state.round + 1, state.model, tagged)
                result = trainer.round(state, Request(Parcel(lesson)))
                final = result.state.round >= rounds or bool(
                    self.privacy and not self.privacy.affords_round()
                )
            except BudgetSpentError:
                # Repeated rounds used the budget up; a closing record holds the model and scores.
                result, final = RoundResult(state, Total(np.zeros(0), 0.0, (), {})), True
            state = result.state
            self._settle(result, tagged, final)
            self._show(result)
        self.summer.channel.drain()
        if state.round < rounds:
            self.display.warn(f"the privacy budget is spent after {state.round} of {rounds} rounds")
        self.rounds_done = state.round
        return state.model

    def _settle(self, result: RoundResult, setup: Tagged, final: bool) -> None:
        state, scoring = result.state, result.scoring
        if final and self.privacy and state.estimates:
            scoring = state.private_scores.release(self.privacy, state.estimates)
            state = replace(state, private_scores=PrivateScores())
        epsilon = None
        if self.privacy:
            epsilon = self.privacy.epsilon_with_reserve if final else self.privacy.epsilon
        lesson = Lesson(state.round + 1, state.model, setup)
        outcome = result.outcome(files.stored_bytes(lesson), epsilon)

        def checkpoint(signed: SignedRound) -> None:
            saved = Checkpoint(state, setup, signed, final)
            self.journal.put("checkpoint", saved)
            self._publish(saved)

        farewell = Farewell(lesson) if final else None
        self.settlement.settle(outcome, scoring, farewell, checkpoint=checkpoint)

    def _publish(self, saved: Checkpoint) -> None:
        lesson = Lesson(saved.state.round + 1, saved.state.model, saved.setup)
        files.store(self.folder / MODEL_FILE, lesson)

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
