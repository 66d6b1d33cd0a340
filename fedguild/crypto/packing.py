"""Many small integers in one large one, or in as few bytes as their width allows."""

import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

import numpy as np

from fedguild.errors import ProtocolError
from fedguild.wire import Array

_WORD_BITS = 64
_NATIVE_BITS = (8, 16, 32)
# Rows are packed by way of their transpose, which is slow unless it stays in the cache.
_VALUES_AT_ONCE = 2**17


def pack_signed(values: Iterable[SupportsIndex], slot_bits: int) -> int:
    """One integer with a slot for each value, lowest first. Sums of such integers add by slot."""
    packed = 0
    for slot, value in enumerate(map(operator.index, values)):
        if value.bit_length() >= slot_bits:
            raise OverflowError(f"a value does not fit in a signed slot of {slot_bits} bits")
        packed += value << slot * slot_bits
    return packed


def unpack_signed(packed: Sequence[int], slot_bits: int, slots: int) -> list[int]:
    """The `slots` signed values of each integer, in one list.

    After `PublicKey.pack`, `slots` is `plaintext_bits // slot_bits`, and zeros fill the last one.
    """
    half, mask = 1 << slot_bits - 1, (1 << slot_bits) - 1
    values = []
    for rest in packed:
        for _ in range(slots):
            values.append((rest + half & mask) - half)
            rest = rest + half >> slot_bits
        if rest:
            raise ProtocolError(f"a packed value overflowed its slot of {slot_bits} bits")
    return values


def pack_rows(values: Array, bits: int, slots: int) -> Array:
    """The low `bits` bits of each value, `slots` of them to a row of little-endian words."""
    padded = np.zeros(-(-len(values) // slots) * slots, np.uint64)
    padded[: len(values)] = values
    padded &= (1 << bits) - 1
    columns = np.ascontiguousarray(padded.reshape(-1, slots).T)
    words = np.zeros((-(-slots * bits // _WORD_BITS), columns.shape[1]), "<u8")
    for slot, column in enumerate(columns):
        word, shift = divmod(slot * bits, _WORD_BITS)
        words[word] |= column << shift
        if shift + bits > _WORD_BITS:
            words[word + 1] |= column >> _WORD_BITS - shift
    return np.ascontiguousarray(words.T)


def unpack_rows(rows: Array, bits: int, slots: int) -> Array:
    """The inverse of `pack_rows`, as uint64, with the zeros that filled the last row."""
    words = np.ascontiguousarray(rows.T)
    columns = np.empty((slots, len(rows)), np.uint64)
    for slot, column in enumerate(columns):
        word, shift = divmod(slot * bits, _WORD_BITS)
        np.right_shift(words[word], shift, out=column)
        if shift + bits > _WORD_BITS:
            column |= words[word + 1] << _WORD_BITS - shift
    columns &= (1 << bits) - 1
    return columns.T.ravel()


def pack_bits(values: Array, bits: int) -> bytes:
    """The low `bits` bits of each value, end to end."""
    if bits in _NATIVE_BITS:
        return values.astype(f"<u{bits // 8}", copy=False).tobytes()
    runs = (values[at : at + _VALUES_AT_ONCE] for at in range(0, len(values), _VALUES_AT_ONCE))
    return b"".join(
        pack_rows(run, bits, _WORD_BITS).tobytes()[: -(-len(run) * bits // 8)] for run in runs
    )


def unpack_bits(data: bytes, bits: int, count: int) -> Array:
    """The inverse of `pack_bits`, unsigned and possibly read-only."""
    if len(data) != -(-count * bits // 8):
        raise ProtocolError(f"{len(data):,} bytes are not {count:,} values of {bits} bits")
    if bits in _NATIVE_BITS:
        return np.frombuffer(data, f"<u{bits // 8}")
    rows = np.frombuffer(data + bytes(-len(data) % (8 * bits)), "<u8").reshape(-1, bits)
    values = np.empty(len(rows) * _WORD_BITS, np.uint64)
    for at in range(0, count, _VALUES_AT_ONCE):
        some = rows[at // _WORD_BITS : (at + _VALUES_AT_ONCE) // _WORD_BITS]
        values[at : at + _VALUES_AT_ONCE] = unpack_rows(some, bits, _WORD_BITS)
    return values[:count]


def centred(values: Array, bits: int) -> Array:
    """The values modulo 2**bits in [-2**(bits-1), 2**(bits-1)): int32 if that fits, or int64."""
    result: Array = values.astype(np.int32 if bits <= 32 else np.int64)
    if spare := 8 * result.itemsize - bits:
        result <<= spare
        result >>= spare
    return result
