"""Scoring with trees whose splits stay with their owners.

The label holder and one partner hold each leaf's value as two shares, and fold the trees from the
leaves up: a node is worth `right + goes_left * (left - right)`. The product takes one oblivious
transfer, in which the node's owner chooses. A further partner gives its sides to the pair as XOR
shares, and its nodes take one transfer each way. A level of all trees is one step.

Who learns what: the label holder learns the sum over all trees, and nobody learns a side, a leaf
or a single tree's value. For reasons, see `reasons.py`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedguild.data.labels import MAX_CLASSES
from fedguild.data.tables import Table
from fedguild.errors import ProtocolError, blaming
from fedguild.models.parts import Columns
from fedguild.models.reasons import Explained
from fedguild.mpc.lockstep import Lockstep
from fedguild.mpc.messages import Trees
from fedguild.mpc.transfers import Transfers
from fedguild.runtime.link import Link
from fedguild.serving.joint import ScoringRequest, receive_masked
from fedguild.serving.messages import MaskedResult
from fedguild.tasks.boost.readout import Readout
from fedguild.tasks.boost.reasons import Blends, OwnSplits, typical_sides
from fedguild.wire import Array, tagged

NOBODY = -1

_LEAVES_AT_ONCE = 2**19
_FEW_BLENDS = 2**13  # as in an online request; so many are quickest in all trees at once
_TRANSFERS_IN_STOCK = 2**15


@tagged("BoostShape")
class ForestShape:
    """Full trees, with nodes numbered as in a heap. Sums of leaves count modulo 2**`ring`.

    `owners` (trees, inner nodes) has an index into `members`, or NOBODY below an early leaf.
    """

    members: tuple[str, ...]
    owners: Array
    outputs: int
    ring: int

    def __post_init__(self) -> None:
        full = self.owners.ndim == 2 and (self.owners.shape[1] + 1).bit_count() == 1
        if not full or not 0 < self.outputs <= MAX_CLASSES or not 0 < self.ring <= 64:
            raise ValueError("the trees have an impossible shape")

    @property
    def of_leaves(self) -> tuple[int, int, int]:
        return len(self.owners), self.owners.shape[1] + 1, self.outputs

    def nodes_of(self, member: str) -> Array:
        return np.asarray(self.owners == self.members.index(member))

    def placed(self, sides: Mapping[str, Array]) -> Iterator[Array]:
        """Members' sides (rows, own splits) as (trees, inner nodes, rows), some rows at a time."""
        rows = len(next(iter(sides.values())))
        step = max(1, _LEAVES_AT_ONCE // max(1, int(np.prod(self.of_leaves))))
        for start in range(0, rows, step):
            placed = np.zeros((*self.owners.shape, min(step, rows - start)), bool)
            for member, own in sides.items():
                if own.shape[1] != (nodes := self.nodes_of(member)).sum():
                    raise ProtocolError(f"{member}'s splits do not fit this model")
                placed[nodes] = own[start : start + step].T
            yield placed

    def by_tree(self, sides: Mapping[str, Array]) -> Iterator[Array]:
        """Members' sides (rows, own splits) as (rows, inner nodes), a tree at a time."""
        rows, used = len(next(iter(sides.values()))), dict.fromkeys(sides, 0)
        for owners in self.owners:
            placed = np.zeros((rows, len(owners)), bool)
            for member, own in sides.items():
                nodes = np.flatnonzero(owners == self.members.index(member))
                placed[:, nodes] = own[:, used[member] :][:, : len(nodes)]
                used[member] += len(nodes)
            yield placed

    def signed(self, words: Array) -> Array:
        return (words << np.uint64(64 - self.ring)).view(np.int64) >> 64 - self.ring


@dataclass(frozen=True)
class FullTrees:
    """`leaves` (trees, leaves, outputs) are whole numbers, or one party's shares of them."""

    shape: ForestShape
    leaves: Array

    def walk(self, sides: Mapping[str, Array]) -> Array:
        """In the clear: from every member's sides, the sums of the leaves (rows, outputs)."""
        (count, inner), sums = self.shape.owners.shape, []
        trees = np.arange(count)[:, None]
        for goes_left in self.shape.placed(sides):
            rows = np.arange(goes_left.shape[2])
            nodes = np.zeros((count, len(rows)), np.intp)
            for _ in range(inner.bit_length()):
                nodes = 2 * nodes + 2 - goes_left[trees, nodes, rows]
            sums.append(self.leaves[trees, nodes - inner].sum(axis=0))
        return self.shape.signed(np.concatenate(sums))

    def widened(self) -> "FullTrees":
        """With room for an effect, which adds up two differences of sums."""
        return replace(self, shape=replace(self.shape, ring=min(self.shape.ring + 2, 64)))

    def figures(
        self, sides: Mapping[str, Array], parts: Mapping[str, OwnSplits], explained: Iterable[str]
    ) -> Array:
        """In the clear: from every member's sides, `Blends.figures` for these members' columns."""
        blends = Blends({name: len(parts[name].features.columns) for name in explained})
        if len(next(iter(sides.values()))) * len(blends) > _FEW_BLENDS:
            return self._figures_by_tree(blends, sides, parts)
        blended = {n: np.concatenate([*blends.sides(n, parts[n], own)]) for n, own in sides.items()}
        return blends.figures(self.walk(blended))

    def _figures_by_tree(
        self, blends: Blends, sides: Mapping[str, Array], parts: Mapping[str, OwnSplits]
    ) -> Array:
        """One tree tells few blends and few rows apart, however many there are."""
        shape, rows = self.shape, len(next(iter(sides.values())))
        figures = np.zeros((1 + blends.columns + 1, rows, shape.outputs), np.int64)
        for leaves, real, is_real, typical in zip(
            shape.signed(self.leaves),
            shape.by_tree(sides),
            shape.by_tree({name: blends.is_real(name, parts[name]) for name in sides}),
            shape.by_tree({name: typical_sides(parts[name]) for name in sides}),
            strict=True,
        ):
            (real, of_row), (is_real, of_blend) = _distinct(real), _distinct(is_real)
            weights = blends.figures(np.eye(len(is_real), dtype=np.int64)[of_blend])[0]
            places = np.flatnonzero(weights.any(axis=1))
            mixing, found = sparse.csr_array(weights[places]), []
            for some in np.array_split(real, 1 + len(real) * len(is_real) // _LEAVES_AT_ONCE):
                sums = leaves[_leaves_of_blends(some, is_real, typical[0])]
                mixed = mixing @ sums.reshape(len(is_real), -1)
                found.append(mixed.reshape(len(places), -1, shape.outputs))
            for place, figure in zip(places, np.concatenate(found, axis=1), strict=True):
                figures[place] += figure[of_row]
        return figures.swapaxes(0, 1)

    async def fold(self, transfers: Transfers, sides: Array) -> Array:
        """On shares: from this party's XOR shares of the sides, its shares of those sums."""
        shape, steps = self.shape, transfers.steps
        splits = shape.owners != NOBODY
        chooses = splits & ~shape.nodes_of(steps.peer)
        offers = splits & ~shape.nodes_of(steps.line.name)
        values = self.leaves[:, :, None]
        while width := values.shape[1] // 2:
            level = np.s_[:, width - 1 : 2 * width - 1]
            right = values[:, 1::2]
            bits = sides[level][..., None]
            gaps = np.broadcast_to(values[:, ::2] - right, (*bits.shape[:-1], shape.outputs))
            # With shares a ^ b of a side, a party's gap g gives a * g + b * (1 - 2a) * g.
            taken = bits * gaps
            words = gaps[offers[level]] - (taken[offers[level]] << np.uint64(1))
            offered, chosen = await _products(transfers, words, bits[chooses[level]], shape.ring)
            values = np.add(taken, right, out=taken)
            values[offers[level]] += offered
            values[chooses[level]] += chosen
        return np.broadcast_to(values.sum(axis=(0, 1)), (sides.shape[2], shape.outputs))


@dataclass(frozen=True)
class TreeScorer:
    """Only the pair have `trees` and `transfers`, and only the label holder has a `readout`."""

    pair: tuple[str, str]
    own_splits: OwnSplits
    trees: FullTrees | None = None
    transfers: Transfers | None = None
    readout: Readout | None = None

    @staticmethod
    async def start(
        link: Link,
        pair: tuple[str, str],
        own_splits: OwnSplits,
        trees: FullTrees | None,
        readout: Readout | None = None,
    ) -> "TreeScorer":
        if link.name not in pair:
            return TreeScorer(pair, own_splits)
        (peer,) = set(pair) - {link.name}
        transfers = await Transfers.start(Lockstep(link, peer))
        scorer = TreeScorer(pair, own_splits, trees, transfers, readout)
        await scorer.restock()
        return scorer

    async def score(self, request: ScoringRequest, own: Array) -> Columns:
        shares = await self._share_of_sums(request, own, self.trees)
        if shares is None or self.trees is None:
            return {}
        sums = await self._open(request.link, shares, self.trees.shape)
        return {} if sums is None or self.readout is None else self.readout.columns(sums)

    async def explain(
        self, request: ScoringRequest, own: Array, _table: Table, widths: Mapping[str, int]
    ) -> Explained | None:
        """The blends' sums stay shared: only the effects that they add up to are opened."""
        blends, trees, pieces = Blends(widths), self.trees.widened() if self.trees else None, []
        for piece, sides in enumerate(blends.sides(request.link.name, self.own_splits, own)):
            shares = await self._share_of_sums(replace(request, piece=piece), sides, trees)
            if shares is not None:
                pieces.append(blends.figures(shares))
        if trees is None:
            return None
        figures = await self._open(request.link, np.concatenate(pieces), trees.shape)
        return None if figures is None or self.readout is None else self.readout.explained(figures)

    async def _share_of_sums(
        self, request: ScoringRequest, own: Array, trees: FullTrees | None
    ) -> Array | None:
        """A partner outside the pair only gives its sides."""
        link, (holder, second) = request.link, self.pair
        if trees is None or self.transfers is None:
            packed = np.packbits(own, axis=1)
            link.send(
                holder, MaskedResult(packed ^ request.masks(second).integers(packed.shape, "u1"))
            )
            return None
        shape, sides = trees.shape, {link.name: own}
        for name in link.members:
            if name not in self.pair:
                splits = shape.nodes_of(name).sum()
                sides[name] = await self._share_of_sides(request, name, len(own), splits)
        return np.concatenate(
            [await trees.fold(self.transfers, placed) for placed in shape.placed(sides)]
        )

    async def _open(self, link: Link, shares: Array, shape: ForestShape) -> Array | None:
        """To the label holder."""
        holder, second = self.pair
        if link.name == second:
            # The bits above the ring are not random.
            link.send(holder, MaskedResult(shape.signed(shares).view(np.uint64)))
            return None
        return shape.signed(shares + await receive_masked(link, second, shares.shape, np.uint64))

    async def restock(self) -> None:
        """The label holder goes first, so that the partner's last answer does not wait for this."""
        if self.trees is None or (transfers := self.transfers) is None:
            return
        least = max(_TRANSFERS_IN_STOCK, self.trees.shape.owners.size)
        if min(transfers.sender.available, transfers.receiver.available) >= least:
            return
        line, peer = transfers.steps.line, transfers.steps.peer
        if peer != self.pair[0]:
            line.send(peer, Trees(transfers.sender.extend(2 * least)))
        levels = (await line.receive(peer, Trees)).levels
        with blaming(peer):
            transfers.receiver.extend(2 * least, levels)
        if peer == self.pair[0]:
            line.send(peer, Trees(transfers.sender.extend(2 * least)))

    async def _share_of_sides(
        self, request: ScoringRequest, partner: str, rows: int, splits: int
    ) -> Array:
        size = rows, -(-splits // 8)
        if request.link.name == self.pair[0]:
            packed = await receive_masked(request.link, partner, size, np.uint8)
        else:
            packed = request.masks(partner).integers(size, np.uint8)
        return np.unpackbits(packed, axis=1, count=splits).view(bool)


def _distinct(flags: Array) -> tuple[Array, Array]:
    """The different rows of some flags, and which of them each row is."""
    packed = np.packbits(flags, axis=1)
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return flags[first], which


def _leaves_of_blends(real: Array, is_real: Array, typical: Array) -> Array:
    """In one tree, the leaf that each blend of each row reaches: (blends, rows)."""
    rows, blends = np.arange(len(real)), np.arange(len(is_real))[:, None]
    nodes = np.zeros((len(blends), len(rows)), np.int32)
    for _ in range(len(typical).bit_length()):
        nodes = 2 * nodes + 2 - np.where(is_real[blends, nodes], real[rows, nodes], typical[nodes])
    return nodes - len(typical)


async def _products(transfers: Transfers, words: Array, bits: Array, ring: int) -> list[Array]:
    """Shares of these words times the peer's bits, and of these bits times the peer's words."""
    steps, widths, outputs = transfers.steps, np.array([ring]), words.shape[-1]
    jobs = [
        transfers.offer_words(words.reshape(-1, outputs), widths, outputs),
        transfers.choose_words(bits.reshape(-1, 1), widths, outputs),
    ]
    order = 1 if steps.line.name < steps.peer else -1  # one's offer meets the other's choice
    offered, chosen = (await steps.together(jobs[::order]))[::order]
    return [offered.reshape(words.shape), chosen.reshape(*bits.shape[:-1], outputs)]
