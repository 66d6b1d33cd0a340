"""Writes CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fedguild.data.texts import Texts
from fedguild.files import write_bytes

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    """Write equally long columns, atomically. Text that would run as a formula gets a leading '."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    match list(columns.items()):
        case [(name, Texts() as cells)] if (body := _plain_lines(cells)) is not None:
            writer.writerow([_inert(name)])
        case _:
            lines = [chain([_inert(name)], _inert_cells(cells)) for name, cells in columns.items()]
            writer.writerows(zip(*lines, strict=True))
            body = b""
    write_bytes(path, buffer.getvalue().encode() + body)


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
