"""The one reader for members' files. A column is read as text, numbers or ids when asked."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fedguild.data.cells import Cells, StoredColumn, no_such_column
from fedguild.data.column_kinds import holds_numbers
from fedguild.data.column_values import ColumnValues, DoubtfulCellError, read_values, typed_values
from fedguild.data.data_set import NO_KEYS, DataSet
from fedguild.data.id_rules import normalise_id
from fedguild.data.spelling import fold
from fedguild.data.tables_dates import DateOrder
from fedguild.data.tables_formats import read_cells
from fedguild.data.texts import Texts
from fedguild.errors import InputError
from fedguild.wire import Array

Floats = NDArray[np.float64]

LARGEST_NUMBER = 1e100  # so that sums of squares stay finite
_TRIED_FIRST = 256  # rows, which settle most columns of amounts
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+\d+")
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "合计", "总计"})
_NOT_A_NUMBER = (
    "is not a number or a date. Correct it, or list it under `missing`, "
    "or list the column under `categories` or `ignore`"
)


@dataclass(frozen=True)
class Habits:
    """How a member's training file was written, which a few new rows may not show."""

    code_page: str | None = None
    dates: DateOrder | None = None
    decimal: str | None = None


NO_HABITS = Habits()


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows and columns of a file. Errors name the file, row and column.

    Whether a column holds numbers, and how they are written, is decided on the whole file.
    """

    cells: Cells
    names: tuple[str, ...]
    rows: NDArray[np.intp]
    data_set: DataSet = NO_KEYS
    _parsed: dict[str, ColumnValues] = field(default_factory=dict, repr=False)
    _numeric: dict[str, bool] = field(default_factory=dict, repr=False)

    @staticmethod
    def from_cells(
        path: Path,
        columns: Mapping[str, Iterable[str]],
        row_numbers: Sequence[int],
        data_set: DataSet = NO_KEYS,
    ) -> "Table":
        """From cells that the caller has split, as in a format of one task's own."""
        stored = {name: StoredColumn.of(cells) for name, cells in columns.items()}
        cells = Cells(path, stored, lambda: row_numbers)
        return Table(cells, tuple(columns), np.arange(len(row_numbers)), data_set)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def path(self) -> Path:
        return self.cells.path

    def has(self, name: str) -> bool:
        return any(fold(name) == fold(own) for own in self.names)

    def find(self, name: str) -> str:
        """The column's name as the file spells it."""
        matches = [name] if name in self.names else [n for n in self.names if fold(n) == fold(name)]
        if not matches:
            raise no_such_column(self.path, name, self.names)
        if len(matches) > 1:
            raise InputError(f"{self.path}: {name!r} could be any of the columns {matches}.")
        return matches[0]

    def take(self, rows: ArrayLike) -> "Table":
        """The rows at these positions, or where this mask is true."""
        chosen = np.asarray(rows)
        return replace(self, rows=self.rows[chosen if chosen.size else slice(0)])

    def without(self, *names: str | None) -> "Table":
        dropped = {self.find(name) for name in names if name is not None}
        return replace(self, names=tuple(name for name in self.names if name not in dropped))

    def error(self, row: int, name: str, problem: str) -> InputError:
        """An error about the cell at position `row` of this table."""
        number = self.cells.row_numbers[self.rows[row]]
        return InputError(f"{self.path}, row {number}, column {self.find(name)!r}: {problem}")

    def text(self, name: str) -> list[str]:
        """A value that the data set lists as `missing` is empty."""
        return self.data_set.blanked(name, self.written(name).tolist())

    def written(self, name: str) -> Texts:
        return self._column(name).packed.take(self.rows)

    def distinct(self, name: str) -> tuple[list[str], Array]:
        """`text` as the file's different cells, and which of them each of these rows has."""
        cells, codes = self._column(name).distinct
        return self.data_set.blanked(name, cells), codes[self.rows]

    def keys(self, name: str) -> list[str]:
        """A column that names something in every row, such as a user. Values may repeat."""
        return self._packed_keys(name).tolist()

    def ids(self, name: str) -> list[str]:
        """A column that tells the rows apart, in the form in which its cells are compared."""
        return self.packed_ids(name).tolist()

    def packed_ids(self, name: str) -> Texts:
        ids = self.normalised(name)
        if len(ids) and fold(ids[-1]).rstrip(":") in _TOTALS:
            raise self.error(len(ids) - 1, name, f"{ids[-1]!r} is a totals row. Remove it.")
        if ids.has_repeats():
            first: dict[str, int] = {}
            row = next(row for row, key in enumerate(ids) if first.setdefault(key, row) != row)
            earlier = self.cells.row_numbers[self.rows[first[ids[row]]]]
            raise self.error(
                row,
                name,
                f"the id {ids[row]!r} repeats that of row {earlier}. To keep one row for each id, "
                'set repeated_ids = "first" or "last".',
            )
        return ids

    def without_repeats(self, name: str) -> "Table":
        """One row for each id, if the data set's `repeated_ids` says which."""
        if self.data_set.repeated_ids == "refuse":
            return self
        rows = list(enumerate(self.normalised(name)))
        order = rows if self.data_set.repeated_ids == "last" else rows[::-1]
        return self.take(sorted({key: row for row, key in order}.values()))

    def numbers(self, name: str, *, allow_missing: bool = True) -> Floats:
        """A column as finite numbers, with NaN for missing cells."""
        column, words = self._column(name), None
        if column.has_numbers and len(self) < len(column.values) // 2:
            # So that a table costs no more in runs of rows than all at once.
            missing = self.data_set.missing_in(self.find(name))
            values = np.array(typed_values(column.take(self.rows), missing))
        else:
            found = self.parsed(name)
            values = found.values[self.rows]
            words = found.is_word[self.rows] if found.is_word.any() else None
        problems = {
            _NOT_A_NUMBER: words,
            "is too large a number": np.abs(values) > LARGEST_NUMBER,
            "is a missing value, and every row needs one": (
                None if allow_missing else np.isnan(values)
            ),
        }
        for problem, rows in problems.items():
            if rows is not None and rows.any():
                row = int(rows.argmax())
                raise self.error(row, name, f"{self.written(name)[row][:60]!r} {problem}.")
        return values

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, even if `numbers` would refuse some cell."""
        name, keys = self.find(name), self.data_set
        if fold(name) in map(fold, (*keys.categories, *keys.numbers)):
            return fold(name) in map(fold, keys.numbers)
        if name not in self._numeric:
            column = self._column(name)
            self._numeric[name] = holds_numbers(column, name, lambda: self.parsed(name))
        return self._numeric[name]

    def parsed(self, name: str) -> ColumnValues:
        """The whole file's column, as far as its cells are numbers or dates."""
        name = self.find(name)
        if name in self._parsed:
            return self._parsed[name]
        try:
            found = read_values(self.cells, name, self.data_set)
        except DoubtfulCellError as doubt:
            whole = replace(self, rows=np.arange(len(self.cells)))
            raise whole.error(whole.text(name).index(doubt.cell), name, str(doubt)) from None
        if not self._column(name).has_numbers:  # those would only be held twice
            self._parsed[name] = found
        return found

    @property
    def habits(self) -> Habits:
        """As far as the columns have been read."""
        orders = {found.order for found in self._parsed.values()} - {None}
        marks = {found.mark for found in self._parsed.values()}
        marks = (marks | {column.decimal_mark for column in self.cells.columns.values()}) - {None}
        return Habits(
            self.cells.code_page,
            orders.pop() if len(orders) == 1 else None,
            marks.pop() if len(marks) == 1 else None,
        )

    def normalised(self, name: str) -> Texts:
        keys = self._packed_keys(name)
        if not self.data_set.normalise_ids:
            return keys
        ids: list[str] = []
        for row, key in enumerate(keys):
            try:
                ids.append(normalise_id(key, self.data_set))
            except ValueError as problem:
                raise self.error(row, name, f"the id {key[:60]!r} {problem}.") from None
        return Texts.of(ids)

    def _packed_keys(self, name: str) -> Texts:
        keys = self.written(name)
        if not keys.lengths.all():
            row = int(keys.lengths.argmin())
            raise self.error(row, name, "the cell is empty. Fill in or remove the row.")
        for row, key in enumerate(keys if (keys.data == ord("+")).any() else ()):
            if "+" in key and _ROUNDED_ID.fullmatch(key):
                raise self.error(
                    row, name, f"a spreadsheet has rounded this id to {key}. Export it as text."
                )
        return keys

    def _column(self, name: str) -> StoredColumn:
        return self.cells.columns[self.find(name)]


def read_table(
    path: Path | str,
    needs: Sequence[str | None] = (),
    data_set: DataSet = NO_KEYS,
    habits: Habits = NO_HABITS,
) -> Table:
    """Read a CSV, TSV, Parquet or Excel file that has at least one row and the columns `needs`.

    The needed names also find the header below a title. None among them is ignored.
    """
    wanted = [name for name in needs if name is not None]
    table = whole_table(
        read_cells(Path(path), wanted, data_set, habits.code_page), data_set, habits
    )
    for name, uses in Counter(map(table.find, wanted)).items():
        if uses > 1:
            raise InputError(f"{path}: the column {name!r} is given two roles; each needs its own.")
    if not len(table):
        raise InputError(f"{path} has a header but no rows.")
    return table


def whole_table(cells: Cells, data_set: DataSet, habits: Habits) -> Table:
    columns = {name: _narrowed(column) for name, column in cells.columns.items()}
    cells = replace(cells, columns=columns, usual_mark=habits.decimal)
    data_set = replace(data_set, dates=data_set.dates or habits.dates)
    return Table(cells, tuple(cells.columns), np.arange(len(cells)), data_set)


def _narrowed(column: StoredColumn) -> StoredColumn:
    """Flags and counts take a quarter of the room. Arrow refuses a cast that changes a value."""
    if column.values.type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            column.values[:_TRIED_FIRST].cast(pa.int16())
            return replace(column, values=column.values.cast(pa.int16()))
    return column


def positions(names: Sequence[str], among: Sequence[str]) -> NDArray[np.intp]:
    """The place of each name, or `len(among)` for one that is not there."""
    place = {name: index for index, name in enumerate(among)}
    return np.array([place.get(name, len(among)) for name in names], dtype=np.intp)
