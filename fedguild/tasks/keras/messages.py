"""The options of a Keras job, and what server and members tell each other about the table."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedguild.data.data_set import NO_KEYS, DataSet
from fedguild.data.labels import Labels
from fedguild.data.tables import NO_HABITS, Habits
from fedguild.errors import ProtocolError
from fedguild.messages.rounds import Model
from fedguild.models.keras_blueprint import check_approved
from fedguild.tasks.keras.classes import AgreedClasses
from fedguild.tasks.keras.encoding import Encoding
from fedguild.tasks.keras.examples import LocalSteps
from fedguild.tasks.keras.schema import Part, Schema
from fedguild.wire import Array, Tagged, tagged

if TYPE_CHECKING:
    from fedguild.tasks.keras.network import KerasNetwork

DEFAULT_ROUNDS, _PRIVATE_ROUNDS = 20, 60
# The default network's hidden units. Every weight gets noise, so the private one is small.
HIDDEN, PRIVATE_HIDDEN = (64, 32), (32,)
# An update from fewer rows than this can be solved for those rows.
FEWEST_ROUND_ROWS = 256
# Parts of the privacy budget.
SCHEMA_SHARE = 0.32
EVALUATION_SHARE = 0.04
# A row's gradient is longer for classes, and a tighter bound would make probabilities too sure.
CLASSES_CLIP, QUANTITY_CLIP = 5.0, 1.0
KERAS_FILE = "model.keras"
PART_FILE = "part.msgpack"


@dataclass(frozen=True)
class KerasOptions:
    """The job's [model] table. `steps` and `batch` are a member's work in a round."""

    file: str | None = None
    label_kind: Literal["auto", "classes", "quantity"] = "auto"
    classes: tuple[str | int, ...] = ()
    steps: int = 50
    batch: int = 64
    learning_rate: float = 0.2
    holdout: float | bool = True

    def __post_init__(self) -> None:
        if not (1 <= self.steps <= 10_000 and 1 <= self.batch <= 4096):
            raise ValueError("steps must be between 1 and 10,000, and batch between 1 and 4,096")
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}")
        if not 0 <= self.held_share <= 0.5:
            raise ValueError(f"holdout must be between 0 and 0.5, not {self.holdout}")
        if self.classes and self.label_kind == "quantity":
            raise ValueError("a quantity has no classes")

    @property
    def held_share(self) -> float:
        return 0.1 if self.holdout is True else self.holdout

    @property
    def listed_classes(self) -> tuple[str, ...]:
        """In the model's order."""
        listed = dict.fromkeys(map(str, self.classes), 1)
        return Labels.of("classes", listed, "[model]").classes if listed else ()

    def label_is_quantity(self, seems_so: bool) -> bool:
        if self.label_kind == "auto":
            return seems_so and not self.classes
        return self.label_kind == "quantity"

    def has_small_batches(self, training_rows: int) -> bool:
        """Whether a round's update at a member with so many rows would come from too few."""
        return 0 < min(training_rows, self.steps * self.batch) < FEWEST_ROUND_ROWS

    def local_steps(self, number: int, rounds: int | None) -> LocalSteps:
        """The work of a round. The rate falls along a line, so that members drift apart less."""
        left = max(1 - (number - 1) / (rounds or DEFAULT_ROUNDS), 0)
        return LocalSteps(self.steps, self.batch, self.learning_rate * left, seed=number)


def rounds_of(named: int | None, *, private: bool) -> int:
    return named or (_PRIVATE_ROUNDS if private else DEFAULT_ROUNDS)


@tagged("TableSurvey")
class TableQuery:
    """A question of schema discovery, about the table as all members are to read it."""

    schema: Schema
    question: Tagged
    part: Part = "all"


@tagged("KindVote")
class KindVote:
    """Under privacy: asks each row whether these cells and its label are words or numbers."""

    columns: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.columns:
            raise ValueError("a vote needs a column")


@tagged("ClassCount")
class ClassCount:
    """Asks which of these classes each member holds, and under privacy in how many rows."""

    classes: AgreedClasses


@tagged("WeightVote")
class WeightVote:
    """Under privacy: asks each row for the rough size of its weight, in its member's own block."""


@tagged("KerasSetup")
class KerasSetup:
    """All that stays fixed in training. `frozen` holds the weights of untrainable layers, flat.

    Under privacy a row's gradient is cut to the length `clip` before its weight scales it.
    """

    encoding: Encoding
    blueprint: str
    frozen: Array
    clip: float = CLASSES_CLIP

    def network(self, allowed: Collection[str] = ()) -> "KerasNetwork":
        check_approved(self.blueprint, allowed)
        from fedguild.tasks.keras.network import shared_network

        return shared_network(self.blueprint, self.encoding.width, len(self.encoding.classes))

    def weights(self, model: Model) -> Array:
        parts = [*(array.ravel() for array in model.values()), self.frozen]
        return np.concatenate(parts, dtype=np.float32)

    def opened(self, model: Model, allowed: Collection[str] = ()) -> tuple["KerasNetwork", Array]:
        """The network and its weights, for a model from a message or a file."""
        network, parts = self.network(allowed), [*model.values(), self.frozen]
        if self.frozen.ndim != 1 or sum(part.size for part in parts) != sum(network.sizes):
            raise ProtocolError("the weights do not fit the model")
        self.check_numbers(model)
        return network, self.weights(model)

    def check_numbers(self, model: Model) -> None:
        """Outputs need not show a bad weight: TensorFlow's fused ReLU can turn NaN into 0.

        A frozen weight may be infinite, as in a mask.
        """
        if (
            any(part.dtype.kind != "f" for part in [*model.values(), self.frozen])
            or not all(np.isfinite(part).all() for part in model.values())
            or np.isnan(self.frozen).any()
        ):
            raise ProtocolError("the model's weights are not real numbers")


@tagged("KerasExam")
class KerasEvaluation:
    """Asks for a model's marks on the held-out rows."""

    setup: KerasSetup
    model: Model


@tagged("KerasPart")
class KerasPart:
    """What a member keeps beside the shared model."""

    id_column: str | None
    data_set: DataSet = NO_KEYS
    habits: Habits = NO_HABITS
