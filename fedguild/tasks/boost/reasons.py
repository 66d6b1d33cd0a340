"""Reasons for a score of boosted trees: permutation SHAP against a typical row.

Start from the typical row, and put in the real values one column at a time. A column's effect is
the change that it makes, averaged over the columns' order and its reverse. That is its Shapley
value wherever at most two columns interact. The label holder's columns go first, and the partners'
last, all in one step. Each blend of typical and real values is scored like any row, on shares.

Who learns what: the label holder learns the typical row's score, its own columns' effects, and the
score. Only the last blend holds a partner's real values, so the effects tell nothing about them.
Partners who consent take turns after the label holder, and it learns their columns' effects too.
"""

from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from fedguild.data.features import Features
from fedguild.tasks.boost.importance import columns_of
from fedguild.tasks.boost.splits import Split, sides_of
from fedguild.wire import Array

_BLENDS_AT_ONCE = 2**12


class OwnSplits(Protocol):
    """A member's part, under either protocol."""

    @property
    def features(self) -> Features: ...

    @property
    def splits(self) -> tuple[Split, ...]: ...


class Blends:
    """The blends of one row. `widths` has the numbers of columns of the members who get effects.

    Their columns are numbered through, and all other members count as one further column. A blend
    has the real values below `_done`, and from `_low` up to `_high`.
    """

    def __init__(self, widths: Mapping[str, int]) -> None:
        self._first_column: dict[str, int] = {}
        blends: dict[tuple[int, int, int], int] = {}

        def place(done: int, low: int = 0, high: int = 0) -> int:
            """Where a blend stands among them. Equal ones are scored once."""
            if low == high:
                low = high = 0
            elif low == done:
                done, low, high = high, 0, 0
            return blends.setdefault((done, low, high), len(blends))

        start, steps = 0, []
        place(start)
        for name, width in widths.items():
            self._first_column[name], end = start, start + width
            for column in range(start, end):
                forward = place(column + 1), place(column)
                steps.append([*forward, place(start, column, end), place(start, column + 1, end)])
            start = end
        self.columns, self._real = start, place(start + 1)
        self._steps = np.array(steps, np.intp).reshape(-1, 4).T
        self._done, self._low, self._high = np.array(list(blends)).T[..., None]

    def __len__(self) -> int:
        return len(self._done)

    def is_real(self, member: str, own: OwnSplits) -> Array:
        """For each blend and each of a member's splits, whether it tests the real value."""
        column = np.full(len(own.splits), self.columns)
        if member in self._first_column:
            column = self._first_column[member] + columns_of(own.features, own.splits)
        return np.asarray((column < self._done) | ((self._low <= column) & (column < self._high)))

    def sides(self, member: str, own: OwnSplits, real: Array) -> Iterator[Array]:
        """From a member's sides (rows, splits), those of all blends, some rows at a time."""
        is_real, typical = self.is_real(member, own), typical_sides(own)
        step = max(1, _BLENDS_AT_ONCE // len(is_real))
        for start in range(0, len(real), step):
            blended = np.where(is_real, real[start : start + step, None], typical)
            yield blended.reshape(len(blended) * len(is_real), len(own.splits))

    def figures(self, sums: Array) -> Array:
        """From the sums of `sides`, or shares of them: (rows, 1 + columns + 1, outputs).

        They are the typical row's sum, twice each column's effect, and the real row's sum.
        """
        sums = sums.reshape(-1, len(self._done), sums.shape[1])
        after, before, after_reversed, before_reversed = (sums[:, each] for each in self._steps)
        doubled = after - before + after_reversed - before_reversed
        return np.concatenate([sums[:, :1], doubled, sums[:, [self._real]]], axis=1)


def typical_sides(own: OwnSplits) -> Array:
    return sides_of(own.splits, typical_row(own.features))


def typical_row(features: Features) -> Array:
    """The training mean of each number, and the commonest value of each category or flag."""
    row = np.array(features.means)
    for column, place in zip(features.columns, features.places, strict=True):
        inputs = row[place]
        if column.buckets:
            inputs[:] = np.arange(len(inputs)) == inputs.argmax()
        else:
            inputs[0] = inputs[0].round() if column.is_flag else inputs[0]
            inputs[1:] = 0  # neither special nor missing
    return row[None]
