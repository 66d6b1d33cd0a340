"""A target's trained model, which predicts alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedguild import files
from fedguild.data.features import Features
from fedguild.data.tables import Table
from fedguild.models.numpy_layers import dense
from fedguild.models.parts import Columns, prediction_columns
from fedguild.wire import Array, tagged

PART_FILE = "transfer.fedguild"
ENCODER_FILE = "encoder.keras"


@tagged("TransferPart")
class TransferPart:
    """`weights` are those of the default encoder. A user's own is only in the Keras file.

    A model of a quantity has no classes.
    """

    features: Features
    classes: tuple[str, ...]
    weights: tuple[Array, ...]


@dataclass(frozen=True)
class TargetModel:
    """`embed` and `predict` take standardised rows."""

    part: TransferPart
    embed: Callable[[Array], Array]
    predict: Callable[[Array], Array]

    @property
    def features(self) -> Features:
        return self.part.features

    def represent(self, table: Table) -> Array:
        return self.embed(self.part.features.matrix(table))

    def partial(self, table: Table) -> Array:
        return self.predict(self.part.features.matrix(table))

    def combine(self, partials: Mapping[str, Array], _parts: object) -> Columns:
        (values,) = partials.values()
        return prediction_columns(values if self.part.classes else values[:, 0], self.part.classes)


def load_part(folder: Path) -> TargetModel:
    part = files.load(folder / PART_FILE, TransferPart)
    if part.weights:
        return TargetModel(part, partial(_hidden_layer, part), partial(_top_layer, part))
    from fedguild.tasks.transfer.encoder import load_trained, predict, represent

    model = load_trained(folder / ENCODER_FILE)
    return TargetModel(part, partial(represent, model), partial(predict, model))


def _hidden_layer(part: TransferPart, matrix: Array) -> Array:
    kernel, bias = part.weights[:2]
    return dense(matrix, kernel, bias, "relu")


def _top_layer(part: TransferPart, matrix: Array) -> Array:
    kernel, bias = part.weights[2:]
    return dense(_hidden_layer(part, matrix), kernel, bias, "softmax" if part.classes else "linear")
