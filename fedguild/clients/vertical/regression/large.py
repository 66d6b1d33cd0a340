"""Newton's method on a table that is too large for many gradients, or any Hessian, of all rows.

The fit moves through growing samples, and ends with gradients of all rows, so that sampling changes
only the number of steps.

Who learns what: after each step, whether it was the last on its rows.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fedguild.clients.vertical.regression import curvature
from fedguild.clients.vertical.regression.curvature import GRADIENT_SCALE, Solver
from fedguild.clients.vertical.regression.losses import (
    DOT_SCALE,
    MOST_GRADIENT,
    MOST_WEIGHT,
    RowLoss,
)
from fedguild.clients.vertical.regression.sample_hessian import (
    MOST_DIAGONAL,
    SampleHessian,
    inverse_roots,
    missed_squares,
)
from fedguild.clients.vertical.regression.squared_error import RowSquaredError
from fedguild.clients.vertical.regression.step import (
    STEPS,
    all_below_zero,
    beyond_limit,
    newton_step,
)
from fedguild.data.memory import release_freed_memory
from fedguild.mpc import functions
from fedguild.mpc.array import Bits, Shared, stack
from fedguild.mpc.inverse import WIDE
from fedguild.mpc.session import Session

_NEAR = 3  # halvings. From there on the weights are near enough for the true curvatures
_MOST_STEPS_ON_A_SAMPLE, _STEPS_TO_A_HESSIAN = 8, 4
_SAMPLE_PENALTY = 32  # a sample may hold too few rows of a class to settle without it
_FEWEST_ROWS_OF_A_COLUMN = 30  # in a sample, or its weight waits for a larger one
_MOST_STEP = 2  # in logits, for the rows that carry a column
_MOST_START = 16
_CONTRACTION_BITS = 3


@dataclass
class LargeDescent:
    """`stage` is the `loss` on the rows at hand, and `ahead` has the halvings of those to come.

    `last` has the last move on those rows, and the gradient before it.
    """

    mpc: Session
    loss: RowLoss
    halved: int
    mean_squares: Shared
    ahead: list[int]
    stage: RowLoss
    steps_on_stage: int = 0
    full_steps: int = 0
    has_left_first: bool = False
    hessian: SampleHessian | None = None
    last: tuple[Shared, Shared] | None = None
    last_fall: Shared | None = None
    diagonal: Shared = field(init=False, repr=False)
    solver: Solver = field(init=False, repr=False)

    @staticmethod
    async def of(loss: RowLoss, halved: int, *, is_warm: bool) -> "LargeDescent":
        """The Hessian's sample is `halved` so often. Weights that are warm need no samples."""
        mpc, first = loss.mpc, halved - (halved > 2)
        stages = [0] if is_warm else [first, *range(first - 1, 1, -1), 0]
        squares = await mpc.truncate(curvature.mean_squares(loss.table), GRADIENT_SCALE)
        # Short steps from a small start keep the weights' bound low, and the products cheap.
        loss.start = await functions.clip(mpc, loss.start, _MOST_START)
        return LargeDescent(mpc, loss, halved, squares, stages, loss)

    @property
    def note(self) -> str:
        rows = self.loss.table.rows
        return (
            f"The table is large, so the fit began on samples of its {rows:,} training rows, and "
            f"ended with {self.full_steps} step(s) on all. Standard errors take the columns' "
            f"correlations from {rows >> self.halved:,} of them."
        )

    @property
    def may_stop(self) -> bool:
        """The guards count all rows. A sample's weights might point at single rows of it."""
        return self.full_steps >= 2

    async def least_deviation(self) -> float:
        return await self.stage.least_deviation()

    async def information(self, weights: Shared) -> tuple[Solver, Shared]:
        """As `Loss.information`, from the last step."""
        return self.solver, await self.stage.dispersion()

    async def step(self, weights: Shared, number: int) -> tuple[Shared, bool]:
        """The next weights, and whether they are the last."""
        if not self.steps_on_stage:
            del self.stage  # a sample is a copy, and two are not held at once
            release_freed_memory()
            self.stage, self.last, self.last_fall = self.loss.sampled(self.ahead.pop(0)), None, None
        mpc, stage, table = self.mpc, self.stage, self.stage.table
        is_near = not table.halved or (table.halved <= _NEAR and self.has_left_first)
        is_due = self._hessian_is_due(is_near)
        # Near the end, a smaller sample's diagonal serves for the first step on new rows.
        is_fresh = is_due or not is_near or bool(self.steps_on_stage)
        may_end = not table.halved and bool(self.steps_on_stage or not self.has_left_first)
        residuals = await stage.residuals(weights, number, rough=not may_end)
        gradient = await self._gradient(weights, residuals)
        if is_fresh:
            curvatures = await (
                stage.true_curvatures() if is_near else stage.safe_curvatures(residuals)
            )
            self.diagonal = await self._diagonal(curvatures)
            if is_due:
                self.hessian = await self._hessian(curvatures, is_even=self._is_flat or not is_near)
        step, fall = await newton_step(mpc, await self._solver(), gradient, self.last)
        step = await functions.clip(mpc, step, self._most_step(is_near))
        moved = await functions.clip(mpc, weights - step, MOST_WEIGHT)
        is_done = bool(table.halved or may_end) and bool(
            await mpc.announce(await self._has_settled(weights, gradient, step, fall), STEPS)
        )
        self.last, self.last_fall = (-step, gradient), fall
        self.steps_on_stage += 1
        self.full_steps += not table.halved
        if table.halved and (is_done or self.steps_on_stage == _MOST_STEPS_ON_A_SAMPLE):
            self.steps_on_stage, self.has_left_first = 0, True
        return moved, is_done and not table.halved

    @property
    def _is_linear(self) -> bool:
        return isinstance(self.loss, RowSquaredError)

    @property
    def _is_flat(self) -> bool:
        """Whether every row's curvature is 1."""
        return self._is_linear and self.loss.table.weights is None

    def _hessian_is_due(self, is_near: bool) -> bool:
        table = self.stage.table
        if self.hessian is None:
            # An inverse of many columns costs more than the steps it saves, if they are whitened.
            return is_near or self._is_flat or table.width <= WIDE or table.facts is None
        if is_near and self.hessian.is_even and not self._is_flat:
            return True
        is_slow = not table.halved and (self.full_steps + 1) % _STEPS_TO_A_HESSIAN == 0
        return is_slow and not self._is_linear

    def _most_step(self, is_near: bool) -> Shared | float:
        """The true curvature of a rare column may be far below that along its step."""
        facts = self.stage.table.facts
        if is_near and facts and not self._is_linear:
            return facts.commonness * _MOST_STEP
        return _MOST_STEP

    def _sample_penalty(self) -> float:
        """Sample weights are below 1, which makes it stronger. Only the start is the worse."""
        table = self.stage.table
        has_none = not table.halved or self._is_linear
        return 0.0 if has_none else math.ldexp(_SAMPLE_PENALTY, -table.exponent)

    async def _gradient(self, weights: Shared, residuals: Shared) -> Shared:
        mpc, table = self.mpc, self.stage.table
        gradient = await self.stage.gradient(weights, residuals)
        if penalty := self._sample_penalty():
            pulled = np.arange(table.width)[:, None] > 0
            gradient += await mpc.truncate(weights.times(penalty * pulled), gradient.scale)
            gradient = await functions.clip(mpc, gradient, MOST_GRADIENT)
        if table.facts is None or not table.halved:
            return gradient
        least = math.sqrt(_FEWEST_ROWS_OF_A_COLUMN / (table.rows >> table.halved))
        return await mpc.gate(~await functions.less(mpc, table.facts.commonness, least), gradient)

    async def _diagonal(self, curvatures: Shared) -> Shared:
        """Of the Hessians on the rows at hand: (d, outputs)."""
        mpc, table = self.mpc, self.stage.table
        added = mpc.constant(np.zeros((table.width, 1)))
        if self._is_flat:
            diagonal = self.mean_squares + curvature.diagonal_of(table.penalty)[:, None]
            diagonal = await mpc.truncate(diagonal, GRADIENT_SCALE)
        else:
            diagonal = await curvature.diagonals(mpc, table, curvatures)
            if table.halved:
                added += await missed_squares(mpc, table, self.mean_squares)
        if table.facts:
            added += curvature.diagonal_of(table.facts.idle)[:, None]
        diagonal = await functions.clip(mpc, diagonal, MOST_DIAGONAL)
        diagonal += await mpc.multiply(added, diagonal[:1], scale=GRADIENT_SCALE)
        return await functions.clip(mpc, diagonal + self._sample_penalty(), MOST_DIAGONAL)

    async def _hessian(self, curvatures: Shared, *, is_even: bool) -> SampleHessian:
        table = self.stage.table
        return await SampleHessian.of(
            self.mpc,
            table.sampled(self.halved),
            table.part_of(curvatures, self.halved),
            self.mean_squares,
            is_even=is_even,
            penalty=self._sample_penalty() * is_even,
        )

    async def _solver(self) -> Solver:
        if self.hessian is None:
            # No eigenvalue of whitened blocks is above their number.
            gain = math.sqrt(1.6 / len(self.stage.table.blocks))
            roots = (await inverse_roots(self.mpc, self.diagonal)).times(gain, 6)
            return Solver(None, (await self.mpc.truncate(roots, 8)).mT[..., None])
        self.solver, for_steps = await self.hessian.stretched(self.mpc, self.diagonal)
        return for_steps

    async def _has_settled(
        self, weights: Shared, gradient: Shared, step: Shared, fall: Shared
    ) -> Bits:
        """A fall is in squared standard errors, times this `unit`."""
        mpc, table = self.mpc, self.stage.table
        dispersion = (await self.stage.dispersion()).ldexp(-self.loss.table.exponent)
        unit = await functions.clip(mpc, await mpc.truncate(dispersion, DOT_SCALE), 2**-6)
        tolerance = await self.loss.tolerances(weights, gradient) + (unit * table.width).ldexp(-6)
        if table.halved:
            # Luck alone puts a unit a column between the fits of a sample and of its half.
            noise = (unit * table.width).ldexp(1 if self.has_left_first else -2) + tolerance
            return await all_below_zero(mpc, fall - noise.ldexp(table.halved))
        free = beyond_limit(weights)
        if self.last_fall is None:
            return await all_below_zero(mpc, fall - tolerance, free)
        # If the falls shrink fast, the next would be small, unless a rare column still moves far.
        soon = [
            fall - tolerance.ldexp(_CONTRACTION_BITS),
            fall - self.last_fall.ldexp(-_CONTRACTION_BITS) - tolerance,
        ]
        if table.facts:
            soon.append(stack([step, -step]) - table.facts.commonness.ldexp(-2) - step.unit)
        now, then = await mpc.both(
            all_below_zero(mpc, fall - tolerance, free), all_below_zero(mpc, *soon, free)
        )
        return ~await mpc.conjoin(~now, ~then)
