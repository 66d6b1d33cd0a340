import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.crypto.packing import centred, pack_bits, pack_signed, unpack_bits, unpack_signed
from fedguild.errors import ProtocolError

quick = settings(max_examples=60, deadline=None, derandomize=True)


@quick
@given(st.integers(1, 64), st.integers(0, 140))
def test_packed_bits_are_the_digits_of_one_long_number(bits, count):
    values = np.random.default_rng(count).integers(-(2**63), 2**63, count)
    digits = [value % 2**bits for value in values.tolist()]
    number = sum(digit << place * bits for place, digit in enumerate(digits))
    packed = pack_bits(values, bits)
    assert packed == number.to_bytes(-(-count * bits // 8), "little")
    assert unpack_bits(packed, bits, count).tolist() == digits


@pytest.mark.parametrize("bits", [1, 22, 48])
def test_long_vectors_are_packed_without_seams(bits):
    values = np.random.default_rng(bits).integers(2**bits, size=300_001)
    digits = (values[:, None] >> np.arange(bits) & 1).astype(np.uint8)
    packed = pack_bits(values, bits)
    assert packed == np.packbits(digits, bitorder="little").tobytes()
    assert np.array_equal(unpack_bits(packed, bits, len(values)), values)


@pytest.mark.parametrize("bits", [8, 31, 32, 33, 48])
def test_centring_wraps_at_half_the_range(bits):
    half = 1 << bits - 1
    values = np.array([0, half - 1, half, 2 * half - 1, 2 * half], np.uint64)
    assert centred(values, bits).tolist() == [0, half - 1, -half, -1, 0]


@quick
@given(st.lists(st.tuples(st.integers(-63, 63), st.integers(-63, 63))))
def test_signed_slots_add_independently(pairs):
    total = sum(pack_signed([pair[side] for pair in pairs], 8) for side in (0, 1))
    assert unpack_signed([total], 8, len(pairs)) == [a + b for a, b in pairs]


def test_what_does_not_fit_is_refused():
    with pytest.raises(OverflowError):
        pack_signed([128], 8)
    with pytest.raises(ProtocolError, match="overflowed"):
        unpack_signed([1 << 15], 8, 2)
    with pytest.raises(ProtocolError, match="not 3 values of 12 bits"):
        unpack_bits(bytes(4), 12, 3)
