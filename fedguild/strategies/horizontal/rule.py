"""What follows from a round's opened sum: the step, its checks, and the direction to score on.

It depends on nothing that only the server holds, so members can repeat it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fedguild.messages.rounds import Model
from fedguild.messages.sums import SumSpec
from fedguild.models.flat import difference, norm_of, shifted
from fedguild.models.optimisers import Moments
from fedguild.privacy.mechanism import Mechanism
from fedguild.strategies.horizontal.fixed_point_sum import Measured
from fedguild.strategies.horizontal.private_sum import Estimates
from fedguild.strategies.horizontal.scoring import PrivateScores, rounding_norm, with_gain
from fedguild.strategies.horizontal.spec import Total, TrainingSpec, Validation
from fedguild.strategies.settlement import Scoring
from fedguild.wire import Array

# Members clip their mean update to this many times the last round's average norm.
_NORM_ALLOWANCE = 2.0


@dataclass(frozen=True)
class TrainingState:
    """Everything that a checkpoint needs in order to go on after `round` rounds."""

    model: Model
    round: int = 0
    moments: Moments = field(default_factory=Moments)
    norm_bound: float | None = None
    first_loss: float | None = None
    validation: Validation | None = None
    estimates: Estimates | None = None
    private_scores: PrivateScores = field(default_factory=PrivateScores)
    last_step: Array | None = None


@dataclass(frozen=True)
class RoundRule:
    """Each `after` method gives the next state, and whether the round is flagged.

    With `adapt_norm_bound`, the bound on members' updates follows their average norm.
    """

    training: TrainingSpec
    rounds: int
    adapt_norm_bound: bool
    warn: Callable[[str], None]

    def start(self, norm_bound: float | None, clip: float | None) -> TrainingState:
        validation = self.training.validate(self.training.model) if self.training.validate else None
        return TrainingState(
            self.training.model,
            norm_bound=norm_bound,
            first_loss=validation.loss if validation else None,
            validation=validation,
            estimates=Estimates(clip) if clip else None,
        )

    def after_sum(
        self, state: TrainingState, spec: SumSpec, measured: Measured
    ) -> tuple[TrainingState, str]:
        """The next state, and why the round is flagged, if it is."""
        total, bound = measured.total, state.norm_bound or math.inf
        if not total.weight:
            reason = "no member had any examples" if total.members else "no sum was opened"
            if total.members:
                self.warn(f"round {spec.round} is skipped: {reason}")
            return replace(state, round=spec.round), reason
        limit = 1.001 * bound * total.weight + 2 * rounding_norm(measured, spec.sent_sizes)
        moved = self._apply(state, spec, total, total.weight, limit)
        if isinstance(moved, str):
            return self._roll_back(state, moved)
        if self.adapt_norm_bound and not self.training.step and measured.norms:
            average = min(measured.norms / total.weight, bound)
            moved = replace(moved, norm_bound=_NORM_ALLOWANCE * average)
        return moved, ""

    def after_private_sum(
        self, state: TrainingState, spec: SumSpec, total: Total, learned: Estimates
    ) -> tuple[TrainingState, str]:
        clip = (state.estimates or learned).clip
        limit = learned.most_users * clip + total.noise * (math.sqrt(len(total.vector)) + 8)
        state = replace(state, estimates=learned)
        moved = self._apply(state, spec, total, learned.divisor, limit)
        if isinstance(moved, str):
            return self._roll_back(state, moved)
        if spec.direction is None:
            return moved, ""
        clip /= math.sqrt(spec.thinning.stride if spec.thinning else 1)
        scores = state.private_scores.plus(spec.round, total, spec.direction, clip)
        step = difference(moved.model, state.model)
        return replace(moved, private_scores=scores, last_step=step), ""

    def direction_of_step(
        self, before: TrainingState, after: TrainingState, spec: SumSpec, weight: float
    ) -> Array | None:
        """Halfway along the step, and for one example of the round's total `weight`."""
        midpoint = shifted(before.model, difference(after.model, before.model) / 2)
        direction = self._direction(midpoint, spec)
        return None if direction is None else direction / np.float32(weight)

    def direction_ahead(self, state: TrainingState, spec: SumSpec) -> Array | None:
        """Users' updates are not kept, so they are scored where the last step leads next."""
        last_step = state.last_step
        ahead = state.model if last_step is None else shifted(state.model, last_step / 2)
        direction = self._direction(ahead, spec)
        return None if direction is None else direction / (norm_of(direction) or 1)

    def _apply(
        self, state: TrainingState, spec: SumSpec, total: Total, divisor: float, norm_limit: float
    ) -> TrainingState | str:
        """The state after this round's step, or why the step must not be taken."""
        training, number = self.training, spec.round
        if norm_limit < math.inf and not norm_of(total.vector[spec.bounded()]) <= norm_limit:
            return "its sum is larger than clipped updates can be"
        if training.step:
            moved = replace(state, round=number, model=training.step(state.model, total))
        else:
            update = total.vector / divisor
            if spec.thinning:
                sent, update = update, np.zeros(sum(spec.sizes))
                update[spec.thinning.kept(len(update))] = sent * spec.thinning.stride
            change, moments = training.optimiser.step(update, state.moments, self.rounds)
            model = shifted(state.model, change, training.non_negative)
            moved = replace(state, round=number, model=model, moments=moments)
        if training.validate and (number % training.validate_every == 0 or number == self.rounds):
            moved = replace(moved, validation=training.validate(moved.model))
            if _ruined(state, moved):
                return "it ruined the validation loss"
        return moved

    def _roll_back(self, state: TrainingState, reason: str) -> tuple[TrainingState, str]:
        self.warn(f"round {state.round + 1} is rolled back: {reason}")
        return _rolled_back(state), reason

    def _direction(self, model: Model, spec: SumSpec) -> Array | None:
        """Where the validation loss falls, in the values that members send."""
        if self.training.gradient is None:
            return None
        direction = -np.asarray(self.training.gradient(model, spec.round), np.float32)
        if direction.shape != (sum(spec.sizes),):
            raise ValueError(f"the gradient must be flat, with {sum(spec.sizes)} values")
        if spec.thinning:
            direction = direction[spec.thinning.kept(len(direction))] * spec.thinning.stride
        return direction if np.isfinite(direction).all() else None


def private_scoring(
    state: TrainingState, mechanism: Mechanism, multiplier: float, users_score_alike: bool
) -> Scoring:
    typical_of = state.estimates if users_score_alike else None
    released = state.private_scores.release(mechanism, multiplier, typical_of)
    return with_gain(released, state.validation)


def _ruined(before: TrainingState, after: TrainingState) -> bool:
    if before.validation is None or after.validation is None:
        return False
    last, first = before.validation.loss, before.first_loss or 0.0
    return not after.validation.loss <= last + 0.25 * abs(last) + 0.1 * abs(first)


def _rolled_back(state: TrainingState) -> TrainingState:
    # Momentum may itself have caused the bad step, and would then repeat it for ever.
    moments = replace(state.moments, first=None)
    return replace(state, round=state.round + 1, moments=moments)
