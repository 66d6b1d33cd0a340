"""Many small integers in one large one, or in as few bytes as their width allows."""

import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from fedguild.errors import ProtocolError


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
