"""Refuses a file in which one row changes how others are read, which privacy does not allow for.

The reader settles a file's encoding, header, quotation marks and decimal mark on many rows. Each
check holds the result to a rule that looks at one row only, so two files that pass read the rows
that they have in common alike.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedguild.data.cells import has_name
from fedguild.data.delimited_rows import DelimitedFile
from fedguild.data.tables import Table
from fedguild.data.tables_numbers import DECIMAL_MARKS, parse_amount
from fedguild.data.text_files import check_guess_line_by_line
from fedguild.errors import InputError

NO_GUESS = "a private job takes no guess that one row could change"
_SPACED_QUOTE = re.compile(r'(^|\t) +"')


def check_rows_alone(table: Table, needs: Sequence[str | None]) -> None:
    """For a table that was read with these `needs`. A Parquet file's schema settles everything."""
    cells = table.cells
    if cells.encoding and not table.data_set.encoding:
        check_guess_line_by_line(cells.path, cells.encoding)
    for above in cells.titles:
        _check_first_header(cells.path, above, [name for name in needs if name is not None])
    if cells.delimited and cells.separator == "\t" and not cells.delimited.has_even_tabs():
        _check_quotes(cells.delimited)


def check_numbers_alone(table: Table, name: str) -> None:
    """A cell such as 4,500 must have the value that `decimal`, or else its own mark, gives it."""
    keys, (cells, codes) = table.data_set, table.distinct(name)
    found = table.parsed(name)
    if found.kind == "dates":
        raise InputError(f"{table.path}: the column {table.find(name)!r} holds dates, not numbers.")
    for code, row in zip(*np.unique(codes, return_index=True), strict=True):
        cell, value = cells[code], found.values[table.rows[row]]
        if not any(mark in cell for mark in DECIMAL_MARKS) or np.isnan(value):
            continue
        by_mark = {mark: parse_amount(cell, mark) for mark in DECIMAL_MARKS}
        own = keys.decimal or ("," if "," in cell and table.cells.separator != "," else ".")
        if None in by_mark.values() or by_mark[own] == value:
            continue
        other = "," if own == "." else "."
        advice = f"Write all of the column with {own!r}, or set" if keys.decimal else "Set"
        raise table.error(
            int(row),
            name,
            f"other rows make {cell[:60]!r} {value:.12g}, but {NO_GUESS}. "
            f'{advice} decimal = "{other}".',
        )


def _check_first_header(path: Path, above: list[list[str]], needs: Sequence[str]) -> None:
    """The reader takes the widest row that has the names, which could be a row of data."""
    for number, row in enumerate(above, 1):
        if all(has_name(row, name) for name in needs):
            raise InputError(
                f"{path}: rows {number} and {len(above) + 1} could each be the header, and "
                f"{NO_GUESS}. Remove the one that is not."
            )


def _check_quotes(source: DelimitedFile) -> None:
    """One line with other tabs than the rest makes the reader take stray marks as quoting."""
    lines = list(source.lines())
    fewest_tabs = max(place for place, name in enumerate(source.header) if name.strip())
    reader, first = csv.reader(lines, delimiter="\t", skipinitialspace=True), 0
    for _ in reader:
        own = lines[first : reader.line_num]
        joins_rows = sum(line.count("\t") >= fewest_tabs for line in own) > 1
        loses_marks = own[0].count("\t") == lines[0].count("\t") and _SPACED_QUOTE.search(own[0])
        if joins_rows or loses_marks:
            raise InputError(
                f"{source.path}, row {source.start + first + 1}: a quotation mark could be text or "
                f"could open a cell, and {NO_GUESS}. Give every line as many tabs as the header, "
                "or save the file as 'CSV UTF-8'."
            )
        first = reader.line_num
