import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError

from fedguild.crypto.modular.backends import has_vector_instructions
from fedguild.crypto.psi_ladder import Ladder, _join

pytestmark = pytest.mark.skipif(not has_vector_instructions(), reason="needs AVX-512 IFMA")

PRIME = 2**255 - 19
EDGES = [
    (base + step) % 2**256
    for base in (0, PRIME, 2**255, *(2 ** (51 * limb) for limb in range(1, 5)))
    for step in range(-3, 4)
]


def libsodium(scalar, point):
    try:
        return crypto_scalarmult(scalar, point)
    except CryptoError:
        return bytes(32)


def assert_agrees(scalar, points):
    products = Ladder(scalar)(np.frombuffer(b"".join(points), np.uint8).reshape(-1, 32))
    assert list(map(bytes, products)) == [libsodium(scalar, point) for point in points]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.binary(min_size=32, max_size=32),
    st.lists(st.binary(min_size=32, max_size=32), min_size=1, max_size=20),
)
def test_any_scalar_and_points_agree_with_libsodium(scalar, points):
    assert_agrees(scalar, points)


@pytest.mark.parametrize("scalar", [bytes(32), b"\xff" * 32, b"\x55" * 32])
def test_edge_values_and_many_random_points_agree_with_libsodium(scalar):
    generator = np.random.default_rng(0)
    edges = [value.to_bytes(32, "little") for value in EDGES]
    assert_agrees(scalar, edges + [generator.bytes(32) for _ in range(2000)])


@pytest.mark.parametrize("lowest", [0, 2**51 - 20, 2**51 - 19, 2**51 - 1, 2**51 + 2**18])
@pytest.mark.parametrize("rest", [0, 2**51 - 1, 2**51 + 2**13])
def test_results_near_the_prime_are_fully_reduced(lowest, rest):
    limbs = [lowest] + [rest] * 4
    value = sum(limb << 51 * place for place, limb in enumerate(limbs))
    words = _join(np.array(limbs, np.uint64)[:, None])
    assert int.from_bytes(words.tobytes(), "little") == value % PRIME
