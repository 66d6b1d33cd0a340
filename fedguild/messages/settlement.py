"""Messages that take a finished round to the ledger. `index` is its place there.

A horizontal round takes two trips: a `Claim` that members answer with a `Voucher`, then `Settle`.
The claim of private scores is sent twice, first with `HoldScore`.
"""

from fedguild.crypto.randomness import digest
from fedguild.ledger.records import Proposal, RoundNotes, Terms
from fedguild.ledger.vouchers import RoundEvidence
from fedguild.wire import Array, tagged

SCORES_LEAK = "scores"
# Nodes cannot repeat the work of an app's server, so they would take its word for their pay.
UNCHECKED_SCORES = "unchecked-scores"
GRADIENT = "gradient"
PRIVATE_GRADIENT = "private-gradient"


@tagged("ScoreRequest")
class ScoreRequest:
    """With a claim: asks for the product of the member's update in that round with a direction."""

    direction: Array

    @property
    def question(self) -> bytes:
        return digest(GRADIENT, self.direction)


@tagged("PrivateScoreRequest")
class PrivateScoreRequest:
    """Asks for the sum of users' products over these rounds, each within ±`bound`, plus noise."""

    index: int
    rounds: tuple[int, ...]
    bound: float
    noise_multiplier: float
    members_per_user: int

    @property
    def question(self) -> bytes:
        scale = float(self.bound), float(self.noise_multiplier)
        return digest(PRIVATE_GRADIENT, scale, self.members_per_user)


@tagged("HoldScore")
class HoldScore:
    """With the claim of private scores: check it and keep it, and vouch when it comes again."""


@tagged("Settle")
class Settle:
    """`validation` is the hash of the validation data, which the run's id in `terms` covers."""

    terms: Terms
    proposal: Proposal
    evidence: RoundEvidence | None = None
    validation: str = ""
    notes: RoundNotes | None = None


@tagged("Signature")
class Signature:
    data: bytes
