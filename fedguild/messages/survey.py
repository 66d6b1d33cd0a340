"""The questions with which members that hold different rows agree on names and scales."""

from dataclasses import dataclass

from fedguild.wire import Array


@dataclass(frozen=True)
class Census:
    """Asks for the number of distinct names, then for the number of values in each column."""


@dataclass(frozen=True)
class Inventory:
    """Asks for the exact sums of these columns, then for the table of fingerprints, if any."""

    most_names: int
    columns: tuple[int, ...]


@dataclass(frozen=True)
class BucketVote:
    """Under privacy: asks each user for the hash buckets of its names."""


@dataclass(frozen=True)
class LetterVote:
    """Under privacy: asks each user for the bits of its names in these buckets."""

    buckets: Array


@dataclass(frozen=True)
class MagnitudeVote:
    """Under privacy: asks each user for the rough size of its values."""
