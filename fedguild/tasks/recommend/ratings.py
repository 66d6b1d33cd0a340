"""Reads ratings or events: a table of `user`, `item` and `rating`, or lines of those three."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedguild.data.data_set import NO_KEYS, DataSet
from fedguild.data.holdout import LOCAL_KEY, keyed_hashes
from fedguild.data.roles import samples
from fedguild.data.rows_alone import check_numbers_alone, check_rows_alone
from fedguild.data.spelling import fold
from fedguild.data.tables import Floats, Table, positions, read_table
from fedguild.data.text_files import guess_encoding
from fedguild.errors import InputError
from fedguild.tasks.recommend.bare_lines import (
    bare_rows,
    bare_separator,
    check_nothing_above,
    check_only_separator,
)

# Seconds since 1970 have been more than this since 1973.
_LEAST_TIME = 1e8

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class RatingColumns:
    """How a member's files are read, in training and in prediction."""

    user: str = "user"
    item: str = "item"
    rating: str = "rating"
    data_set: DataSet = NO_KEYS


@dataclass(frozen=True, eq=False)
class Ratings:
    """One value for each pair, sorted by user and item, whatever the order of the file.

    `user` and `item` index the sorted names. A user may have no ratings.
    """

    users: tuple[str, ...]
    items: tuple[str, ...]
    user: Indices
    item: Indices
    value: Floats

    def __len__(self) -> int:
        return len(self.value)

    def take(self, chosen: NDArray[np.bool_]) -> "Ratings":
        return replace(
            self, user=self.user[chosen], item=self.item[chosen], value=self.value[chosen]
        )

    def raters(self, items: Sequence[str]) -> Indices:
        """How many users rated each of these items."""
        counts = np.bincount(self.item, minlength=len(self.items) + 1)
        return counts[positions(items, self.items)]

    def held_out(self, share: float, key: bytes = LOCAL_KEY) -> NDArray[np.bool_]:
        """Picks by the two names and the key alone, so no other rating has a say."""
        users, items = (
            keyed_hashes(names, key + side) | np.uint64(1)
            for names, side in ((self.users, b"user"), (self.items, b"item"))
        )
        mixed = users[self.user] * items[self.item]
        return np.asarray(mixed / 2.0**64 < share)


def ratings_in(table: Table, columns: RatingColumns, *, implicit: bool) -> Ratings:
    """Repeated ratings count as their mean. A row with a user alone lists a user with no ratings.

    Implicit feedback needs no rating column; where there is one, 0 or less means no event.
    """
    rows = _rated_rows(table, columns, implicit=implicit)
    values = np.ones(len(rows)) if implicit else rows.numbers(columns.rating)
    return _of_rows(table, rows, columns, values)


def samples_in(table: Table, columns: RatingColumns, *, implicit: bool) -> Floats | None:
    """With a `split` column: for each pair of `ratings_in`, the mean `Sample` of its rows."""
    if table.data_set.split is None:
        return None
    rows = _rated_rows(table, columns, implicit=implicit)
    return _of_rows(table, rows, columns, np.asarray(samples(rows), np.float64)).value


def users_in(table: Table, columns: RatingColumns) -> list[str]:
    return table.normalised(columns.user).tolist()


def read_pairs(path: Path, columns: RatingColumns, *, rated: bool = False) -> Table:
    keys, names = columns.data_set, (columns.user, columns.item)
    if (separator := bare_separator(path, keys.encoding, names)) is None:
        return read_table(path, [*names, columns.rating if rated else None], keys)
    table = _read_bare(path, columns, separator)
    table.find(columns.rating if rated else columns.item)
    if rated and (table.parsed(columns.rating).values > _LEAST_TIME).all():
        raise InputError(
            f"{path} has no header row, and its third field holds times, not ratings. "
            f"Name the columns in a first row, such as {','.join(names)},time,{columns.rating}"
        )
    return table


def check_pairs_alone(table: Table, columns: RatingColumns, *, rated: bool) -> None:
    """For privacy: raise if one user's rows could have changed how `read_pairs` read the others."""
    check_rows_alone(table, [columns.user, columns.item, columns.rating if rated else None])
    if table.cells.delimited:
        check_nothing_above(table.cells.delimited)
    elif table.cells.separator:
        check_only_separator(table.path, table.cells.encoding, table.cells.separator)
    if rated:
        check_numbers_alone(table, columns.rating)


def pool(parts: Sequence[Ratings]) -> Ratings:
    """Several members' ratings as if they were one file."""
    return _merge(
        [user for part in parts for user in part.users],
        [part.users[index] for part in parts for index in part.user.tolist()],
        [part.items[index] for part in parts for index in part.item.tolist()],
        np.concatenate([part.value for part in parts]),
    )


def _merge(listed: list[str], users: list[str], items: list[str], values: Floats) -> Ratings:
    user_names, item_names = tuple(sorted(set(listed))), tuple(sorted(set(items)))
    codes = positions(users, user_names) * len(item_names) + positions(items, item_names)
    pairs, pair_of = np.unique(codes, return_inverse=True)
    means = np.bincount(pair_of, values) / np.bincount(pair_of)
    user, item = np.divmod(pairs, len(item_names))
    return Ratings(user_names, item_names, user, item, means)


def _rated_rows(table: Table, columns: RatingColumns, *, implicit: bool) -> Table:
    """A rating that the data set lists as `missing` is none."""
    filled = table.written(columns.item).lengths > 0
    rows = table.take(filled)
    if not implicit or table.has(columns.rating):
        written = table.written(columns.rating).lengths > 0
        listed = written & np.array([not cell for cell in table.text(columns.rating)])
        rows = table.take((filled | written) & ~listed)
        values = rows.numbers(columns.rating, allow_missing=False)
        rows = rows.take(values > 0) if implicit else rows
    if not len(rows):
        raise InputError(f"{table.path} holds no {'events' if implicit else 'ratings'}.")
    return rows


def _of_rows(table: Table, rows: Table, columns: RatingColumns, values: Floats) -> Ratings:
    users, items = users_in(rows, columns), rows.keys(columns.item)
    return _merge(users_in(table, columns), users, items, values)


def _read_bare(path: Path, columns: RatingColumns, separator: str) -> Table:
    """MovieLens' layout: user, item, rating, and further fields that are ignored."""
    encoding = columns.data_set.encoding or guess_encoding(path)
    lines = bare_rows(path, encoding, separator)
    numbers = list(lines)
    first = [fold(field) for field in lines[numbers[0]]]
    names = [columns.user, columns.item, columns.rating][: len(first)]
    fields = list(range(len(names)))
    form = "text with no header row, so its fields are taken as " + ", ".join(names)
    if fold(columns.user) in first and fold(columns.item) in first:
        names, form = [name for name in names if fold(name) in first], f"text with {separator}"
        fields, numbers = [first.index(fold(name)) for name in names], numbers[1:]
    rows = [lines[number] for number in numbers]
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != len(first):
            raise InputError(
                f"{path}, row {number}: {len(row)} fields, but the first row has {len(first)}."
            )
    cells = {name: [row[field] for row in rows] for name, field in zip(names, fields, strict=True)}
    table = Table.from_cells(path, cells, numbers, columns.data_set)
    as_read = replace(table.cells, separator=separator, form=form, encoding=encoding)
    return replace(table, cells=as_read)
