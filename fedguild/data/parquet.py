"""Reads a Parquet file. Its columns keep their types."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedguild.data.cells import Cells, StoredColumn, check_header, is_text, name_columns, tidied
from fedguild.data.spelling import fold
from fedguild.errors import InputError

_BATCH_ROWS = 1 << 15
# Arrow's own errors, and those from pandas' metadata, which may be any JSON.
_UNREADABLE = pa.ArrowException, KeyError, ValueError, TypeError, AttributeError, OverflowError


def read_parquet(path: Path, needs: Sequence[str]) -> Cells:
    try:
        # In nanoseconds, the 9999-12-31 that Spark writes for "no end" would wrap around.
        with pyarrow.parquet.ParquetFile(
            path, coerce_int96_timestamp_unit="us", pre_buffer=False
        ) as file:
            table = _read_by_column(file)
        named = _named_columns(table, needs)
    except _UNREADABLE as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
    check_header(path, [name for name, _ in named], needs)
    numbers = range(1, table.num_rows + 1)
    return Cells(path, name_columns(path, named, needs), lambda: numbers, form="Parquet")


def _read_by_column(file: pyarrow.parquet.ParquetFile) -> pa.Table:
    """Reading all at once would take four times the table's memory."""
    schema = file.schema_arrow
    columns = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        batches = file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False)
        column = pa.chunked_array([batch[name] for batch in batches], kind)
        # In one piece, NumPy can read numbers where they lie.
        columns.append(column.combine_chunks() if pa.types.is_primitive(kind) else column)
    return pa.Table.from_arrays(columns, schema=schema)


def _named_columns(table: pa.Table, needs: Sequence[str]) -> list[tuple[str, StoredColumn]]:
    """pandas' row index comes first, as in a CSV file. Of a plain range it stores only the ends."""
    columns = list(zip(table.column_names, table.columns, strict=True))
    unnamed = [("", values) for name, values in columns if name.startswith("__index_level_")]
    columns = unnamed[:1] + [each for each in columns if not each[0].startswith("__index_level_")]
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *table.column_names):
            rows = range(index["start"], index["stop"], index["step"])
            if len(rows) == table.num_rows:
                ids = pa.chunked_array([np.arange(rows.start, rows.stop, rows.step)])
                columns.insert(0, (str(index["name"]), ids))
    keys = set(map(fold, needs))
    return [
        (name, StoredColumn(plain(_whole(values) if fold(name) in keys else values)))
        for name, values in columns
    ]


def _whole(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A database's ids may come with ten decimals, and 7.0000000000 would match no 7."""
    if pa.types.is_decimal128(values.type):
        with suppress(pa.ArrowInvalid):  # some value has a fraction
            return values.cast(pa.decimal128(38, 0))
    return values


def plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text is tidied, and bytes that are text become text."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    if pa.types.is_string_view(values.type) or any(is_kind(values.type) for is_kind in binary):
        try:
            values = values.cast(pa.large_string())
        except pa.ArrowInvalid:
            return values
    if not is_text(values.type):
        return values
    filled = values.fill_null("") if values.null_count else values
    return pa.chunked_array(map(tidied, filled.chunks), values.type)
