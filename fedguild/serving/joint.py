"""What a task's part needs, and must offer, to score rows with members on other machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from numpy.typing import DTypeLike

from fedguild.crypto.randomness import Stream, digest
from fedguild.data.tables import Table
from fedguild.errors import PeerError
from fedguild.models.parts import Columns, Part
from fedguild.models.reasons import Explained
from fedguild.runtime.link import Link
from fedguild.serving.messages import MaskedResult
from fedguild.wire import Array


@dataclass(frozen=True)
class ScoringRequest:
    """The ids that are scored together. Each member counts a session's requests for itself.

    A request that is worked off in pieces numbers those too.
    """

    link: Link
    number: int
    ids: Sequence[str]
    piece: int = 0

    def masks(self, partner: str) -> Stream:
        """Randomness that two partners share, and that the label holder cannot know.

        A member's keys are new in each session, so no mask comes twice. Partners who are asked
        about different ids get unrelated masks, so their results cannot be mixed either.
        """
        purpose = "masks", self.number, self.piece, digest(*self.ids)
        return Stream(self.link.identity.shared_key(self.link.peers[partner], *purpose))


class Scorer(Protocol):
    """A member's side of one session. Every member calls the same methods in the same order."""

    async def score(self, request: ScoringRequest, own: Array) -> Columns:
        """From the member's partial results, the output columns. A partner gets none."""

    async def explain(
        self, request: ScoringRequest, own: Array, table: Table, widths: Mapping[str, int]
    ) -> Explained | None:
        """`score`, with an effect for each column of the members in `widths`.

        `table` has the member's rows. `widths` has numbers of columns, the label holder's first.
        """

    async def restock(self) -> None:
        """Work for later requests, which is done when this one has been answered."""


@runtime_checkable
class JointPart(Protocol):
    @property
    def is_additive(self) -> bool:
        """Whether a partner adds the same to a score, whatever the label holder's values are."""

    def explain(
        self,
        partials: Mapping[str, Array],
        parts: Mapping[str, Any],
        tables: Mapping[str, Table],
        /,
    ) -> Explained:
        """`Part.combine`, with an effect for each column of `tables`, the label holder's first."""

    async def meet(self, link: Link, holder: str, /) -> Scorer:
        """Start a session with the other members."""


@runtime_checkable
class KeyHolder(Protocol):
    """A label holder's part, under whose key the partners' parts are encrypted."""

    def unsealed(self, partner: Any, /) -> Part:
        """For a machine that holds both, and so need not encrypt each row's result."""


async def receive_masked(link: Link, sender: str, shape: tuple[int, ...], kind: DTypeLike) -> Array:
    values = (await link.receive(sender, MaskedResult)).values
    if values.shape != shape or values.dtype != kind:
        raise PeerError(sender, "its result does not fit this model")
    return values
