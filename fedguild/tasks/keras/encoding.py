"""The preprocessing that all members of a Keras job agree on, and marks of quality."""

from dataclasses import dataclass, field

import numpy as np

from fedguild.data.features import Features
from fedguild.data.tables import Table
from fedguild.data.tables_dates import DateOrder
from fedguild.models.metrics import row_losses
from fedguild.models.moments import Scale
from fedguild.tasks.keras.cellwise import CellwiseTable
from fedguild.tasks.keras.classes import AgreedClasses
from fedguild.wire import Array

_SCORE_BINS = 100
_MEAN_MAGNITUDE = 0.7
# Under privacy a row's loss is capped, so that its three marks have a length of at most one.
_LARGEST_PRIVATE_LOSS = 4.0
_UNITS = np.array([1, _LARGEST_PRIVATE_LOSS, 1]) * np.sqrt(3)


@dataclass(frozen=True)
class Encoding:
    """A label is one of `classes` or, if there are none, a quantity in units of `target`.

    A `private` encoding has rough scales, so it draws large numbers in with asinh. With
    `magnitudes`, the size of each number is an input too: a bend that is costly to learn in noise.
    It also has the order of `dates` that was voted on, and the `weight_caps` by member, from which
    on a row counts in full.
    """

    features: Features
    classes: tuple[str, ...]
    target: Scale
    largest_input: float
    private: bool = False
    magnitudes: bool = False
    by_positive: bool = False
    dates: DateOrder | None = None
    weight_caps: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        features = self.features
        if not 0 < len(features.names) == len(features.means) == len(features.inverse_spreads):
            raise ValueError("each input needs a mean and a spread")

    @property
    def agreed_classes(self) -> AgreedClasses:
        return AgreedClasses(self.classes, self.by_positive)

    @property
    def width(self) -> int:
        return len(self.features.means) + self.magnitudes * int(self._is_number.sum())

    @property
    def _is_number(self) -> Array:
        columns = self.features.columns
        return np.repeat([not c.buckets for c in columns], [len(c.input_names) for c in columns])

    def as_read(self, table: Table) -> Table:
        return table.with_dates(self.dates) if isinstance(table, CellwiseTable) else table

    def inputs(self, table: Table) -> Array:
        matrix = self.features.matrix(self.as_read(table))
        if self.private:
            matrix = np.where(self._is_number, np.arcsinh(matrix), matrix)
        matrix = matrix.clip(-self.largest_input, self.largest_input)
        if self.magnitudes:
            matrix = np.hstack([matrix, np.abs(matrix[:, self._is_number]) - _MEAN_MAGNITUDE])
        return matrix.astype(np.float32)

    def targets(self, table: Table, label: str) -> Array:
        """NaN for a label that is none of the classes."""
        if not self.classes:
            return self.target.standardise(table.numbers(label, allow_missing=False))
        indices = self.agreed_classes.indices(table, label)
        return np.where(indices < 0, np.nan, indices)

    def marks_size(self, *, private: bool) -> int:
        return len(_UNITS) + 2 * _SCORE_BINS * (len(self.classes) == 2 and not private)

    def marks(self, targets: Array, predictions: Array, *, private: bool) -> Array:
        """For each row a one, its loss and whether it is right; for AUC, its class and score."""
        marks = np.zeros((len(targets), self.marks_size(private=private)))
        marks[:, 0] = 1
        marks[:, 1] = row_losses(targets, predictions).clip(
            max=_LARGEST_PRIVATE_LOSS if private else np.inf
        )
        marks[:, 2] = predictions.argmax(axis=1) == targets if self.classes else 0
        marks[:, : len(_UNITS)] /= _UNITS
        if marks.shape[1] > len(_UNITS):
            # The arcsine makes bins finer near 0 and 1, where a good model's scores crowd.
            scores = np.nan_to_num(predictions[:, 1])  # a model that overflows shows in its loss
            angles = np.arcsin(np.sqrt(scores.clip(0, 1 - 1e-9))) / (np.pi / 2)
            bins = (angles * _SCORE_BINS).astype(int) + targets.astype(int) * _SCORE_BINS
            marks[np.arange(len(marks)), len(_UNITS) + bins] = 1
        return marks

    def quality_ranges(self, total: Array, noise: float) -> dict[str, tuple[float, float]]:
        """Each private metric at two deviations of noise to either side."""
        shift = 2 * noise * np.array([0, 1, 1])
        low, high = (self.quality(np.maximum(total, 0) + way * shift) for way in (-1, 1))
        return {name: (low[name], high[name]) for name in low}

    def quality(self, total: Array) -> dict[str, float]:
        """Metrics from summed marks; none if no row was held out."""
        rows, loss, right = np.maximum(total[: len(_UNITS)] * _UNITS, 0).tolist()
        if rows < 0.5:
            return {}
        if not self.classes:
            return {"rmse": (self.target.spread or 1.0) * (loss / rows) ** 0.5}
        metrics = {"accuracy": min(right / rows, 1.0), "log_loss": loss / rows}
        negative, positive = total[len(_UNITS) :].reshape(2, -1)
        if (pairs := negative.sum() * positive.sum()) > 0.5:
            metrics["auc"] = float(positive @ (np.cumsum(negative) - negative / 2) / pairs)
        return metrics
