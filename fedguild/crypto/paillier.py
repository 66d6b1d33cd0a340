"""Paillier encryption of whole batches of signed integers.

Keys and ciphertexts are phe's. Randomisation follows Damgard, Jurik and Nielsen 2010: a fixed base
to an exponent half as long as the modulus. There is one fixed scale, the integers: a per-value
exponent, as phe's floats have, would show each value's magnitude.

A batch of ciphertexts is a uint8 array with one ciphertext a row. It travels in messages as it is,
and may be indexed and concatenated. Pass what a peer sent through `PublicKey.checked` first.
"""

import math
import operator
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsIndex, TypeAlias

import gmpy2
import numpy as np
import phe
from numpy.typing import NDArray

from fedguild.crypto.modular import batch
from fedguild.crypto.modular.ring import Numbers, from_integers, to_integers, width_of
from fedguild.errors import ProtocolError

Ciphertexts: TypeAlias = Numbers

KEY_BITS = 2048
LARGEST_KEY_BITS = 4096
_STATISTICAL_BITS = 128


@dataclass(frozen=True)
class PublicKey:
    """Encrypts, and computes on ciphertexts. Both fields are little-endian numbers."""

    modulus: bytes
    base: bytes

    def __post_init__(self) -> None:
        if not KEY_BITS <= self.n.bit_length() <= LARGEST_KEY_BITS or self.n % 2 == 0:
            raise ProtocolError(
                f"a Paillier modulus must be odd and have {KEY_BITS} to {LARGEST_KEY_BITS} bits"
            )
        if len(self.modulus) != width_of(self.n):
            raise ProtocolError("a Paillier modulus must fill whole 64-bit words, and no more")
        if self._base >= self._square or self._base % self.n in (0, 1, self.n - 1):
            raise ProtocolError("the Paillier key's base would not hide a plaintext")

    @cached_property
    def n(self) -> int:
        return int.from_bytes(self.modulus, "little")

    @cached_property
    def _square(self) -> int:
        return self.n**2

    @cached_property
    def _base(self) -> int:
        return int.from_bytes(self.base, "little")

    @property
    def plaintext_bits(self) -> int:
        """Every plaintext, and every result, must be smaller in size than 2 to this power."""
        return self.n.bit_length() - 3

    @property
    def ciphertext_bytes(self) -> int:
        return width_of(self._square)

    def checked(self, received: NDArray[Any], count: int | None = None) -> Ciphertexts:
        """A peer's array as ciphertexts under this key, `count` of them if given."""
        if received.dtype != np.uint8 or received.shape[1:] != (self.ciphertext_bytes,):
            raise ProtocolError(f"Paillier ciphertexts are rows of {self.ciphertext_bytes} bytes")
        if count is not None and len(received) != count:
            raise ProtocolError(f"expected {count} Paillier ciphertexts, got {len(received)}")
        words = np.ascontiguousarray(received).view("<u8")
        doubtful = received[words[:, -1] >= self._square >> 64 * (words.shape[1] - 1)]
        if not words.any(axis=1).all() or any(c >= self._square for c in to_integers(doubtful)):
            raise ProtocolError("a Paillier ciphertext is out of range for its key")
        return received

    def encrypt(self, values: Iterable[SupportsIndex]) -> Ciphertexts:
        return self.encrypt_residues(self._in_range(values))

    def encrypt_residues(self, residues: Iterable[int]) -> Ciphertexts:
        """Encrypt modulo n with no guard against overflow, for values under a uniform pad."""
        encoded = self._encode(residues)
        exponents = _random_numbers(len(encoded), self.n.bit_length() // 2)
        return self.add(encoded, batch.fixed_base(self._square, self._base, exponents))

    def rerandomise(self, ciphertexts: Ciphertexts) -> Ciphertexts:
        """Hide how results were computed. Call it on all that goes back to the key's owner.

        The owner knows the factors, so a half-length exponent would not do: this one is uniform.
        """
        exponents = _random_numbers(len(ciphertexts), self.n.bit_length() + _STATISTICAL_BITS)
        return self.add(ciphertexts, batch.fixed_base(self._square, self._base, exponents))

    def add(self, *batches: Ciphertexts) -> Ciphertexts:
        """Row-by-row sums of equally long batches."""
        return batch.multiply(self._square, *batches)

    def scale(self, ciphertexts: Ciphertexts, factor: SupportsIndex) -> Ciphertexts:
        """Multiply every plaintext by one integer."""
        try:
            return batch.power(self._square, ciphertexts, operator.index(factor))
        except ZeroDivisionError:
            raise ProtocolError("a Paillier ciphertext was not made under its key") from None

    def sum_groups(self, ciphertexts: Ciphertexts, groups: NDArray[Any], count: int) -> Ciphertexts:
        """The sums of `count` groups, such as the bins of many histograms.

        `groups[i]` is the group of ciphertext i, or a row of several; a negative entry is none.
        """
        table = groups[:, None] if groups.ndim == 1 else groups
        labels = table.astype(np.int64, casting="safe")
        return batch.group_products(self._square, ciphertexts, labels, count)

    def dot(self, ciphertexts: Ciphertexts, weights: NDArray[Any]) -> Ciphertexts:
        """`weights.T @ plaintexts`, for signed integer weights with one row a ciphertext."""
        signed = weights.astype(np.int64, casting="safe")
        lowest = signed.min(initial=0)
        sums = batch.multi_power(self._square, ciphertexts, (signed - lowest).view(np.uint64))
        if lowest == 0:
            return sums
        total = self.sum_groups(ciphertexts, np.zeros(len(ciphertexts), np.int64), 1)
        return self.add(sums, np.broadcast_to(self.scale(total, lowest), sums.shape))

    def pack(self, ciphertexts: Ciphertexts, slot_bits: int) -> Ciphertexts:
        """Join neighbours into slots, to send and decrypt fewer; see `packing.unpack_signed`."""
        slots = min(self.plaintext_bits // slot_bits, max(1, len(ciphertexts)))
        padded = np.concatenate([ciphertexts, self._encode([0] * (-len(ciphertexts) % slots))])
        places = [padded[slot::slots] for slot in range(slots)]
        return batch.shifted_products(self._square, places, slot_bits)

    def _in_range(self, values: Iterable[SupportsIndex]) -> list[int]:
        plaintexts, limit = list(map(operator.index, values)), self.plaintext_bits
        if any(plaintext.bit_length() > limit for plaintext in plaintexts):
            raise OverflowError(f"a Paillier plaintext must fit in {limit} bits")
        return plaintexts

    def _encode(self, residues: Iterable[int]) -> Ciphertexts:
        """Encryptions with no randomness yet: 1 + m * n."""
        n = gmpy2.mpz(self.n)
        return from_integers((m % n * n + 1 for m in residues), self.ciphertext_bytes)


@dataclass(frozen=True)
class PrivateKey:
    """Decrypts, and encrypts at about half the cost, by working modulo p**2 and q**2."""

    public: PublicKey
    factor: bytes = field(repr=False)

    @classmethod
    def generate(cls, bits: int = KEY_BITS) -> "PrivateKey":
        p, q = _blum_prime(bits // 2), _blum_prime(bits // 2)
        while math.gcd(p - 1, q - 1) != 2:
            q = _blum_prime(bits // 2)
        n = p * q
        base = int(gmpy2.powmod(-(secrets.randbelow(n) ** 2) % n, n, n * n))
        return cls(PublicKey(_to_bytes(n), _to_bytes(base)), _to_bytes(p))

    @cached_property
    def phe_key(self) -> phe.PaillierPrivateKey:
        p, n = int.from_bytes(self.factor, "little"), self.public.n
        return phe.PaillierPrivateKey(phe.PaillierPublicKey(n), p, n // p)

    def encrypt(self, values: Iterable[SupportsIndex]) -> Ciphertexts:
        public, squares = self.public, (self.phe_key.psquare, self.phe_key.qsquare)
        encoded = public._encode(public._in_range(values))
        exponents = _random_numbers(len(encoded), public.n.bit_length() // 2)
        at_p, at_q = (to_integers(batch.fixed_base(m, public._base, exponents)) for m in squares)
        noise = from_integers(_chinese_remainder(at_p, at_q, *squares), public.ciphertext_bytes)
        return public.add(encoded, noise)

    def decrypt(self, ciphertexts: Ciphertexts) -> list[int]:
        """The signed plaintexts. A result that has outgrown `plaintext_bits` is refused."""
        n, residues = self.public.n, map(int, self.decrypt_residues(ciphertexts))
        plaintexts = [residue - n if 2 * residue > n else residue for residue in residues]
        if any(plaintext.bit_length() > self.public.plaintext_bits for plaintext in plaintexts):
            raise ProtocolError("a Paillier result overflowed, or was made under another key")
        return plaintexts

    def decrypt_residues(self, ciphertexts: Ciphertexts) -> list[int]:
        """The plaintexts modulo n."""
        key, numbers = self.phe_key, to_integers(self.public.checked(ciphertexts))
        at_p, at_q = _decrypt_at(numbers, key.p, key.hp), _decrypt_at(numbers, key.q, key.hq)
        return _chinese_remainder(at_p, at_q, key.p, key.q)


def _decrypt_at(ciphertexts: list[int], prime: int, multiplier: int) -> list[int]:
    p = gmpy2.mpz(prime)
    square = p * p
    reduced = from_integers((c % square for c in ciphertexts), width_of(square))
    powers = to_integers(batch.power(prime**2, reduced, prime - 1))
    return [power // p * multiplier % p for power in powers]


def _chinese_remainder(at_p: list[int], at_q: list[int], p: int, q: int) -> list[int]:
    p, q, inverse = gmpy2.mpz(p), gmpy2.mpz(q), gmpy2.invert(p, q)
    return [a + (b - a) * inverse % q * p for a, b in zip(at_p, at_q, strict=True)]


def _blum_prime(bits: int) -> int:
    """A prime that is 3 modulo 4, with two leading ones so that a product has full length."""
    while True:
        candidate = secrets.randbits(bits) | 3 << bits - 2 | 3
        if gmpy2.is_prime(candidate):
            return candidate


def _random_numbers(count: int, bits: int) -> Numbers:
    width = -(-bits // 8)
    return np.frombuffer(os.urandom(count * width), np.uint8).reshape(count, width)


def _to_bytes(number: int) -> bytes:
    return number.to_bytes(width_of(number), "little")
