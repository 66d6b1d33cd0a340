"""Sums of slot-by-slot products under BFV, on Microsoft SEAL, hidden even from the key holder.

A ciphertext holds `SLOTS` integers modulo `MODULUS`. The noise of a product depends on the plain
factor, and the key holder can read noise. So sums leave only by `EncryptionKey.release`, which
rerandomises it and rounds its noise away (de Castro, Juvekar and Vaikuntanathan 2021, "Fast Vector
Oblivious Linear Evaluation from Ring Learning with Errors").
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from fedguild.crypto.randomness import Stream
from fedguild.crypto.seal_bytes import ciphertext_from, from_bytes, to_bytes
from fedguild.errors import ProtocolError
from fedguild.wire import Array

SLOTS = 8192
MODULUS = 2**50 - 2 * SLOTS + 1  # a prime that allows slots
# 218 bits is SEAL's limit for 128-bit security. The last prime serves keys only. Rounding drops two
# primes: 120 bits, against noise of 62 bits for one product and 70 for a sum of 65,536.
_PRIME_BITS = [60, 60, 60, 38]
_FEWEST_BYTES = 2 * SLOTS * 60 // 8  # of a released ciphertext, which is random and cannot shrink


@dataclass(frozen=True)
class _Tools:
    context: Any
    encoder: Any
    evaluator: Any


@cache
def _tools() -> _Tools:
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(SLOTS)
    parameters.set_coeff_modulus(seal.CoeffModulus.Create(SLOTS, _PRIME_BITS))
    parameters.set_plain_modulus(MODULUS)
    context = seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)
    return _Tools(context, seal.BatchEncoder(context), seal.Evaluator(context))


class EncryptionKey:
    def __init__(self, data: bytes) -> None:
        self.data = data
        context = _tools().context
        self._encryptor = seal.Encryptor(context, from_bytes(seal.PublicKey, context, data))

    def encrypt(self, slots: Array) -> bytes:
        return to_bytes(self._encrypt(slots))

    def release(self, total: "Sum", mask: Array) -> bytes:
        """Encrypts `total + mask`, and shows the key holder nothing else about the factors."""
        tools = _tools()
        result = self._encrypt(mask)
        if total.ciphertext is not None:
            tools.evaluator.transform_from_ntt_inplace(total.ciphertext)
            tools.evaluator.add_inplace(result, total.ciphertext)
        tools.evaluator.mod_switch_to_inplace(result, tools.context.last_parms_id())
        return to_bytes(result)

    def _encrypt(self, slots: Array) -> Any:
        ciphertext = seal.Ciphertext()
        self._encryptor.encrypt(_encode(slots), ciphertext)
        return ciphertext


class SecretKey:
    def __init__(self) -> None:
        context = _tools().context
        self._key = seal.KeyGenerator(context).secret_key()
        self._encryptor = seal.Encryptor(context, self._key)
        self._decryptor = seal.Decryptor(context, self._key)

    def public(self) -> bytes:
        """The data of a `EncryptionKey`."""
        key = seal.PublicKey()
        seal.KeyGenerator(_tools().context, self._key).create_public_key(key)
        return to_bytes(key)

    def encrypt(self, slots: Array) -> bytes:
        """Half the size of `EncryptionKey.encrypt`: a seed stands for the random half."""
        return to_bytes(self._encryptor.encrypt_symmetric(_encode(slots)))

    def decrypt(self, released: list[bytes]) -> Array:
        """The slots of each ciphertext that `EncryptionKey.release` gave."""
        tools = _tools()
        rows = []
        plaintext = seal.Plaintext()
        for data in released:
            self._decryptor.decrypt(load_released(data), plaintext)
            rows.append(np.array(tools.encoder.decode_uint64(plaintext), np.int64))
        return np.array(rows, np.int64).reshape(-1, SLOTS)


class Sum:
    """A running sum of products of `encrypted_factor` and `plain_factor`."""

    def __init__(self) -> None:
        self.ciphertext: Any = None

    def add_product(self, encrypted: Any, plain: Any) -> None:
        evaluator = _tools().evaluator
        product = seal.Ciphertext()
        evaluator.multiply_plain(encrypted, plain, product)
        if self.ciphertext is None:
            self.ciphertext = product
        else:
            evaluator.add_inplace(self.ciphertext, product)


def load_released(data: bytes) -> Any:
    """Refuses what `EncryptionKey.release` cannot have given."""
    if len(data) < _FEWEST_BYTES:
        raise ProtocolError("a ciphertext is too short")
    return ciphertext_from(_tools().context, data, _tools().context.last_parms_id())


def encrypted_factor(data: bytes) -> Any:
    tools = _tools()
    ciphertext = ciphertext_from(tools.context, data, tools.context.first_parms_id())
    tools.evaluator.transform_to_ntt_inplace(ciphertext)
    return ciphertext


def plain_factor(slots: Array) -> Any:
    """The slots must not all be zero: SEAL refuses that product."""
    tools = _tools()
    plaintext = _encode(slots)
    tools.evaluator.transform_to_ntt_inplace(plaintext, tools.context.first_parms_id())
    return plaintext


def random_residues(shape: tuple[int, ...]) -> Array:
    """Exactly uniform modulo `MODULUS`, by rejection."""
    source = Stream()
    values = np.full(shape, MODULUS, np.int64)
    while (rejected := values >= MODULUS).any():
        values[rejected] = source.integers(int(rejected.sum())) >> np.uint64(14)
    return values


def signed(residues: Array) -> Array:
    """The integers nearest zero that these stand for."""
    return np.asarray((residues + MODULUS // 2) % MODULUS - MODULUS // 2)


def _encode(slots: Array) -> Any:
    plaintext = seal.Plaintext()
    _tools().encoder.encode((slots % MODULUS).tolist(), plaintext)
    return plaintext
