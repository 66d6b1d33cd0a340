"""Messages that take a finished round to the ledger. `index` is its place there."""

from dataclasses import dataclass

from fedguild.ledger.records import Proposal, Terms
from fedguild.wire import Array

SCORES_LEAK = "scores"


@dataclass(frozen=True)
class ScoreRequest:
    """Asks for the product of the member's last update with a direction."""

    index: int
    round: int
    direction: Array


@dataclass(frozen=True)
class PrivateScoreRequest:
    """Asks for the sum of users' products over these rounds, each within ±`bound`, plus noise."""

    index: int
    rounds: tuple[int, ...]
    bound: float
    noise_multiplier: float
    members_per_user: int


@dataclass(frozen=True)
class Score:
    value: float
    noise: float
    signature: bytes


@dataclass(frozen=True)
class Settle:
    terms: Terms
    proposal: Proposal
    scores: dict[str, Score]


@dataclass(frozen=True)
class Signature:
    data: bytes
