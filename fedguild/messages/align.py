"""Messages of private alignment. The answer to `BlindedIds` is `crypto.psi.Answer`."""

from dataclasses import dataclass

from fedguild.wire import Array


@dataclass(frozen=True)
class AlignOptions:
    count_only: bool = False


@dataclass(frozen=True)
class BlindedIds:
    points: Array


@dataclass(frozen=True)
class AnswererSeeds:
    """From one answerer to another: a seed for this pair, and one that goes to all answerers."""

    pair: bytes
    shuffle: bytes


@dataclass(frozen=True)
class Matches:
    """The shared ids as sorted fingerprints, so that the message's size shows only their number."""

    fingerprints: bytes


@dataclass(frozen=True)
class MatchCount:
    count: int
