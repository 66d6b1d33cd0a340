"""The backend for large jobs on any processor. Importing it loads numba.

It is portable.py with its table products compiled, on 64-bit words, so that they use all cores.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gmpy2
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import pack_array
from numba.extending import intrinsic

from fedguild.crypto.kernels import kernel
from fedguild.crypto.modular.portable import PortableRing
from fedguild.crypto.modular.ring import Elements, Index, from_integers, to_integers
from fedguild.crypto.parallel import map_slices
from fedguild.wire import Array

_BLOCK = 8  # words in one unrolled step
_ROWS_A_THREAD = 32
_WORD_BITS = 64
_WORD, _WIDE = ir.IntType(_WORD_BITS), ir.IntType(3 * _WORD_BITS)
_TOTAL = types.UniTuple(types.uint64, 3)
_ZERO, _ONE = np.uint64(0), np.uint64(1)


class WordRing(PortableRing):
    def split_table(
        self, short: Elements, logarithms: Elements, n: int
    ) -> Callable[[Index], tuple[Elements, Elements]]:
        size = -(-n.bit_length() // (_BLOCK * _WORD_BITS)) * _BLOCK
        pairs = np.hstack([_words(short, size), _words(logarithms, size)])
        modulus = _between_zeros(self._modulus, 2 * size + 1)
        inverse = np.uint64(pow(-int(self._modulus), -1, 1 << _WORD_BITS))

        def look_up(index: Index) -> tuple[Elements, Elements]:
            if index.size and not 0 <= index.min() <= index.max() < len(pairs):
                raise IndexError("an index points outside the table")
            # Each multiplication divides by 2 ** (64 * size), and this start makes up for all.
            start = gmpy2.powmod(2, _WORD_BITS * size * index.shape[1], self._modulus)
            products = np.tile(_between_zeros(start, 2 * size + 1), (len(index), 1))
            sums = np.zeros((len(index), size + 1), np.uint64)
            rows = np.ascontiguousarray(index)
            map_slices(
                lambda part: _accumulate(
                    pairs, rows[part], modulus, inverse, products[part], sums[part]
                ),
                len(index),
                _ROWS_A_THREAD,
            )
            return _integers(products[:, _BLOCK:-_BLOCK]), _integers(sums)

        return look_up


def _words(values: Any, size: int) -> Array:
    return from_integers(values, 8 * size).view(np.uint64)


def _between_zeros(value: int, size: int) -> Array:
    return np.pad(_words([value], size)[0], _BLOCK)


def _integers(words: Array) -> Elements:
    return np.fromiter(to_integers(words.view(np.uint8)), object)


def _emit_sum(builder: Any, total: Any, pairs: Iterable[tuple[Any, Any]]) -> Any:
    """The total plus each pair's product. A total is three words, lowest first."""
    shifts = [_WIDE(place * _WORD_BITS) for place in range(3)]
    joined = _WIDE(0)
    for place, shift in enumerate(shifts):
        part = builder.zext(builder.extract_value(total, place), _WIDE)
        joined = builder.or_(joined, builder.shl(part, shift))
    for pair in pairs:
        joined = builder.add(joined, builder.mul(*(builder.zext(each, _WIDE) for each in pair)))
        parts = [builder.trunc(builder.lshr(joined, shift), _WORD) for shift in shifts]
        # An empty instruction that needs the total now. LLVM would otherwise do all of the
        # multiplications first, and keep their results on the stack.
        builder.asm(ir.FunctionType(ir.VoidType(), [_WORD] * 3), "", "r,r,r", parts, True)
    return pack_array(builder, parts)


@intrinsic  # type: ignore[untyped-decorator]
def _add_product(_typing: Any, total: Any, left: Any, right: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_sum(builder, arguments[0], [arguments[1:]])

    return _TOTAL(_TOTAL, types.uint64, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _add_block(_typing: Any, total: Any, left: Any, low: Any, right: Any, high: Any) -> Any:
    """Adds `left[low + step] * right[high - step]` for each step of a block."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def words(kind: Any, array: Any, start: Any, direction: int) -> Iterator[Any]:
            first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
            for step in range(_BLOCK):
                yield builder.load(builder.gep(first, [_WORD(direction * step)]))

        sofar, rising, first, falling, last = arguments
        pairs = zip(words(left, rising, first, 1), words(right, falling, last, -1), strict=True)
        return _emit_sum(builder, sofar, pairs)

    are_contiguous = left.layout == right.layout == "C"
    return (_TOTAL(_TOTAL, left, low, right, high), generate) if are_contiguous else None


@kernel
def _multiply(number: Array, factor: Array, modulus: Array, inverse: Any, quotient: Array) -> None:
    """Montgomery's product with a short factor, in place and column by column.

    Nothing is subtracted, so `number` grows by at most one modulus: its top word has room for it.
    It and the modulus have a block of zeros at each end, which the unrolled steps run into.
    """
    size, length, total = len(quotient), len(number) - 2 * _BLOCK, (_ZERO, _ZERO, _ZERO)
    quotient[:] = 0
    for column in range(size + length):
        first, last = max(0, column - length + 1), min(column, size - 1)
        for block in range(first // _BLOCK, last // _BLOCK + 1):
            low, high = block * _BLOCK, _BLOCK + column - block * _BLOCK
            total = _add_block(total, factor, low, number, high)
            total = _add_block(total, quotient, low, modulus, high)
        if column < size:
            quotient[column] = total[0] * inverse
            total = _add_product(total, quotient[column], modulus[_BLOCK])
        else:
            number[_BLOCK + column - size] = total[0]
        total = (total[1], total[2], _ZERO)


@kernel
def _accumulate(
    pairs: Array, index: Index, modulus: Array, inverse: Any, products: Array, sums: Array
) -> None:
    """For each row of `index`, multiply the first halves of those pairs, and add the second."""
    size = pairs.shape[1] // 2
    quotient = np.empty(size, np.uint64)
    for row in range(len(index)):
        for entry in index[row]:
            total = (_ZERO, _ZERO, _ZERO)
            for place in range(size):
                total = _add_product(total, sums[row, place], _ONE)
                total = _add_product(total, pairs[entry, size + place], _ONE)
                sums[row, place], total = total[0], (total[1], _ZERO, _ZERO)
            sums[row, size] += total[0]
            _multiply(products[row], pairs[entry], modulus, inverse, quotient)
