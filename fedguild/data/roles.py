"""The columns that a data set gives a role: id, label, weight and split. The rest are features."""

from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedguild.data.class_weights import class_factors
from fedguild.data.data_set import DataSet
from fedguild.data.spelling import category
from fedguild.data.tables import Floats, Table, read_table
from fedguild.errors import InputError


class Sample(IntEnum):
    """`VALID` rows may steer training, as by stopping it. `TEST` rows only measure the result."""

    TRAIN = 0
    VALID = 1
    TEST = 2


MOST_UNEVEN = 256
SAMPLE_NAMES = {
    **dict.fromkeys(("train", "training"), Sample.TRAIN),
    **dict.fromkeys(("valid", "validation", "validate", "val"), Sample.VALID),
    **dict.fromkeys(("test", "testing"), Sample.TEST),
}


def read_data_set(path: Path, data_set: DataSet) -> Table:
    """A file to train on. It must have every column that the data set's keys name."""
    table = read_table(path, role_columns(data_set), data_set)
    check_named_columns(table)
    return table if data_set.id is None else table.without_repeats(data_set.id)


def check_named_columns(table: Table) -> None:
    keys = table.data_set
    by_column = keys.missing if isinstance(keys.missing, dict) else ()
    for name in (*keys.ignore, *keys.categories, *keys.numbers, *by_column):
        table.find(name)
    for name in (*(keys.monotone or ()), *(keys.bins or ())):
        table.find(name)


def feature_table(table: Table) -> Table:
    """Without the columns that have a role, or are ignored."""
    return table.without(*role_columns(table.data_set), *table.data_set.ignore)


def sample_weights(table: Table) -> Floats | None:
    """Each row's weight as the file gives it, or None without a `weight` column."""
    if (name := table.data_set.weight) is None:
        return None
    weights = table.numbers(name, allow_missing=False)
    if (weights < 0).any():
        raise table.error(int(weights.argmin()), name, "a weight cannot be negative.")
    if not weights.any():
        raise InputError(f"{table.path}, column {name!r}: all of these rows' weights are 0.")
    return weights


def fit_weights(table: Table, training: NDArray[np.bool_] | None = None) -> Floats | None:
    """`sample_weights` times the class weights, which only `training` rows help to balance."""
    weights = sample_weights(table)
    if table.data_set.class_weight is None:
        return weights
    weights = np.ones(len(table)) if weights is None else weights
    return weights * class_factors(table, weights if training is None else weights * training)


def relative_weights(table: Table, training: NDArray[np.bool_] | None = None) -> Floats | None:
    """`fit_weights` over the largest, for fixed point, in which the rest must not vanish."""
    if (weights := fit_weights(table, training)) is None:
        return None
    if weights.max() > MOST_UNEVEN * weights.mean():
        problem = f"this weight is over {MOST_UNEVEN} times the mean. Cap the largest weights."
        column = table.data_set.weight or table.data_set.label
        raise table.error(int(weights.argmax()), str(column), problem)
    return weights / float(weights.max())


def samples(table: Table) -> NDArray[np.uint8] | None:
    """Each row's `Sample`, or None without a `split` column."""
    if (name := table.data_set.split) is None:
        return None
    cells = table.text(name)
    sample_of = {cell: SAMPLE_NAMES.get(category(cell)) for cell in dict.fromkeys(cells)}
    for cell, sample in sample_of.items():
        if sample is None:
            problem = f"{cell[:60]!r} is none of train, valid and test."
            raise table.error(cells.index(cell), name, problem)
    return np.array([sample_of[cell] for cell in cells], np.uint8)


def role_columns(data_set: DataSet) -> list[str | None]:
    return [data_set.id, data_set.label, data_set.weight, data_set.split]
