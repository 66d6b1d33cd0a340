"""The population stability index: how far new rows have moved from the training rows.

With the shares e and a of training and new rows in each bin, it is the sum of `(a - e) ln(a / e)`.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedguild import files
from fedguild.data.by_column import by_column
from fedguild.data.columns import Column
from fedguild.data.features import SMALLEST_BUCKET, Features
from fedguild.data.tables import Table
from fedguild.errors import InputError
from fedguild.models.binning import bin_edges, bin_places
from fedguild.wire import Array, tagged

PROFILE_FILE = "profile.fedguild"
SOME_SHIFT, LARGE_SHIFT = 0.1, 0.25
_BINS = 10


@dataclass(frozen=True)
class Histogram:
    """A column's rows in each tenth, or in each category. The last bin has those with no value."""

    column: Column
    edges: Array
    rows: Array

    @staticmethod
    def of(column: Column, table: Table) -> "Histogram":
        values = column.values(table)
        edges = np.arange(1, len(column.buckets)) - 0.5
        if not column.buckets:
            edges = bin_edges(values, _BINS, SMALLEST_BUCKET)
        return Histogram(column, edges, _count(values, edges))

    def shift(self, table: Table) -> "Shift":
        """A bin that is empty on one side only counts as half a row there."""
        new = _count(self.column.values(table), self.edges)
        used = (self.rows + new) > 0
        before, after = (np.maximum(each[used], 0.5) / each.sum() for each in (self.rows, new))
        by_chance = (used.sum() - 1) * (1 / self.rows.sum() + 1 / new.sum())
        index = (after - before) @ np.log(after / before)
        return Shift(self.column.name, float(index), float(by_chance))


@dataclass(frozen=True)
class Shift:
    """`by_chance` is the mean index of two samples of these sizes from one population."""

    column: str
    index: float
    by_chance: float

    @property
    def verdict(self) -> str:
        if self.index < SOME_SHIFT:
            return "stable"
        if self.index < 3 * self.by_chance:
            return "too few rows to tell"
        return "some shift" if self.index < LARGE_SHIFT else "large shift"


@tagged("TrainingProfile")
class TrainingProfile:
    """Of a member's own columns. It never leaves the member."""

    histograms: tuple[Histogram, ...]


def save_profile(folder: Path, features: Features, training: Table) -> None:
    histograms = by_column(partial(Histogram.of, table=training), features.columns, len(training))
    files.store(folder / PROFILE_FILE, TrainingProfile(tuple(histograms)), secret=True)


def column_shifts(folder: Path, table: Table) -> list[Shift]:
    """Of the columns that the member's part of a model uses."""
    if not (folder / PROFILE_FILE).is_file():
        raise InputError(
            f"{folder} has no record of its training rows. A regression, scorecard or boosted "
            "model keeps one, unless it is from fedguild 0.1.0: train that again"
        )
    profile = files.load(folder / PROFILE_FILE, TrainingProfile)
    return [histogram.shift(table) for histogram in profile.histograms]


def score_shifts(training: Table, new: Table) -> list[Shift]:
    """Between two files of predictions: of the points, the probabilities, or the amount."""
    for table in (training, new):
        if not table.has("prediction"):
            raise InputError(f"{table.path} holds no predictions: write it with `fedguild predict`")
    probabilities = [name for name in training.names if name.startswith("probability_")]
    names = probabilities[-1:] if len(probabilities) == 2 else probabilities or ["prediction"]
    if "points" in training.names:
        names = ["points"]
    return [Histogram.of(Column(name), training).shift(new) for name in names]


def _count(values: Array, edges: Array) -> Array:
    bins = np.where(np.isnan(values), len(edges) + 1, bin_places(edges, values))
    return np.bincount(bins, minlength=len(edges) + 2)
