"""Writes CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from fedguild.data.texts import Texts
from fedguild.files import write_bytes

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    """Write equally long columns, atomically. Text that would run as a formula gets a leading '."""
    lines = _quoted([map(_inert, columns)])
    match [cells for _, cells in columns.items()]:  # a DataFrame has no such `values`
        case [Texts() as cells] if (body := _plain_lines(cells)) is not None:
            lines.append(body)
        case every:
            lines += _lines(every)
    write_bytes(path, b"".join(lines))


def _quoted(rows: Iterable[Iterable[object]]) -> list[bytes]:
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows(rows)
    return [line.encode() for line in lines]


def _lines(columns: list[Any]) -> Iterable[bytes]:
    """The closing columns of floats are spelt as JSON, which takes a tenth of `repr`'s time."""
    count = len(columns) - len([*takewhile(_are_finite_floats, columns[:0:-1])])
    lines = _quoted(zip(*map(_inert_cells, columns[:count]), strict=True))
    if count == len(columns):
        return lines
    numbers = (msgspec.json.encode(row.tolist()) for row in np.column_stack(columns[count:]))
    return (b"%b,%b\r\n" % (line[:-2], row[1:-1]) for line, row in zip(lines, numbers, strict=True))


def _are_finite_floats(cells: Any) -> bool:
    return str(getattr(cells, "dtype", None)) == "float64" and bool(np.isfinite(cells).all())


def _plain_lines(cells: Texts) -> bytes | None:
    """A line for each cell, unless some cell could need quotation marks or a leading '."""
    body, initials = cells.joined(b"\r\n"), cells.data[cells.starts].tobytes()
    breaks = sum(np.count_nonzero(np.frombuffer(body, np.uint8) == mark) for mark in b'\r\n,"')
    return body if initials.isalnum() and cells.lengths.all() and breaks == 2 * len(cells) else None


def _inert_cells(cells: Iterable[object]) -> Iterable[object]:
    """Python's own values are quicker to write than an array's, and numbers need no check."""
    column: Any = cells
    kind = str(getattr(column, "dtype", None))
    if kind in ("float64", "int64"):
        return list(column.tolist())
    return map(_inert, column.tolist() if kind in ("object", "str") else cells)


def _inert(cell: object) -> object:
    """`'=1` gets a further ' too, so that it stays apart from what `=1` becomes."""
    if not isinstance(cell, str) or cell[:1].isalnum():
        return cell
    bare = cell.lstrip("'")
    return "'" + cell if _FORMULA.match(bare) and not _SIGNED_NUMBER.fullmatch(bare) else cell
