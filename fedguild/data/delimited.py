"""Reads a CSV or TSV file. Plain numbers become floats batch by batch, so no text of them stays."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedguild.data.cells import Cells, StoredColumn, content_of, is_text, name_columns, offsets_of
from fedguild.data.data_set import UNNAMED, DataSet
from fedguild.data.delimited_rows import (
    SEPARATORS,
    USUAL_MISSING,
    Batch,
    DelimitedFile,
    IrregularError,
)
from fedguild.data.spelling import fold
from fedguild.data.tables_numbers import mark_shown
from fedguild.data.text_files import guess_encoding
from fedguild.errors import InputError

Batches = Callable[[Collection[int]], Iterator[Batch]]

_SAMPLE_CELLS = 200


def read_delimited(
    path: Path, needs: Sequence[str], data_set: DataSet, code_page: str | None
) -> Cells:
    source = DelimitedFile.of(path, data_set.encoding or guess_encoding(path, code_page), needs)
    spelt = {fold(name) for name in (*needs, *data_set.categories)}
    as_text = {i for i, name in enumerate(source.header) if fold(name or UNNAMED) in spelt}
    mark = "." if source.separator == "," and data_set.decimal != "," else None
    try:
        columns = _columns(source, source.regular_batches, as_text, mark)
    except IrregularError:
        columns = _columns(source, source.batches, as_text, mark)
    return Cells(
        path,
        name_columns(path, zip(source.header, columns, strict=True), needs),
        lambda: [number for number, _ in source.rows()],
        source.separator,
        f"{source.encoding} text with {SEPARATORS[source.separator]}",
        None if data_set.encoding or "utf" in source.encoding.lower() else source.encoding,
        encoding=source.encoding,
        delimited=source,
        titles=source.titles(),
    )


@dataclass
class _Growing:
    """A column while it is read. `mark` is its decimal mark once certain, and `shown` once seen.

    One that stops being plain numbers part-way has lost its first batches' text.
    """

    is_text: bool
    mark: str | None
    chunks: list[pa.Array] = field(default_factory=list)
    shown: str | None = None
    has_gaps: bool = False
    lost_text: bool = False

    def add(self, cells: pa.Array) -> None:
        numbers = None if self.is_text else self._plain_numbers(cells)
        if numbers is None and not self.is_text:
            self.is_text, self.lost_text, self.chunks = True, bool(self.chunks), []
        if not self.lost_text:
            self.chunks.append(cells if numbers is None else numbers)

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        if not is_text(cells.type):
            return cells
        if _has_leading_zeros(cells):
            return None
        if self.shown != ".":
            content = content_of(cells).tobytes()
            if marks := [mark for mark in ".," if mark.encode() in content]:
                if self.mark is None:
                    marked = cells.filter(pc.match_substring(cells, marks[0]))
                    self.mark = mark_shown(marked[:_SAMPLE_CELLS].to_pylist())
                if marks != [self.mark]:
                    return None
                self.shown = self.mark
                cells = cells if self.mark == "." else pc.replace_substring(cells, ",", ".")
        numbers = None if self.has_gaps else _floats(cells)
        if numbers is None:
            self.has_gaps = True  # a cast that fails is slow, so it is not tried again
            numbers = _floats(_with_nulls(cells))
        return numbers


def _columns(
    source: DelimitedFile, batches: Batches, as_text: Collection[int], mark: str | None
) -> list[StoredColumn]:
    stamp = _stamp(source.path)
    growing = [_Growing(place in as_text, mark) for place in range(len(source.header))]
    numeric: set[int] = set()
    for batch in batches(numeric):
        for column, cells in zip(growing, batch, strict=True):
            column.add(cells)
        numeric.clear()
        numeric.update(i for i, each in enumerate(growing) if each.mark == "." and not each.is_text)

    @cache
    def reread(places: tuple[int, ...]) -> dict[int, pa.ChunkedArray]:
        if _stamp(source.path) != stamp:
            raise InputError(f"{source.path} has changed while it was in use.")
        kept = [[batch[place] for place in places] for batch in batches(())]
        return dict(zip(places, map(pa.chunked_array, zip(*kept, strict=True)), strict=True))

    lost = tuple(place for place, column in enumerate(growing) if column.lost_text)
    typed = tuple(place for place, column in enumerate(growing) if not column.is_text)

    def stored(place: int, column: _Growing) -> StoredColumn:
        if column.lost_text:
            return StoredColumn(reread(lost)[place])
        if column.is_text or not column.chunks:
            return StoredColumn(pa.chunked_array(column.chunks, pa.string()))
        return StoredColumn(pa.chunked_array(column.chunks), partial(spelling, place), column.shown)

    def spelling(place: int) -> pa.ChunkedArray:
        return reread(typed)[place]

    return [stored(place, column) for place, column in enumerate(growing)]


def _floats(cells: pa.Array) -> pa.Array | None:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _with_nulls(cells: pa.Array) -> pa.Array:
    filled = pc.invert(pc.is_in(cells, pa.array(USUAL_MISSING)))
    return pc.if_else(filled, cells, pa.nulls(len(cells), pa.string()))


def _has_leading_zeros(cells: pa.Array) -> bool:
    content, offsets = content_of(cells), offsets_of(cells)
    if not len(content):
        return False
    zeros = np.flatnonzero(content.take(offsets[:-1], mode="clip") == ord("0"))
    seconds = offsets[zeros] + 1
    following = content[seconds[seconds < offsets[zeros + 1]]]
    return bool(((following >= ord("0")) & (following <= ord("9"))).any())


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
