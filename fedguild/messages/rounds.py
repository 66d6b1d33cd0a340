"""What the server asks in a job whose data is split by rows."""

from dataclasses import dataclass

from fedguild.wire import Array, Tagged

Model = dict[str, Array]

MODEL_FILE = "model.msgpack"


@dataclass(frozen=True)
class Lesson:
    """The model after `round` - 1 rounds, with the task's public set-up, such as a vocabulary.

    The last one is the run's MODEL_FILE, at the server and at every member.
    """

    round: int
    model: Model
    setup: Tagged


@dataclass(frozen=True)
class Question:
    """A one-off tally, in a dataclass of the task's own."""

    body: Tagged


@dataclass(frozen=True)
class Farewell:
    """The final model, for members to keep."""

    lesson: Lesson


@dataclass(frozen=True)
class Facts:
    body: Tagged


@dataclass(frozen=True)
class DealSecret:
    """Asks one member for a secret that the members share and the server lacks."""


@dataclass(frozen=True)
class DealtSecret:
    dealer: str
    envelopes: dict[str, bytes]
