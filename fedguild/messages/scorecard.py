"""Messages of a scorecard, besides those that it shares with regression."""

from dataclasses import dataclass

from fedguild.wire import Array


@dataclass(frozen=True)
class Catalogue:
    """A partner's features: their names, their numbers of bins, and the rows under each bin id."""

    names: tuple[str, ...]
    bins: tuple[int, ...]
    rows: Array


@dataclass(frozen=True)
class Selection:
    """Which of all partners' features stay."""

    features: tuple[int, ...]


@dataclass(frozen=True)
class EncryptedPoints:
    """For each of the partner's features that stayed, an ElGamal ciphertext for each bin id."""

    public_key: bytes
    tables: dict[int, Array]
