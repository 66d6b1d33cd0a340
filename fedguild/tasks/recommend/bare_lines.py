"""Files as the public sets of ratings come: fields in a fixed order, and mostly with no header."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from fedguild.data.cells import HEADER_SEARCH_ROWS
from fedguild.data.delimited_rows import DelimitedFile
from fedguild.data.rows_alone import NO_GUESS
from fedguild.data.spelling import fold
from fedguild.data.tables_formats import is_text_file
from fedguild.data.tables_numbers import DECIMAL_MARKS, parse_amount
from fedguild.data.text_files import check_size, guess_encoding, open_text
from fedguild.errors import InputError

DOUBLE_COLON = "::"
# Of two that fit, the later is likelier to stand inside a field.
_SEPARATORS = "\t;|, "


def first_lines(path: Path, encoding: str | None) -> list[str]:
    """Of those that are not blank. A file that is not text has none."""
    if not (path.is_file() and is_text_file(path)):
        return []
    return [line for _, line in islice(_lines(path, encoding), HEADER_SEARCH_ROWS)]


def has_double_colons(top: list[str]) -> bool:
    return bool(top) and all(DOUBLE_COLON in line for line in top[:2])


def bare_separator(path: Path, encoding: str | None, names: Sequence[str]) -> str | None:
    """What parts the fields, or None for a table whose header the usual reader is to find."""
    top = first_lines(path, encoding)
    if has_double_colons(top):
        return DOUBLE_COLON
    if any(
        fold(name) in re.split(r'\s*["\t;|,]+\s*', fold(line)) for line in top for name in names
    ):
        return None
    separator = next((mark for mark in _SEPARATORS if _start_with_data(top, mark)), None)
    if separator is None and any(_start_with_data(_widest(top, m), m) for m in _SEPARATORS[:-1]):
        raise InputError(
            f"{path} has no header row, and {top[0][:60]!r} is no rating. Remove what stands above "
            f"the ratings, or name their columns in a row such as {','.join(names)},rating"
        )
    return separator


def _widest(lines: list[str], separator: str) -> list[str]:
    """Without titles, which have fewer fields."""
    widths = [sum(map(bool, _fields(line, separator))) for line in lines]
    return [line for line, width in zip(lines, widths, strict=True) if width == max(widths)]


def bare_rows(path: Path, encoding: str | None, separator: str) -> dict[int, list[str]]:
    """The fields of each line that has any, by the line's number."""
    rows = {number: _fields(line, separator) for number, line in _lines(path, encoding)}
    return {number: row for number, row in rows.items() if any(row)}


def check_only_separator(path: Path, encoding: str, separator: str) -> None:
    """The first two lines choose it. For privacy, other first lines must not fit an earlier one."""
    order = [DOUBLE_COLON, *_SEPARATORS]
    for rival in order[: order.index(separator)]:
        users_without, is_seen = set(), False
        for _, line in _lines(path, encoding):
            is_seen |= rival in line
            if rival not in line:
                users_without.add(_fields(line, separator)[0])
            if len(users_without) > 1:
                break
        if is_seen and len(users_without) <= 1:
            raise InputError(
                f"{path} could have {separator!r} or {rival!r} between its fields, and {NO_GUESS}. "
                "Name the columns in a first row."
            )


def check_nothing_above(source: DelimitedFile) -> None:
    """For privacy: a row that looks like a header must not turn those above it into a title."""
    for number, line in _lines(source.path, source.encoding):
        if number > source.start:
            return
        if any(_start_with_data([line], mark) for mark in _SEPARATORS[:-1]):
            raise InputError(
                f"{source.path}: row {number} looks like a rating above the header in row "
                f"{source.start + 1}, and {NO_GUESS}. Make the header the first row."
            )


def _start_with_data(lines: list[str], separator: str) -> bool:
    """A header or a title has no rating in its third field, nor digits in its first two."""
    rows = [_fields(line, separator) for line in lines[:2]]
    if not rows or len(rows[0]) < 2 or len(rows[0]) != len(rows[-1]):
        return False
    rated = any(parse_amount(cell, m) is not None for cell in rows[0][2:3] for m in DECIMAL_MARKS)
    return all(rows[0][:2]) and (rated or all(re.search(r"\d", cell) for cell in rows[0][:2]))


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    check_size(path)
    with open_text(path, encoding or guess_encoding(path)) as file:
        for number, written in enumerate(file, 1):
            if (line := written.strip("\ufeff\n")).strip(_SEPARATORS):
                yield number, line


def _fields(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if '"' not in line or separator == DOUBLE_COLON:
        return [field.strip() for field in line.split(separator)]
    try:
        quoted = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"the line {line[:60]!r} cannot be split: {error}") from error
    return [field.strip() for field in quoted]
