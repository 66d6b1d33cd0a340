import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from tenseal import sealapi as seal

from fedguild import wire
from fedguild.crypto import lattice
from fedguild.crypto.lattice import MODULUS, SLOTS, EncryptionKey, SecretKey
from fedguild.crypto.product import Multiplier, encrypt, join
from fedguild.crypto.product_matrix import EncryptedMatrix, Lender, MaskedProduct, Receiver
from fedguild.crypto.seal_bytes import from_bytes
from fedguild.errors import ProtocolError, RefusalError


@pytest.fixture(scope="module")
def keys():
    secret = SecretKey()
    return secret, EncryptionKey(secret.public())


def multiply(keys, left, right, summed):
    secret, public = keys
    encrypted = encrypt(secret, left, (right.shape, summed))
    return Multiplier(public, encrypted).multiply(right, summed=summed)


@st.composite
def layouts(draw):
    sizes = [draw(st.integers(1, most)) for most in draw(st.permutations([700, 9, 5]))]
    roles = [draw(st.sampled_from(["summed", "both", "left", "right"])) for _ in sizes]
    left = tuple(1 if role == "right" else size for size, role in zip(sizes, roles, strict=True))
    right = tuple(1 if role == "left" else size for size, role in zip(sizes, roles, strict=True))
    return left, right, tuple(axis for axis, role in enumerate(roles) if role == "summed")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(layouts())
def test_shares_add_up_to_the_exact_product_for_any_layout(keys, layout):
    generator = np.random.default_rng(0)
    left, right = (generator.integers(-MODULUS, MODULUS, shape) for shape in layout[:2])
    exact = np.asarray((left.astype(object) * right.astype(object)).sum(layout[2]) % MODULUS)

    masked, share = multiply(keys, left, right, layout[2])

    opened = masked.share(keys[0].decrypt(masked.ciphertexts), exact.shape)
    assert np.array_equal(join(opened, share) % MODULUS, exact.astype(np.int64))


@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 300, 32), (SLOTS + 1, 2, 1), (30_000, 13, 10)])
def test_matrix_product_matches_numpy_over_the_wire(shape):
    rows, width, other_width = shape
    generator = np.random.default_rng(2)
    a = generator.normal(size=(rows, width)) * np.logspace(-6, 6, width)
    b = generator.uniform(-3, 3, size=(rows, other_width))
    receiver = Receiver(a, other_width)

    lender = Lender(wire.decode(wire.encode(receiver.encrypted), EncryptedMatrix))
    product = receiver.open(wire.decode(wire.encode(lender.multiply(b, 3)), MaskedProduct))

    scale = np.linalg.norm(a, axis=0)[:, None] * np.sqrt(rows)
    assert np.abs((product - a.T @ b) / scale).max() < 1e-6


def test_one_encryption_serves_the_largest_and_the_zero_matrix_of_any_width():
    a = np.column_stack([np.full(500, -7.0), np.zeros(500)])
    receiver = Receiver(a, 2)
    lender = Lender(receiver.encrypted)
    for b in (np.full((500, 5), 10.0), np.zeros((500, 1))):
        assert receiver.open(lender.multiply(b, 10)) == pytest.approx(a.T @ b, rel=1e-5)


def test_every_decrypted_slot_is_uniform_whether_used_or_not(keys):
    ones = np.ones((10, 1), np.int64)
    first, second = (
        keys[0].decrypt(multiply(keys, ones, ones, (0,))[0].ciphertexts)[0] for _ in range(2)
    )
    assert stats.kstest(first / MODULUS, "uniform").pvalue > 1e-9
    assert not (first == second).any()


def test_rounding_drops_far_more_bits_than_the_noise_has(keys):
    secret, public = keys
    tools = lattice._tools()
    decryptor = seal.Decryptor(tools.context, secret._key)
    total = lattice.Sum()
    for _ in range(64):
        encrypted = lattice.encrypted_factor(public.encrypt(lattice.random_residues((SLOTS,))))
        total.add_product(encrypted, lattice.plain_factor(lattice.random_residues((SLOTS,))))

    released = from_bytes(
        seal.Ciphertext, tools.context, public.release(total, np.zeros(SLOTS, np.int64))
    )

    noise_bits = 180 - 50 - decryptor.invariant_noise_budget(total.ciphertext)
    assert released.coeff_modulus_size() == 1
    assert 120 - noise_bits >= 50


@pytest.mark.parametrize("value", [np.nan, np.inf, 11.0])
def test_a_matrix_beyond_its_bound_is_refused(value):
    lender = Lender(Receiver(np.ones((3, 1)), 1).encrypted)
    with pytest.raises(RefusalError, match="bound"):
        lender.multiply(np.full((3, 1), value), 10)


def test_a_scale_that_would_overflow_the_product_is_refused():
    receiver = Receiver(np.ones((3, 1)), 1)
    product = Lender(receiver.encrypted).multiply(np.ones((3, 1)), 1)
    with pytest.raises(ProtocolError, match="scale"):
        receiver.open(MaskedProduct(product.masked, product.share, 1e-320))


def test_malformed_messages_are_refused(keys):
    secret, public = keys
    ones = np.ones((5, 1), np.int64)
    encrypted = encrypt(secret, ones, (ones.shape, (0,)))
    masked, _ = Multiplier(public, encrypted).multiply(ones, summed=(0,))
    for change in (
        {"ciphertexts": []},
        {"ciphertexts": [encrypted.ciphertexts[0][:-9]]},
        {"ciphertexts": masked.ciphertexts},
        {"shape": (10**12, 1)},
        {"tile": (0, 1)},
    ):
        with pytest.raises(ProtocolError):
            Multiplier(public, dataclasses.replace(encrypted, **change))
    with pytest.raises(ProtocolError, match="cannot meet"):
        Multiplier(public, encrypted).multiply(ones[:4], summed=(0,))
    with pytest.raises(ProtocolError, match="shape"):
        masked.share(secret.decrypt(masked.ciphertexts), (2,))


def test_an_array_past_the_limit_is_refused_before_any_encryption(keys):
    huge = np.broadcast_to(np.int64(1), (10**9, 1))
    with pytest.raises(RefusalError, match="limit"):
        encrypt(keys[0], huge, (huge.shape, (0,)))
