"""What a backend provides, and the form in which batches enter and leave it."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.uint8]
"""One little-endian number a row. It is also the wire form; index and concatenate it freely."""

Elements: TypeAlias = NDArray[Any]
"""A backend's own form of a batch, with one number at each position of the first axis."""

Index: TypeAlias = NDArray[np.int64]
Table: TypeAlias = Callable[[Index], Elements]


class Ring(Hashable, Protocol):
    """Arithmetic modulo one odd number."""

    def enter(self, numbers: Numbers) -> Elements:
        """Convert numbers that are `width_of(modulus)` bytes wide."""

    def leave(self, elements: Elements) -> Numbers:
        """Convert back, fully reduced."""

    def products(self, elements: Elements, index: Index) -> Elements:
        """For each row of `index`, the product of the elements that it lists."""

    def tabulate(self, elements: Elements) -> Table:
        """`products` of these elements, prepared for using each of them many times."""

    def power(self, elements: Elements, exponent: int) -> Elements:
        """Every element to the same positive power."""


def width_of(modulus: int) -> int:
    """Bytes in a row of residues: whole 64-bit words."""
    return -(-modulus.bit_length() // 64) * 8


def from_integers(values: Iterable[int], width: int) -> Numbers:
    joined = bytearray().join(value.to_bytes(width, "little") for value in values)
    return np.frombuffer(joined, np.uint8).reshape(-1, width)


def to_integers(numbers: Numbers) -> list[int]:
    """The rows as gmpy2 integers, which behave like `int` and multiply faster."""
    data, width = numbers.tobytes(), numbers.shape[1]
    return [mpz.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]
