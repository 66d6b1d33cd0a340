"""What the server asks in a horizontal job."""

import hashlib

from fedguild import files
from fedguild.wire import Array, Tagged, tagged

Model = dict[str, Array]

MODEL_FILE = "model.msgpack"


@tagged("Lesson")
class RoundInput:
    """The model after `round` - 1 rounds, with the task's public set-up, such as a vocabulary.

    The last one is the run's MODEL_FILE, at the server and at every member.
    """

    round: int
    model: Model
    setup: Tagged

    def __post_init__(self) -> None:
        if not 0 < self.round < 2**31:  # learners take it for a seed
            raise ValueError("no round has this number")


def model_file_hash(round_input: RoundInput) -> str:
    return hashlib.sha256(files.stored_bytes(round_input)).hexdigest()


@tagged("Question")
class StatisticRequest:
    """A one-off statistic, in a dataclass of the task's own."""

    body: Tagged


@tagged("Farewell")
class FinalModel:
    """The final model, for members to keep."""

    round_input: RoundInput


@tagged("Facts")
class Facts:
    body: Tagged


@tagged("DealSecret")
class DealSecret:
    """Asks one member for a secret that the members share and the server lacks."""


@tagged("DealtSecret")
class DealtSecret:
    dealer: str
    envelopes: dict[str, bytes]
