"""Turns a member's columns into numbers, the same way in training and in prediction.

`Features` is a plain dataclass, stored with the member's part of a model.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedguild.data.by_column import by_column
from fedguild.data.columns import Column as Column
from fedguild.data.columns import count_cells, fit_category, fit_flag, fit_numbers
from fedguild.data.tables import Floats, Table

# A gradient or histogram over fewer rows than this comes too close to those rows' labels.
SMALLEST_BUCKET = 5
MAX_BUCKETS = 64  # of a column, unless the task has room for more
MOST_ROOM = 250
_ROOMY_CELLS = 2**25
_COLUMNS_AT_ONCE = 4  # rows are written faster in runs than a cell at a time


@dataclass(frozen=True)
class Features:
    """A member's columns, bound by name, with the training rows' means and spreads."""

    columns: tuple[Column, ...]
    means: tuple[float, ...]
    inverse_spreads: tuple[float, ...]
    unused: tuple[str, ...]

    @classmethod
    def fit(
        cls, table: Table, fewest: int = SMALLEST_BUCKET, room: int = 0, buckets: int = MAX_BUCKETS
    ) -> "Features":
        """Learn from training rows. Pass the table without the columns that have other roles.

        Categories go beyond `buckets` while the member has no more than `room` inputs in all.
        """
        fitted = _fit_columns(table, fewest, min(room, _ROOMY_CELLS // max(len(table), 1)), buckets)
        columns = tuple(column for column in fitted.values() if column)
        scalings = by_column(lambda column: _scalings(column, table, fewest), columns, len(table))
        scaling = [each for own in scalings for each in own]
        return cls(
            columns,
            tuple(mean for mean, _ in scaling),
            tuple(inverse for _, inverse in scaling),
            tuple(name for name, column in fitted.items() if not column),
        )

    @property
    def names(self) -> list[str]:
        """A name for each column of `expanded` and `matrix`, such as `age` or `city=Oslo`."""
        return [name for column in self.columns for name in column.input_names]

    @property
    def places(self) -> list[slice]:
        """Where each of `columns` has its inputs among `names`."""
        ends = np.cumsum([0, *(len(column.input_names) for column in self.columns)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    def expanded(self, table: Table) -> Floats:
        """Unscaled numbers and a 0/1 column for each bucket, with NaN where nothing is known."""
        return self._side_by_side(table, lambda column, _: column.inputs(table))

    def matrix(self, table: Table) -> Floats:
        """`expanded`, standardised. What is wild or not known takes the training mean, 0."""

        def scaled(column: Column, place: slice) -> Floats:
            centred = column.inputs(table, tamed=True) - self.means[place]
            return np.nan_to_num(centred * self.inverse_spreads[place], copy=False)

        return self._side_by_side(table, scaled)

    def _side_by_side(self, table: Table, inputs: Callable[[Column, slice], Floats]) -> Floats:
        """Filled in place, since a large table leaves no room for a second copy."""
        matrix, places = np.empty((len(table), len(self.names))), self.places

        def fill(first: int) -> None:
            some = slice(first, first + _COLUMNS_AT_ONCE)
            blocks = list(map(inputs, self.columns[some], places[some]))
            matrix[:, places[first].start : places[some][-1].stop] = np.hstack(blocks)

        by_column(fill, range(0, len(places), _COLUMNS_AT_ONCE), len(table))
        return matrix


def check_columns(table: Table) -> None:
    """Raise whatever `Features` would raise for any of these rows."""

    def check(name: str) -> None:
        if table.holds_numbers(name):
            table.numbers(name)

    by_column(check, table.names, len(table))


def _fit_columns(table: Table, fewest: int, room: int, buckets: int) -> dict[str, Column | None]:
    categories: dict[str, Counter[str]] = {}

    def fit(name: str) -> Column | None:
        if table.holds_numbers(name):
            return fit_numbers(table, name, fewest)
        if flag := fit_flag(name, written := count_cells(table, name), fewest):
            return flag
        categories[name] = written
        return fit_category(name, written, fewest, max(room, buckets))

    fitted = dict(zip(table.names, by_column(fit, table.names, len(table)), strict=True))
    widths = np.array([len(column.input_names) for column in fitted.values() if column])
    most = max(room, buckets)
    while most > buckets and np.minimum(widths, most).sum() > room:
        most -= 1
    for name, written in categories.items():
        if (column := fitted[name]) and len(column.buckets) > most:
            fitted[name] = fit_category(name, written, fewest, most)
    return fitted


def _scalings(column: Column, table: Table, fewest: int) -> list[tuple[float, float]]:
    if not column.buckets:
        return [_scaling(values, fewest) for values in column.inputs(table, tamed=True).T]
    values = column.values(table)
    rows = np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=len(column.buckets))
    known, least = int(rows.sum()), min(fewest, len(values) / 10)
    spreads = np.sqrt(rows * (1 - rows / known) / len(values))
    return [
        (count / known, 1 / spread if min(count, known - count) >= least else 0.0)
        for count, spread in zip(rows.tolist(), spreads.tolist(), strict=True)
    ]


def _scaling(values: Floats, fewest: int) -> tuple[float, float]:
    """The mean and 1/spread, or 0 for a column that is constant but for a few rows."""
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 0.0
    mean = float(known.mean())
    # If few values are unusual, so many have the same median as all.
    unusual = np.count_nonzero(known != np.median(known[: 2 * fewest + 1]))
    # A 0/1 column with a single 1 singles out a row just as a rare category does.
    if unusual < min(fewest, len(values) / 10):
        return mean, 0.0
    spread = float(np.sqrt(np.sum((known - mean) ** 2) / len(values)))
    return mean, 1 / spread if spread else 0.0
