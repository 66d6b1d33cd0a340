"""Arrays of secret shares, and what a party can do with them alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedguild.wire import Array

MOST_BITS = 62  # of a value's magnitude; the sign and truncation need the other two


class Side(Enum):
    """Who holds an array. A bystander gives inputs and gets outputs, and holds zeros."""

    FIRST = "first"
    SECOND = "second"
    BYSTANDER = "bystander"
    CLEAR = "clear"

    @property
    def adds_constants(self) -> bool:
        return self in (Side.FIRST, Side.CLEAR)


def encode(values: ArrayLike, scale: int) -> Array:
    """The words that stand for these numbers."""
    # As exact as np.ldexp, which is ten times slower without AVX-512.
    steps = np.atleast_1d(np.multiply(values, 2.0**scale, dtype=float))
    return np.asarray(np.rint(steps, out=steps).astype(np.int64).view(np.uint64))


def magnitude_bits(bound: float, scale: int) -> int:
    """The least b such that every value within the bound is, as an integer, below 2**b."""
    return math.ceil(math.ldexp(bound, scale)).bit_length()


@dataclass(frozen=True, eq=False)
class Shared:
    """One party's share of an array of fixed-point numbers, with at least one axis.

    The two parties' `words` add up, modulo 2**64, to the values times 2**`scale`. All else is
    public. No value is larger than `bound`: each operation works out its result's, and raises
    OverflowError if that would not fit, whatever the data. If one party knows the values, it is the
    `owner` and the other's words are zero; no row or column of it is then longer than `norm`.
    """

    words: Array
    scale: int
    bound: float
    side: Side
    owner: Side | None = None
    norm: float = math.inf

    def __post_init__(self) -> None:
        if self.bits > MOST_BITS:
            raise OverflowError(f"values up to {self.bound:g} do not fit at scale {self.scale}")
        if self.side is Side.CLEAR and self.words.size:
            largest = math.ldexp(float(np.abs(self.words.view(np.int64)).max()), -self.scale)
            if largest > self.bound + self.unit / 2:
                raise OverflowError(f"a value of {largest:g} passes its bound of {self.bound:g}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.words.shape)

    @property
    def bits(self) -> int:
        return magnitude_bits(self.bound, self.scale)

    @property
    def unit(self) -> float:
        return 2.0**-self.scale

    @property
    def mT(self) -> "Shared":
        return replace(self, words=self.words.mT)

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, index: Any) -> "Shared":
        """An index that may repeat values forgets the norm. `rows` keeps it."""
        parts = index if isinstance(index, tuple) else (index,)
        simple = all(part is None or isinstance(part, int | slice) for part in parts)
        words = np.atleast_1d(self.words[index])
        return replace(self, words=words, norm=self.norm if simple else math.inf)

    def rows(self, chosen: Array) -> "Shared":
        """Those that a mask marks."""
        words = self.words
        if not any(words.strides):  # the zeros of a party that has no words take no memory
            return replace(self, words=words[: np.count_nonzero(chosen)])
        if np.isfortran(words):
            return replace(self, words=np.compress(chosen, words.T, axis=-1).T)
        return replace(self, words=np.compress(chosen, words, axis=0))

    def reshape(self, *shape: int) -> "Shared":
        return self.rearranged(lambda words: words.reshape(shape))

    def rearranged(self, move: Callable[[Array], Array]) -> "Shared":
        """`move` may reorder, repeat and drop values, and add zeros."""
        return replace(self, words=move(self.words), norm=math.inf)

    def within(self, bound: float) -> "Shared":
        """Claim a bound that follows from the mathematics. The cleartext backend checks it."""
        return replace(self, bound=min(self.bound, bound))

    def at_scale(self, scale: int) -> "Shared":
        """The same values with more bits after the point. `Session.truncate` drops bits."""
        if scale == self.scale:
            return self
        return replace(self, words=self.words << np.uint64(scale - self.scale), scale=scale)

    def ldexp(self, exponent: int) -> "Shared":
        """Times 2**exponent, exactly."""
        factor = 2.0**exponent
        return replace(
            self, scale=self.scale - exponent, bound=self.bound * factor, norm=self.norm * factor
        )

    def constant(self, values: ArrayLike, scale: int | None = None) -> "Shared":
        """Public values as an array of the same party, by default at the same scale."""
        scale = self.scale if scale is None else scale
        words = encode(values, scale)
        bound = math.ldexp(float(np.abs(words.view(np.int64)).max(initial=0)), -scale)
        return Shared(words * self.side.adds_constants, scale, bound, self.side, Side.FIRST)

    def __add__(self, other: "Shared | ArrayLike") -> "Shared":
        if not isinstance(other, Shared):
            other = self.constant(other, max(self.scale, 0))
        scale = max(self.scale, other.scale)
        words = self.at_scale(scale).words + other.at_scale(scale).words
        owner = self.owner if self.owner is other.owner else None
        return Shared(words, scale, self.bound + other.bound, self.side, owner)

    def __neg__(self) -> "Shared":
        return replace(self, words=-self.words)

    def __sub__(self, other: "Shared | ArrayLike") -> "Shared":
        return self + (-other if isinstance(other, Shared) else np.negative(other, dtype=float))

    def __rsub__(self, other: float) -> "Shared":
        return -self + other

    def __mul__(self, integers: ArrayLike) -> "Shared":
        """Times public whole numbers."""
        factors = np.asarray(integers).astype(np.int64, casting="safe")
        bound = self.bound * float(np.abs(factors).max(initial=0))
        words = self.words * factors.view(np.uint64)
        return Shared(words, self.scale, bound, self.side, self.owner)

    def times(self, factors: ArrayLike, bits: int = 20) -> "Shared":
        """Times public numbers, the largest of which keeps this many significant bits."""
        exponent = bits - math.frexp(float(np.abs(factors).max()))[1]
        return (self * encode(factors, exponent).view(np.int64)).ldexp(-exponent)

    def odd(self) -> "Bits":
        """The last bit of each value."""
        return Bits(self.words & 1 == 1, self.side)

    def sum(self, axis: int = -1) -> "Shared":
        return self._added_up(np.atleast_1d(self.words.sum(axis)), axis)

    def cumsum(self, axis: int = -1) -> "Shared":
        return self._added_up(self.words.cumsum(axis), axis)

    def _added_up(self, words: Array, axis: int) -> "Shared":
        return Shared(words, self.scale, self.bound * self.shape[axis], self.side, self.owner)


@dataclass(frozen=True, eq=False)
class Bits:
    """One party's share of an array of truth values. The two parties' `shares` XOR to them."""

    shares: Array
    side: Side

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.shares.shape)

    def __getitem__(self, index: Any) -> "Bits":
        return Bits(np.atleast_1d(self.shares[index]), self.side)

    def __xor__(self, other: "Bits") -> "Bits":
        return Bits(self.shares ^ other.shares, self.side)

    def __invert__(self) -> "Bits":
        return Bits(self.shares ^ self.side.adds_constants, self.side)


def concatenate(arrays: Sequence[Shared], axis: int = 0) -> Shared:
    scale, first = max(array.scale for array in arrays), arrays[0]
    words = np.concatenate([array.at_scale(scale).words for array in arrays], axis)
    owner = first.owner if all(array.owner is first.owner for array in arrays) else None
    return Shared(words, scale, max(array.bound for array in arrays), first.side, owner)


def stack(arrays: Sequence[Shared]) -> Shared:
    return concatenate([array[None] for array in arrays])
