"""Splits a delimited text file into batches of text columns.

Arrow splits a regular file. One with ragged rows or doubtful quotation marks is read row by row,
which is slower and can name the row at fault.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedguild.data.cells import (
    HEADER_SEARCH_ROWS,
    check_header,
    content_of,
    find_header,
    is_text,
    offsets_of,
    tidied,
)
from fedguild.data.text_files import open_text
from fedguild.errors import InputError

Row = tuple[int, list[str]]  # the number that an editor shows, and the cells
Batch = list[pa.Array]

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
USUAL_MISSING = ("", "NA", "N/A", "n/a", "NULL", "null", "None", "#N/A", "?", "\\N")
_BATCH_ROWS = 8192
_LEAST_BLOCK, _BLOCK_A_COLUMN, _LARGEST_BLOCK = 1 << 20, 1 << 15, 1 << 23  # in characters
_PIECE = 1 << 16
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class IrregularError(Exception):
    """The file needs to be read row by row."""


@dataclass(frozen=True)
class DelimitedFile:
    """`start` is the number of lines above the header."""

    path: Path
    encoding: str
    separator: str
    start: int
    header: list[str]

    @staticmethod
    def of(path: Path, encoding: str, needs: Sequence[str]) -> "DelimitedFile":
        top = list(islice(_lines(path, encoding), HEADER_SEARCH_ROWS))
        separator, start = _find_layout(top, needs)
        rows = _split(path, islice(_lines(path, encoding), start, None), start, separator)
        number, header = next((row for row in rows if any(map(str.strip, row[1]))), (0, []))
        if not header:
            raise InputError(f"{path} is empty.")
        check_header(path, header, needs)
        return DelimitedFile(path, encoding, separator, number - 1, header)

    def titles(self) -> list[list[list[str]]]:
        """The lines above the header, as each separator splits them."""
        above = list(islice(_lines(self.path, self.encoding), self.start))
        return [[_split_loosely(line, mark) for line in above] for mark in SEPARATORS]

    def lines(self) -> Iterator[str]:
        """From the header on."""
        return islice(_lines(self.path, self.encoding), self.start, None)

    def has_even_tabs(self) -> bool:
        return len({line.count("\t") for line in self.lines() if line.strip()}) <= 1

    def regular_batches(self, numeric: Collection[int] = ()) -> Iterator[Batch]:
        """May raise IrregularError at any point.

        The columns at the places in `numeric`, which the caller may change between batches,
        come as floats where Arrow can read them so and no cell could be a code, such as 007.
        """
        if any("\n" in name for name in self.header):
            raise IrregularError
        size = min(max(_LEAST_BLOCK, _BLOCK_A_COLUMN * len(self.header)), _LARGEST_BLOCK)
        for pieces in self._blocks(size):
            plain = numeric and not any(map(self._may_hold_codes, pieces))
            block = b"".join(pieces)
            batch = self._parse(block, numeric) if plain else None
            if batch is None or batch[0].null_count or self._may_hold_no_data(batch[0]):
                batch = self._parse(block, ())
            if batch is None:
                raise IrregularError
            yield self._data_rows(batch) if self._may_hold_no_data(batch[0]) else batch

    def batches(self, _numeric: Collection[int] = ()) -> Iterator[Batch]:
        rows = self.rows()
        while chunk := [cells for _, cells in islice(rows, _BATCH_ROWS)]:
            yield [tidied(pa.array(cells, pa.string())) for cells in zip(*chunk, strict=True)]

    def rows(self) -> Iterator[Row]:
        """The rows that hold data, each as wide as the header."""
        names, width = [name.strip() for name in self.header], len(self.header)
        for number, cells in islice(self._split(), 1, None):
            # Files that were joined repeat the header.
            if not "".join(cells).strip() or list(map(str.strip, cells)) == names:
                continue
            if len(cells) != width and "".join([*cells[width:], *names[len(cells) :]]).strip():
                raise InputError(
                    f"{self.path}, row {number}: {len(cells)} cells, but the header has {width}. "
                    "Complete or remove the row, and quote any value that holds the separator."
                )
            yield number, cells[:width] + [""] * (width - len(cells))

    def _split(self) -> Iterator[Row]:
        if self.separator != "\t" or not self.has_even_tabs():
            return _split(self.path, self.lines(), self.start, self.separator)
        # Each line is one whole row, so a stray quotation mark is text, as in a chat log.
        cells = (list(map(_unquote, line.rstrip("\n").split("\t"))) for line in self.lines())
        return enumerate(cells, self.start + 1)

    def _blocks(self, size: int) -> Iterator[list[bytes]]:
        """The lines below the header as UTF-8, in pieces that are small enough to stay in cache.

        Arrow's own stream reads far ahead, which costs more memory and time.
        """
        with open_text(self.path, self.encoding) as file:
            for _ in range(self.start + 1):
                file.readline()
            pieces = iter(lambda: (file.read(_PIECE) + file.readline()).encode(), b"")
            while block := list(islice(pieces, size // _PIECE)):
                yield block

    def _parse(self, block: bytes, numeric: Collection[int]) -> Batch | None:
        kinds = {
            str(place): pa.float64() if place in numeric else pa.string()
            for place in range(len(self.header))
        }
        quote = False if self.separator == "\t" else '"'
        try:
            rows = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=list(kinds)
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=quote),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds, null_values=USUAL_MISSING, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        batch = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in rows.columns]
        return [_regular(cells) if is_text(cells.type) else cells for cells in batch]

    def _may_hold_codes(self, lines: bytes) -> bool:
        """Whether some cell starts with a zero and another digit."""
        content = np.frombuffer(b"\n" + lines, np.uint8)
        padded = (content[1:-1] == ord("0")) & (content[2:] - np.uint8(ord("0")) < 10)
        marks = f'\n "{self.separator}'.encode()
        return any((padded & (content[:-2] == mark)).any() for mark in marks)

    def _may_hold_no_data(self, first_cells: pa.Array) -> bool:
        """Whether some row could be empty or repeat the header. Its first cell would show it."""
        if not is_text(first_cells.type):
            return False
        name, content = self.header[0].strip().encode(), content_of(first_cells).tobytes()
        lengths = np.diff(offsets_of(first_cells))
        return not lengths.all() or (len(name) in lengths and name in content)

    def _data_rows(self, batch: Batch) -> Batch:
        names = [name.strip() for name in self.header]
        empty = reduce(pc.and_, [pc.equal(cells, "") for cells in batch])
        repeats = reduce(pc.and_, map(pc.equal, batch, names))
        return [cells.filter(pc.invert(pc.or_(empty, repeats))) for cells in batch]


def _find_layout(top: Sequence[str], needs: Sequence[str]) -> tuple[str, int]:
    """The separator, and the header's place among the first lines."""
    rows = {mark: [_split_loosely(line, mark) for line in top] for mark in SEPARATORS}
    headers = {mark: find_header(each, needs) for mark, each in rows.items()}
    if needs and not any(found for (found, _), _ in headers.values()):
        # The error lists the header. Decimal commas must not make a row of numbers pass for it.
        headers = {
            mark: find_header([[c for c in row if not c[:1].isdigit()] for row in each], needs)
            for mark, each in rows.items()
        }
    separator = max(SEPARATORS, key=lambda mark: headers[mark][0])
    return separator, headers[separator][1]


def _regular(cells: pa.Array) -> pa.Array:
    """Arrow lets a quotation mark stay open, and takes none after a space."""
    content = content_of(cells).tobytes()
    if content.isascii() and np.frombuffer(content, np.uint8).min(initial=255) > ord('"'):
        return cells
    if b"\n" in content or b"\r" in content or b"\0" in content:
        raise IrregularError
    cells = tidied(cells)
    if b'"' in content and pc.any(pc.starts_with(cells, '"')).as_py():
        raise IrregularError
    return cells


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for line in file:
            yield line.removeprefix("\ufeff").replace("\0", "")


def _split_loosely(line: str, separator: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _split(path: Path, lines: Iterator[str], start: int, separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: {error}. Check the quotation marks in this row."
        ) from error


def _unquote(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
