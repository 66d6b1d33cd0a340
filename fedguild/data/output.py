"""Writes CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from fedguild.files import write_bytes

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    """Write equally long columns, atomically. Text that would run as a formula gets a leading '."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    lines = [map(_inert, chain([name], cells)) for name, cells in columns.items()]
    writer.writerows(zip(*lines, strict=True))
    write_bytes(path, buffer.getvalue().encode())


def _inert(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
