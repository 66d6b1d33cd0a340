"""What SecureFedAvg tells the mod about an app's own records."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecordKeys:
    """The metric that weights a reply, and the record of the model (None for an evaluation)."""

    weight: str
    arrays: str | None
