"""Shares of `M @ x` for one party's fixed matrix and many vectors of the other's.

This is the method of SimplePIR (Henzinger et al., USENIX Security 2023), with the hint kept under
encryption as in HintlessPIR (Li et al., Crypto 2024). For a public random A, the vector's holder
sends the bodies `A s + e + x` of ring-LWE ciphertexts, under a fresh secret s for each vector. The
matrix's owner multiplies them by M at plaintext speed. What is left to take away is the hint `M A`
times s: a `shared_product` whose size does not depend on the length of x. The noise `M e` stays
inside the shares.

Vectors and shares are words, read as fractions of 2**64.
"""

import math
import secrets
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from fedguild.crypto import product_ring as ring
from fedguild.crypto.grouped_matrix import GroupedMatrix
from fedguild.crypto.packing import pack_bits, unpack_bits
from fedguild.crypto.product_ring import DEGREE
from fedguild.crypto.randomness import Stream, derive_key
from fedguild.crypto.shared_product import MOST_PRECISION, ProductKey, ProductPlan
from fedguild.crypto.ternary_product import TernaryEvaluator
from fedguild.errors import ProtocolError
from fedguild.wire import Array

_MOST_BODY_BITS = 50  # rounding to these adds more noise than e does
_PROBE_BITS = 20
_USUAL_VECTORS = 256


@dataclass(frozen=True)
class HintedPlan:
    """The public shape of M. Results have noise with a deviation of under 2**-precision / 2."""

    height: int
    width: int
    precision: int

    def __post_init__(self) -> None:
        if self.precision > MOST_PRECISION or self.body_bits > _MOST_BODY_BITS:
            raise OverflowError(f"sums of {self.width:,} terms cannot have {self.precision} bits")

    @property
    def body_bits(self) -> int:
        return self.precision + math.ceil(math.log2(self.width) / 2)

    def product(self, vectors: int) -> ProductPlan:
        """Of the secrets and the hint, which is sent once for many of them."""
        fewest = -(-self.height // DEGREE)
        widths = (-(-self.height // tiles) for tiles in range(fewest, 4 * fewest + 1))
        tiles = ((1, DEGREE // width, width) for width in widths)
        plans = (
            ProductPlan(_USUAL_VECTORS, DEGREE, self.height, self.precision, 1, 2, tile)
            for tile in tiles
        )
        best = min(plans, key=lambda plan: plan.upload_cost + plan.download_cost)
        return replace(best, rows=vectors)


class MatrixSide:
    """`seed`, `key.public` and `encrypted_hint()` go to each `VectorSide`."""

    def __init__(self, plan: HintedPlan, matrix: GroupedMatrix) -> None:
        self.seed, self.key = secrets.token_bytes(32), ProductKey()
        self._plan, self._matrix = plan, matrix

    def encrypted_hint(self) -> list[bytes]:
        polynomials = ring.as_fractions(_public_polynomials(self.seed, self._plan.width))
        # Modulo X**DEGREE + 1, each row of A is a window on one of these.
        unrolled = np.hstack([polynomials[:, ::-1], -polynomials[:, :0:-1]])
        return self.key.encrypt(self._plan.product(1), self._matrix.times_windows(unrolled).T)

    def share(self, bodies: bytes, reply: bytes, vectors: int) -> Array:
        """From what `VectorSide.hide` gave: this side's share, of the shape (vectors, height)."""
        plan = self._plan
        words = unpack_bits(bodies, plan.body_bits, vectors * plan.width).astype(np.uint64)
        words = words.reshape(vectors, plan.width) << np.uint64(64 - plan.body_bits)
        return np.asarray((self._matrix @ words.T).T - self.key.share(plan.product(vectors), reply))


class VectorSide:
    def __init__(self, plan: HintedPlan, seed: bytes, public: bytes, hint: list[bytes]) -> None:
        if len(seed) != 32:
            raise ProtocolError("the seed of a hint must have 32 bytes")
        self._plan, self._evaluator = plan, TernaryEvaluator(plan.product(1), public, hint)
        self._public = [ring.without_body(a) for a in _public_polynomials(seed, plan.width)]

    def hide(self, words: Array) -> tuple[bytes, bytes, Array]:
        """For vectors (count, width): the bodies and the reply to send, and this side's share."""
        plan, dropped = self._plan, 64 - self._plan.body_bits
        keys, pads = zip(*(_fresh_pad(self._public) for _ in words), strict=True)
        bodies = words + np.stack(pads)[:, : plan.width] + np.uint64(2 ** (dropped - 1))
        product = plan.product(len(words))
        reply, share = self._evaluator.multiply(product, np.stack(keys))
        return pack_bits(bodies.ravel() >> np.uint64(dropped), plan.body_bits), reply, -share


def _public_polynomials(seed: bytes, width: int) -> Array:
    """Uniform modulo the modulus, by rejection. About one draw in 2**38 is rejected."""
    count = -(-width // DEGREE) * DEGREE
    draws = Stream(derive_key(seed, "hint")).integers(count + 64) >> 64 - ring.MODULUS_BITS
    return draws[draws < ring.modulus()][:count].reshape(-1, DEGREE)


def _fresh_pad(public: list[Any]) -> tuple[Array, Array]:
    """A new secret s, and `A s + e`. SEAL draws both s and e."""
    context = ring.context()
    secret = seal.KeyGenerator(context).secret_key()
    encryptor, decryptor = seal.Encryptor(context, secret), seal.Decryptor(context, secret)
    evaluator, noisy, pads = seal.Evaluator(context), seal.Ciphertext(), []
    for polynomial in public:
        encryptor.encrypt_zero_symmetric(noisy)
        evaluator.add_inplace(noisy, polynomial)
        pads.append(ring.decrypted(decryptor, noisy))
    # A constant polynomial decrypts to that multiple of s.
    probe = np.zeros(DEGREE, np.uint64)
    probe[0] = 2**_PROBE_BITS
    multiple = ring.decrypted(decryptor, ring.without_body(probe)).view(np.int64)
    return np.sign(multiple), np.concatenate(pads)
