"""The backend for processors with AVX-512 IFMA. Importing it loads numba."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedguild.crypto.modular import montgomery
from fedguild.crypto.modular.ring import Elements, Index, Numbers, Table, from_integers, width_of
from fedguild.crypto.modular.tiles import LANES, LIMB_BITS, VECTOR_BYTES
from fedguild.crypto.parallel import map_slices
from fedguild.wire import Array

_MULTIPLICATIONS_A_THREAD = 8000
_MOST_LIMBS = 1016  # four terms a limb must fit in the 12 spare bits


class VectorRing:
    """A `Ring` whose elements are rows of limbs in Montgomery form."""

    def __init__(self, modulus: int) -> None:
        self._width = width_of(modulus)
        # Two bits of headroom spare the subtraction that would end each multiplication.
        bits = max(modulus.bit_length() + 2, 8 * self._width)
        self._limbs = -(-bits // (LANES * LIMB_BITS)) * LANES
        if self._limbs > _MOST_LIMBS:
            raise ValueError(f"a modulus of {modulus.bit_length()} bits is too long")
        radix = 1 << LIMB_BITS * self._limbs
        numbers = from_integers([modulus, radix * radix % modulus, 1], self._width)
        self._modulus_words = numbers[0].view(np.uint64)
        modulus_limbs, self._radix_squared, self._one = self._split(numbers)
        self._constants = _aligned_zeros(1 + self._limbs, LANES)
        self._constants[0] = pow(-modulus, -1, 1 << LIMB_BITS)
        self._constants[1:] = modulus_limbs[:, None]

    def enter(self, numbers: Numbers) -> Elements:
        return self._scaled(self._split(numbers), self._radix_squared)

    def leave(self, elements: Elements) -> Numbers:
        words = np.zeros((len(elements), self._width // 8), np.uint64)
        montgomery.join_limbs(self._scaled(elements, self._one), words)
        words[(words == self._modulus_words).all(axis=1)] = 0  # the only unreduced result
        return words.view(np.uint8)

    def products(self, elements: Elements, index: Index) -> Elements:
        if not index.shape[1] or (
            index.size and not 0 <= index.min() <= index.max() < len(elements)
        ):
            raise IndexError("an index points outside the batch")
        elements = self._contiguous(elements)
        addresses = _addresses(elements, index)
        return self._run(montgomery.products, addresses, index.shape[1], montgomery.FIRST_FACTOR)

    def tabulate(self, elements: Elements) -> Table:
        return partial(self.products, elements)

    def power(self, elements: Elements, exponent: int) -> Elements:
        elements, steps = self._contiguous(elements), montgomery.power_steps(exponent)
        return self._run(
            lambda blocks, *rest: montgomery.powers(blocks, steps, *rest),
            _addresses(elements, np.arange(len(elements))[:, None]),
            len(steps) + 1,
            steps.max(initial=montgomery.FIRST_FACTOR),
        )

    def _split(self, numbers: Numbers) -> Elements:
        if numbers.dtype != np.uint8 or numbers.shape[1:] != (self._width,):
            raise ValueError(f"numbers for this modulus are rows of {self._width} bytes")
        limbs = np.zeros((len(numbers), self._limbs), np.uint64)
        montgomery.split_words(np.require(numbers, requirements=["C", "W"]).view(np.uint64), limbs)
        return limbs

    def _scaled(self, elements: Elements, factor: Array) -> Elements:
        elements = self._contiguous(elements)
        addresses = np.full((len(elements), 2), factor.ctypes.data)
        addresses[:, 0] = _addresses(elements, np.arange(len(elements)))
        return self._run(montgomery.products, addresses, 2, montgomery.FIRST_FACTOR)

    def _contiguous(self, elements: Elements) -> Elements:
        if elements.dtype != np.uint64 or elements.shape[1:] != (self._limbs,):
            raise ValueError("these elements belong to another ring")
        return np.ascontiguousarray(elements)

    def _run(
        self, kernel: Callable[..., None], addresses: Index, cost_each: int, last_slot: int
    ) -> Elements:
        """Run a kernel on all cores, for a result a row of `addresses`."""
        count, terms = addresses.shape
        padded = -(-count // LANES) * LANES
        results = _aligned_zeros(padded, self._limbs)
        rows = np.empty((padded, terms + 1), np.int64)
        rows[:count, :terms] = addresses
        rows[count:, :terms] = addresses[-1:]  # spare lanes repeat the last row
        rows[:, terms] = _addresses(results, np.arange(padded))
        blocks = np.ascontiguousarray(rows.reshape(-1, LANES, terms + 1).transpose(0, 2, 1))

        def run_part(part: slice) -> None:
            work = _aligned_zeros((last_slot + 1) * self._limbs, LANES)
            size = self._limbs * VECTOR_BYTES
            kernel(blocks[part], self._constants.ctypes.data, work.ctypes.data, size)

        map_slices(run_part, len(blocks), _MULTIPLICATIONS_A_THREAD // (LANES * cost_each))
        return results[:count]


def _addresses(elements: Elements, index: Index) -> Index:
    addresses: Index = elements.ctypes.data + index * (8 * elements.shape[1])
    return addresses


def _aligned_zeros(rows: int, columns: int) -> Array:
    """Vectors that straddle cache lines would take twice as long to move."""
    words = np.zeros(rows * columns + LANES, np.uint64)
    start = -words.ctypes.data % VECTOR_BYTES // 8
    return words[start : start + rows * columns].reshape(rows, columns)
