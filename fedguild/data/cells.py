"""A file's columns as Arrow arrays, whatever its format."""

import datetime
import re
import unicodedata
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedguild.data.data_set import UNNAMED
from fedguild.data.spelling import fold
from fedguild.data.texts import Texts
from fedguild.errors import InputError
from fedguild.files import nearest
from fedguild.wire import Array

if TYPE_CHECKING:
    from fedguild.data.delimited_rows import DelimitedFile

HEADER_SEARCH_ROWS = 50
_THREE_DECIMALS = re.compile(r"\.\d{3}$")
_TICKS_A_DAY = {"s": 864e2, "ms": 864e5, "us": 864e8, "ns": 864e11}


@dataclass(frozen=True, eq=False)
class StoredColumn:
    """`values` are text without nulls, or of any other type.

    Numbers from a text file do not keep their spelling, so `reread` fetches that when asked.
    """

    values: pa.ChunkedArray
    reread: Callable[[], pa.ChunkedArray] | None = None
    decimal_mark: str | None = None

    @staticmethod
    def of(cells: Iterable[str]) -> "StoredColumn":
        return StoredColumn(pa.chunked_array([list(cells)], pa.string()))

    def __getitem__(self, row: int) -> str:
        return self.packed[row]

    def take(self, rows: Array) -> "StoredColumn":
        """The values alone, without their spelling."""
        return StoredColumn(self.values.take(rows))

    def tolist(self) -> list[str]:
        return self.packed.tolist()

    @property
    def has_numbers(self) -> bool:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null
        return any(is_kind(self.values.type) for is_kind in kinds)

    @property
    def has_dates(self) -> bool:
        return bool(pa.types.is_timestamp(self.values.type) or pa.types.is_date(self.values.type))

    def floats(self) -> NDArray[np.float64]:
        """Of a column that has numbers or dates. A date counts as its days since 1970."""
        values, divisor = self.values, 1.0
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("ms"))
        if self.has_dates:
            values, divisor = values.cast(pa.int64()), _TICKS_A_DAY[values.type.unit]
        floats: NDArray[np.float64] = values.cast(pa.float64(), safe=False).to_numpy()
        return floats / divisor if self.has_dates else floats

    @cached_property
    def text(self) -> pa.ChunkedArray:
        """The cells as a CSV file would hold them."""
        if self.reread:
            return self.reread()
        if is_text(self.values.type):
            return self.values
        if pa.types.is_integer(self.values.type):
            return self.values.cast(pa.string()).fill_null("")
        try:
            return StoredColumn.of(map(spell, self.values.to_pylist())).values
        except OverflowError:  # Python has no year past 9999
            return self.values.cast(pa.string()).fill_null("")

    @cached_property
    def packed(self) -> Texts:
        return _packed(self.text)

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The different cells in the order of their first rows, and which of them each row has."""
        encoded = self.text.dictionary_encode().combine_chunks()
        return _packed(pa.chunked_array([encoded.dictionary])).tolist(), encoded.indices.to_numpy()


@dataclass(frozen=True, eq=False)
class Cells:
    """A file's columns by name. `form` says in words how it was read.

    `number_rows` gives the row on which each entry stands in an editor. Only errors need it.
    `titles` are the rows above the header, on each sheet or with each separator that was tried.
    """

    path: Path
    columns: dict[str, StoredColumn]
    number_rows: Callable[[], Sequence[int]]
    separator: str = ""
    form: str = "text"
    code_page: str | None = None  # the guessed encoding, unless that is Unicode
    usual_mark: str | None = None  # the decimal mark of the training file, if these rows are new
    encoding: str = ""  # of a text file
    delimited: "DelimitedFile | None" = None
    titles: Sequence[list[list[str]]] = ()

    def __len__(self) -> int:
        return max((len(column.values) for column in self.columns.values()), default=0)

    @cached_property
    def row_numbers(self) -> NDArray[np.int64]:
        return np.array(self.number_rows(), np.int64)


def no_such_column(path: Path, name: str, names: Sequence[str]) -> InputError:
    """The error for a column that a file lacks, with the nearest name."""
    hint = nearest(name, filter(None, names))[:400]
    if len(names) > 1 and not names[0].strip():
        hint += '. Its first column has no name: if that holds the ids, set id = ""'
    return InputError(f"{path} has no column {name!r}; {hint}")


def has_name(header: Sequence[str], name: str) -> bool:
    unnamed_first = len(header) > 1 and not header[0].strip() and any(header)
    return fold(name) in map(fold, header) or (name == UNNAMED and unnamed_first)


def check_header(path: Path, header: Sequence[str], needs: Sequence[str]) -> None:
    for name in needs:
        if not has_name(header, name):
            raise no_such_column(path, name, header)


def find_header(rows: list[list[str]], needs: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The merit and place of the header: the first widest row with most of the needed names."""
    merits = [
        (sum(has_name(row, name) for name in needs), sum(map(bool, row[1:])) + any(row))
        for row in rows or [[]]
    ]
    return max(merits), merits.index(max(merits))


def name_columns(
    path: Path, named: Iterable[tuple[str, StoredColumn]], needs: Sequence[str]
) -> dict[str, StoredColumn]:
    columns = []
    for position, (heading, column) in enumerate(named):
        name = unicodedata.normalize("NFC", heading).strip()
        if position == 0 and name in ("", UNNAMED):  # the row index that pandas and R write
            columns += [(UNNAMED, column)] * (UNNAMED in needs)
        elif name:
            columns.append((name, column))
        elif column.packed.lengths.any():
            raise InputError(f"{path}: column {position + 1} has values but no name.")
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise InputError(f"{path}: {count} columns are named {name!r}. Rename them.")
    return dict(columns)


def spell(value: object) -> str:
    """A typed cell as the text that a CSV file would hold."""
    if isinstance(value, float) and value.is_integer():
        # Past 15 digits a spreadsheet has rounded the number; the exponent keeps that visible.
        return str(int(value)) if abs(value) < 1e15 else f"{value:.17e}"
    if isinstance(value, float | Decimal) and _THREE_DECIMALS.search(str(value)):
        return f"{value}0"  # 1.234 could be taken for 1,234
    if isinstance(value, datetime.datetime) and value.timetz() == datetime.time():
        return str(value.date())
    if isinstance(value, bytes):
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()
    return "" if value is None else _tidy(str(value))


def tidied(cells: pa.Array) -> pa.Array:
    """Text without outer spaces or NULs, and with its accents composed."""
    content = content_of(cells)
    if content.min(initial=33) <= ord(" ") or content.max(initial=0) > ord("~"):
        cells = pc.utf8_trim_whitespace(cells)
        text = content_of(cells).tobytes().decode()
        if "\0" in text or not unicodedata.is_normalized("NFC", text):
            return pa.array(map(_tidy, cells.to_pylist()), cells.type)
    return cells


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def offsets_of(cells: pa.Array) -> Array:
    """Where each cell of a text array starts in `content_of`, and where the last one ends."""
    offsets = _raw_offsets(cells)
    return np.asarray(offsets - offsets[0]) if offsets[0] else offsets


def content_of(cells: pa.Array) -> Array:
    """The bytes of a text array's cells, one after another."""
    offsets = _raw_offsets(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _raw_offsets(cells: pa.Array) -> Array:
    if not len(cells):
        return np.zeros(1, np.int32)
    kind = np.int64 if pa.types.is_large_string(cells.type) else np.int32
    return np.frombuffer(cells.buffers()[1], kind, cells.offset + len(cells) + 1)[cells.offset :]


def _packed(text: pa.ChunkedArray) -> Texts:
    lengths = [np.diff(offsets_of(chunk)) for chunk in text.chunks]
    offsets = np.concatenate([[0], *lengths]).cumsum()
    return Texts.between([content_of(chunk) for chunk in text.chunks], offsets)


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\0", "").strip()
