"""Matrix products of shared arrays, each in three round trips.

A product of sums of shares has terms that one party works out alone, and cross terms, which go
through `crypto.shared_product`. A matrix that one party owns is never sent, so the bytes grow only
with the square root of the work.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fedguild.crypto.banded import Banded, bands_of
from fedguild.crypto.packing import centred
from fedguild.crypto.shared_product import ProductPlan, plan_product
from fedguild.mpc.array import Shared, Side, concatenate, encode
from fedguild.mpc.session import Session, ring_for
from fedguild.wire import Array

_OTHER = {Side.FIRST: Side.SECOND, Side.SECOND: Side.FIRST}
_SQUARE_SCALE = 3


async def matmul(
    mpc: Session, a: Shared, b: Shared, *, scale: int, bound: float = math.inf
) -> Shared:
    """`a @ b`, with NumPy's broadcasting of leading axes. `bound` is a claim about the result."""
    lengths = (min(x.norm, x.bound * math.sqrt(a.shape[-1])) for x in (a, b))
    result = _Result(mpc, a.scale + b.scale, scale, min(bound, math.prod(lengths)))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (np.broadcast_to(x.words, batch + x.shape[-2:]) for x in (a, b))
    total = np.zeros((*batch, a.shape[-2], b.shape[-1]), np.uint64)
    if _has_words(a, mpc.side) and _has_words(b, mpc.side):
        total += result.own_term(left @ right)

    async def add(side: Side, index: tuple[int, ...]) -> None:
        factors = _Factor.of(a, left[index]), _Factor.of(b, right[index])
        term = await result.cross(side, *factors)
        total[index] += term

    sides = [side for side in _OTHER if _has_words(a, side) and _has_words(b, _OTHER[side])]
    await mpc.together([add(side, index) for side in sides for index in np.ndindex(batch)])
    return await result.of(total)


async def marked_sums(
    mpc: Session, marks: Banded, values: Shared, *, scale: int, bound: float
) -> Shared:
    """`marks @ values`, where one of the pair owns the values and the other has the 0/1 marks."""
    assert values.owner is not None
    result = _Result(mpc, values.scale, scale, bound)
    words = Banded(marks.shape, lambda band: marks[band].astype(np.uint64, "C"))
    total = await result.banded(_OTHER[values.owner], words, values.words, bits=2, norm=math.inf)
    if mpc.side is Side.CLEAR:
        total += result.own_term(words[:] @ values.words)
    return await result.of(total)


async def gram(mpc: Session, blocks: Sequence[Shared], *, scale: int, bound: float) -> Shared:
    """`X.T @ X`, where X is the blocks side by side, all at one scale."""
    width = sum(block.shape[1] for block in blocks)
    runs = bands_of((len(blocks[0]), width))
    result = _Result(mpc, 2 * blocks[0].scale, scale, bound, len(runs))
    total = np.zeros((width, width), np.uint64)
    for run in runs:
        (left, first), (right, second), (own, mine) = (
            _columns([block[run] for block in blocks], side) for side in (*_OTHER, mpc.side)
        )
        term = await result.cross(Side.FIRST, first.T, second)
        total[np.ix_(left, right)] += term
        total[np.ix_(right, left)] += term.T
        total[np.ix_(own, own)] += result.own_term(mine.words.T @ mine.words)
    return await result.of(total)


async def square_and_product(
    mpc: Session, symmetric: Shared, other: Shared, *, scale: int, bound: float
) -> tuple[Shared, Shared]:
    """`S @ S` and `other @ S`, for shares that are symmetric too. S is encrypted once for both."""
    width, both = len(symmetric), concatenate([symmetric, other])
    result = _Result(mpc, both.scale + symmetric.scale, scale, bound)
    right = _Factor(symmetric.words)
    total, reverse = await mpc.both(
        result.cross(Side.FIRST, _Factor(both.words), right),
        result.cross(Side.SECOND, _Factor(both.words[width:]), right),
    )
    total = total + np.vstack([total[:width].T, reverse])
    if mpc.side is not Side.BYSTANDER:
        total += result.own_term(both.words @ symmetric.words)
    products = await result.of(total)
    return products[:width], products[width:]


def shortened(block: Shared, *, scale: int, norm: float) -> Shared:
    """Its owner rounds a block, and shrinks any longer column or row, for cheaper products."""
    if block.owner is None:
        return block
    words = block.words
    if _has_words(block, block.side):
        values = words.view(np.int64) * block.unit
        for axis in (0, 1):
            values /= (np.linalg.norm(values, axis=axis, keepdims=True) / norm).clip(min=1)
        words = encode(values, scale)
    rounded = norm + 2.0**-scale * math.sqrt(max(block.shape)) / 2
    return Shared(words, scale, rounded, block.side, block.owner, rounded)


async def weighted_grams(
    mpc: Session, blocks: Sequence[Shared], weights: Shared, *, scale: int, bound: float
) -> Shared:
    """`X.T @ diag(w) @ X` for each column w of the weights: an array (columns, d, d)."""
    result = _Result(mpc, 2 * blocks[0].scale + weights.scale, scale, bound)
    (rows, count), width = weights.shape, sum(block.shape[1] for block in blocks)
    total = np.zeros((count, width, width), np.uint64)

    async def add_pairs(side: Side) -> None:
        """One party's columns twice, and the other's share of the weights."""
        places, x = _columns(blocks, side)
        upper, lower = np.triu_indices(len(places))
        columns = np.ascontiguousarray(x.words.T) if mpc.side is side else x.words.T
        pairs = Banded((len(upper), rows), lambda band: columns[upper[band]] * columns[lower[band]])
        term = await result.banded(side, pairs, weights.words, bits=2 * x.bits - 1, norm=x.norm**2)
        total[:, places[upper], places[lower]] += term.T
        total[:, places[lower], places[upper]] += term.T * (upper != lower)

    async def add_mixed(side: Side) -> None:
        """One party's columns, and the other's columns times its share of the weights."""
        (left, x), (right, y) = _columns(blocks, side), _columns(blocks, _OTHER[side])
        weighted = (weights.words[:, :, None] * y.words[:, None]).reshape(rows, -1)
        term = await result.cross(side, x.T, _Factor(weighted))
        term = term.reshape(len(left), count, len(right)).swapaxes(0, 1)
        total[:, left[:, None], right] += term
        total[:, right[:, None], left] += term.mT

    await mpc.together([add(side) for add in (add_pairs, add_mixed) for side in _OTHER])
    own, mine = _columns(blocks, mpc.side)
    for matrix, w in zip(total, weights.words.T, strict=True):
        matrix[np.ix_(own, own)] += result.own_term((mine.words.T * w) @ mine.words)
    return await result.of(total)


async def weighted_squares(
    mpc: Session, block: Shared, weights: Shared, *, scale: int, bound: float
) -> Shared:
    """`(block**2).T @ weights`, for a block with an owner. Squares are rounded, without bias."""
    assert block.owner is not None
    (rows, width), shift = block.shape, 2 * block.scale - _SQUARE_SCALE
    result = _Result(mpc, _SQUARE_SCALE + weights.scale, scale, bound)
    dither = np.random.default_rng(0).integers(0, 2**shift, rows, np.uint64)
    squares = Banded((width, rows), lambda band: np.square(block.words.T[band]) + dither >> shift)
    total = np.zeros((width, weights.shape[1]), np.uint64)
    for band in bands_of(squares.shape) if _has_words(block, mpc.side) else ():
        total[band] = result.own_term(squares[band] @ weights.words)
    norm = math.ldexp(block.norm**2, _SQUARE_SCALE) + math.sqrt(max(rows, width))
    bits = max(2 * block.bits - shift, 0) + 2
    return await result.of(
        total + await result.banded(block.owner, squares, weights.words, bits=bits, norm=norm)
    )


@dataclass(frozen=True)
class _Factor:
    """One party's words, with what is public about their size as signed integers."""

    words: Array
    bits: int = 64
    norm: float = math.inf

    @staticmethod
    def of(array: Shared, words: Array) -> "_Factor":
        if array.owner is None:
            return _Factor(words)
        return _Factor(words, array.bits + 1, math.ldexp(array.norm, array.scale))

    @property
    def T(self) -> "_Factor":
        return replace(self, words=self.words.T)


class _Result:
    """The format of a sum of products. Its terms are added in the top bits of words."""

    def __init__(
        self, mpc: Session, exact_scale: int, scale: int, bound: float, runs: int = 1
    ) -> None:
        """The noise of so many `runs` of cross terms adds up."""
        self._mpc, self._exact_scale, self._scale = mpc, exact_scale, scale
        self._bound = bound + 2.0**-scale  # the ciphers' noise
        self._ring = ring_for(self._bound, exact_scale, min(scale, exact_scale))
        self._fraction_scale = exact_scale + 64 - self._ring
        self._precision = self._ring - exact_scale + scale + math.ceil(math.log2(runs) / 2)

    def own_term(self, words: Array) -> Array:
        self._mpc.check_claim(words, self._exact_scale, self._bound)
        return self._as_fractions(words)

    def _as_fractions(self, words: Array) -> Array:
        return np.asarray(words << 64 - self._ring)

    async def cross(self, side: Side, left: _Factor, right: _Factor) -> Array:
        """`side`'s left factor times the other party's right one. The cheaper one is encrypted."""
        if not left.words.size or not right.words.size:
            return np.zeros((len(left.words), right.words.shape[1]), np.uint64)
        costs = {}
        for flipped, (plain, hidden) in enumerate([(left, right), (right.T, left.T)]):
            with suppress(OverflowError):
                shape = *plain.words.shape, hidden.words.shape[1]
                costs[flipped] = self._plan(shape, plain.bits, plain.norm).cost
        flipped = min(costs, key=costs.__getitem__, default=0)
        holder, plain, hidden = (_OTHER[side], right.T, left.T) if flipped else (side, left, right)
        matrix = Banded(plain.words.shape, plain.words.__getitem__)
        term = await self.banded(holder, matrix, hidden.words, bits=plain.bits, norm=plain.norm)
        return term.T if flipped else term

    async def banded(
        self, holder: Side, matrix: Banded, hidden: Array, *, bits: int, norm: float
    ) -> Array:
        """The holder's matrix times the other party's `hidden` words, which are encrypted."""
        if not matrix.shape[0]:
            return np.zeros((0, hidden.shape[1]), np.uint64)

        def signed(band: slice | Array) -> Array:
            words = matrix[band]
            return centred(words, self._ring) if bits > self._ring else words.view(np.int64)

        plan = self._plan((*matrix.shape, hidden.shape[1]), bits, norm)
        if self._mpc.side is holder:
            return await self._mpc.backend.cross(holder, Banded(matrix.shape, signed), plan)
        return await self._mpc.backend.cross(holder, self._as_fractions(hidden), plan)

    async def of(self, total: Array) -> Shared:
        return await self._mpc.from_ring(total, self._fraction_scale, self._bound, self._scale)

    def _plan(self, shape: tuple[int, ...], bits: int, norm: float) -> ProductPlan:
        return plan_product(shape, bits=min(bits, self._ring), precision=self._precision, norm=norm)


def _has_words(array: Shared, side: Side) -> bool:
    return side is Side.CLEAR or (side is not Side.BYSTANDER and array.owner in (None, side))


def _columns(blocks: Sequence[Shared], side: Side) -> tuple[Array, _Factor]:
    """The places of the columns in which that side has words, and this party's words there."""
    used = [_has_words(block, side) and block.shape[1] > 0 for block in blocks]
    factors = [_Factor.of(b, b.words) for b, kept in zip(blocks, used, strict=True) if kept]
    words = np.hstack([blocks[0].words[:, :0], *(factor.words for factor in factors)])
    bits = max((factor.bits for factor in factors), default=1)
    places = np.flatnonzero(np.repeat(used, [block.shape[1] for block in blocks]))
    return places, _Factor(words, bits, math.hypot(*(factor.norm for factor in factors)))
