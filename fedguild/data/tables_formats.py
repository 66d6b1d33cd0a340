"""Picks the reader for a file by its name."""

from collections.abc import Sequence
from pathlib import Path

from fedguild.data.cells import Cells
from fedguild.data.data_set import DataSet
from fedguild.data.text_files import check_size
from fedguild.errors import InputError

_PARQUET = (".parquet", ".pq", ".parquet.gzip")  # the last is from pandas' manual
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def is_text_file(path: Path) -> bool:
    return not path.name.lower().endswith((*_PARQUET, *_WORKBOOKS))


def read_cells(path: Path, needs: Sequence[str], data_set: DataSet, code_page: str | None) -> Cells:
    """Read the table whose header holds the names in `needs`."""
    try:
        check_size(path)
        if path.name.lower().endswith(_PARQUET):
            from fedguild.data.parquet import read_parquet

            return read_parquet(path, needs)
        if path.name.lower().endswith(_WORKBOOKS):
            from fedguild.data.workbook import read_workbook

            return read_workbook(path, needs, data_set.sheet)
        from fedguild.data.delimited import read_delimited

        return read_delimited(path, needs, data_set, code_page)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
