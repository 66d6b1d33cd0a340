"""What a strategy tells its mod about an app's own records."""

from dataclasses import dataclass

from fedguild.messages.sums import Ask


@dataclass(frozen=True)
class RecordKeys:
    """The metric that weights a reply, and the record of the model (None for an evaluation)."""

    weight: str
    arrays: str | None


@dataclass(frozen=True)
class Observation:
    """Goes with a training message in the clear: how the update will be scored afterwards."""

    keys: RecordKeys
    ask: Ask
