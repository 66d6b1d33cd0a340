"""Shamir's threshold sharing of 32-byte keys."""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

from gmpy2 import invert, mpz

_PRIME = mpz(2**256 - 189)  # a random key is smaller, but for a chance of 2**-248
_BYTES = 32


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """`count` shares. Any `threshold` of them give the secret back, and fewer say nothing."""
    constant = int.from_bytes(secret, "little")
    if len(secret) != _BYTES or constant >= _PRIME or not 1 <= threshold <= count:
        raise ValueError("a secret is a 32-byte key, and the threshold at most the count")
    coefficients = [*(secrets.randbelow(int(_PRIME)) for _ in range(threshold - 1)), constant]
    shares = []
    for point in range(1, count + 1):
        value = mpz(0)
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % _PRIME).to_bytes(_BYTES, "little"))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from enough shares, each under its position in what `split` returned."""
    weights = _lagrange_weights(tuple(position + 1 for position in shares))
    values = (mpz.from_bytes(share, "little") for share in shares.values())
    secret = sum(weight * value for weight, value in zip(weights, values, strict=True)) % _PRIME
    return int(secret).to_bytes(_BYTES, "little")


@lru_cache(maxsize=256)
def _lagrange_weights(points: tuple[int, ...]) -> list[int]:
    numerator = math.prod(points)
    denominators = (math.prod(other - x or x for other in points) for x in points)
    return [numerator * invert(denominator, _PRIME) % _PRIME for denominator in denominators]
