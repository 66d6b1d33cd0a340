"""Shares of `P @ X`, where one party has the matrix P and the other X, on SEAL's BFV.

The matrices are packed into coefficients as in Cheetah (Huang et al., USENIX Security 2022), so no
rotations are needed. X's owner encrypts it. P's owner multiplies and adds an encryption of zero,
which gives ciphertexts (b, a). It keeps b as its share, and sends only a, which by ring-LWE looks
random even to the key's owner. That one's share is `a * secret`. The noise stays inside the shares.

X and the shares are words, read as fractions of 2**64. P holds signed integers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from fedguild.crypto import product_ring as ring
from fedguild.crypto import seal_bytes
from fedguild.crypto.banded import Matrix, bands_of
from fedguild.crypto.kernels import kernel
from fedguild.crypto.packing import pack_bits, unpack_bits
from fedguild.crypto.product_ring import DEGREE, MODULUS_BITS, PLAIN_BITS
from fedguild.errors import ProtocolError
from fedguild.wire import Array

_NOISE = 3.65  # the deviation of a ciphertext's noise, with the rounding of its message and body
_BODY_BITS = 52
_BODY_BYTES = DEGREE * _BODY_BITS // 8
_CELLS_AT_ONCE = 2**19
# The noise of the product, that of the encryption of zero and that of rounding `a` each have a
# deviation below 1/16 of the result's last bit.
MOST_PRECISION = 42
_ROUNDING_BITS = 8
# What each step costs, in bytes; a microsecond counts as half of one.
_UPLOAD, _DOWNLOAD, _PLAINTEXT, _PRODUCT = 13_600, 600, 20, 7


@dataclass(frozen=True)
class ProductPlan:
    """How both parties cut up a (rows, inner) @ (inner, columns) product. It is public.

    P is split into `digits` of `digit_bits`, which keeps the noise small. They lengthen the inner
    axis. `tile` is the part of each axis that one polynomial covers.
    """

    rows: int
    inner: int
    columns: int
    precision: int
    digits: int
    digit_bits: int
    tile: tuple[int, int, int]

    @property
    def tiles(self) -> tuple[int, int, int]:
        rows, inner, columns = self.tile
        return (
            -(-self.rows // rows),
            -(-self.inner * self.digits // inner),
            -(-self.columns // columns),
        )

    @property
    def sent_bits(self) -> int:
        return self.precision + _ROUNDING_BITS

    @property
    def upload_cost(self) -> int:
        return self.tiles[1] * self.tiles[2] * _UPLOAD

    @property
    def download_cost(self) -> int:
        return self.tiles[0] * self.tiles[2] * (_DOWNLOAD + DEGREE * self.sent_bits // 8)

    @property
    def cost(self) -> int:
        rows, inner, columns = self.tiles
        products = rows * inner * (_PLAINTEXT + columns * _PRODUCT)
        return self.upload_cost + products + self.download_cost


@cache
def plan_product(
    shape: tuple[int, int, int], *, bits: int, precision: int, norm: float = math.inf
) -> ProductPlan:
    """The cheapest plan whose result has its top `precision` bits right, but for rounding.

    P's entries fit `bits` signed bits, and none of its rows or columns is longer than `norm`.
    """
    rows, inner, columns = shape
    allowed = 2.0 ** (MODULUS_BITS - 4 - precision) / _NOISE
    plans: list[ProductPlan] = []
    for digits in range(1, bits + 1) if precision <= MOST_PRECISION else ():
        digit_bits = -(-bits // digits)
        if plans and digits > 2 * plans[0].digits:
            break
        for tile in _tiles(rows, inner * digits, columns):
            length = 2.0 ** (digit_bits - 1) * math.sqrt(tile[0] * inner * digits)
            if digits == 1:
                length = min(length, norm * math.sqrt(min(tile[0], inner)))
            if length <= allowed:
                plans.append(ProductPlan(*shape, precision, digits, digit_bits, tile))
    if not plans:
        raise OverflowError(f"a product of {inner:,} terms cannot have {precision} exact bits")
    return min(plans, key=lambda plan: plan.cost)


class ProductKey:
    """The side that encrypts."""

    def __init__(self) -> None:
        generator, public = seal.KeyGenerator(ring.context()), seal.PublicKey()
        generator.create_public_key(public)
        self.public = seal_bytes.to_bytes(public)
        self._encryptor = seal.Encryptor(ring.context(), generator.secret_key())
        self._decryptor = seal.Decryptor(ring.context(), generator.secret_key())

    def encrypt(self, plan: ProductPlan, words: Array) -> list[bytes]:
        _, inner, columns = plan.tile
        shifts = (plan.digit_bits * np.arange(plan.digits, dtype=np.uint64))[:, None, None]
        scaled = (words << shifts).reshape(-1, plan.columns)
        rounded = scaled + np.uint64(2 ** (63 - PLAIN_BITS)) >> np.uint64(64 - PLAIN_BITS)
        return [
            data
            for band in _bands(rounded.T, columns, inner)
            for part in bands_of(band.shape, _CELLS_AT_ONCE)
            for data in self._encrypted(band[part])
        ]

    def _encrypted(self, tiles: Array) -> list[bytes]:
        """Each ciphertext is its seed, and its body without the bits that are only noise."""
        sealed = (self._encryptor.encrypt_symmetric(_plaintext(tile.ravel())) for tile in tiles)
        bodies, seeds = zip(*map(ring.body_and_seed, sealed), strict=True)
        packed = _rounded(np.concatenate(bodies), _BODY_BITS)
        starts = range(0, len(packed), _BODY_BYTES)
        return [
            seed + packed[at : at + _BODY_BYTES] for at, seed in zip(starts, seeds, strict=True)
        ]

    def share(self, plan: ProductPlan, reply: bytes) -> Array:
        rows, _, columns = plan.tiles
        halves = _residues(reply, plan.sent_bits, rows * columns)
        products = [
            _results(plan, ring.decrypted(self._decryptor, ring.without_body(half)))
            for half in halves
        ]
        return _assembled(plan, products)


class ProductEvaluator:
    """The side that has P, under the other's public key."""

    def __init__(self, public: bytes) -> None:
        key = seal_bytes.from_bytes(seal.PublicKey, ring.context(), public)
        self._encryptor, self._evaluator = (
            seal.Encryptor(ring.context(), key),
            seal.Evaluator(ring.context()),
        )

    def load(self, plan: ProductPlan, sent: list[bytes]) -> list[Any]:
        """What `encrypt` gave, ready for any number of products."""
        factors = list(ciphertexts_of(plan, sent))
        for factor in factors:
            self._evaluator.transform_to_ntt_inplace(factor)
        return factors

    def multiply(
        self, plan: ProductPlan, matrix: Matrix, factors: list[Any]
    ) -> tuple[bytes, Array]:
        """The reply to `encrypt`, and this side's share."""
        evaluator, level = self._evaluator, ring.context().first_parms_id()
        _, inner, columns = plan.tiles
        product, totals = seal.Ciphertext(), []
        coefficients = np.empty(math.prod(plan.tile), np.uint64)
        layout = plan.tile, plan.digits, plan.digit_bits, coefficients
        for top in range(0, plan.rows, plan.tile[0]):
            band = np.require(matrix[top : top + plan.tile[0]], np.int64, "W")
            sums = [self._zero() for _ in range(columns)]
            for place in range(inner):
                if not _lay_out(band, place * plan.tile[1], *layout):
                    continue  # SEAL refuses to multiply by zero
                plaintext = _plaintext(coefficients)
                evaluator.transform_to_ntt_inplace(plaintext, level)
                for total, factor in zip(sums, factors[place::inner], strict=True):
                    evaluator.multiply_plain(factor, plaintext, product)
                    evaluator.add_inplace(total, product)
            for total in sums:
                evaluator.transform_from_ntt_inplace(total)
                totals.append(ring.coefficients_of(total, 2))
        return reply_and_share(plan, totals)

    def fresh_zero(self) -> Any:
        zero = seal.Ciphertext()
        self._encryptor.encrypt_zero(zero)
        return zero

    def _zero(self) -> Any:
        self._evaluator.transform_to_ntt_inplace(zero := self.fresh_zero())
        return zero


def ciphertexts_of(plan: ProductPlan, sent: list[bytes]) -> Iterator[Any]:
    """From what `ProductKey.encrypt` gave: for each band of columns, its tiles."""
    _, inner, columns = plan.tiles
    if len(sent) != inner * columns:
        raise ProtocolError(f"expected {inner * columns} ciphertexts, not {len(sent)}")
    if any(len(data) != ring.SEED_BYTES + _BODY_BYTES for data in sent):
        raise ProtocolError("a ciphertext has the wrong length")
    for part in bands_of((len(sent), DEGREE), _CELLS_AT_ONCE):
        packed = b"".join(data[ring.SEED_BYTES :] for data in sent[part])
        bodies = _residues(packed, _BODY_BITS, len(sent[part]))
        seeds = (data[: ring.SEED_BYTES] for data in sent[part])
        yield from map(ring.from_body_and_seed, bodies, seeds)


def reply_and_share(plan: ProductPlan, totals: Sequence[Array]) -> tuple[bytes, Array]:
    """From the coefficients of each tile's ciphertext, which must include a `fresh_zero`."""
    reply = _rounded(np.concatenate([half for _, half in totals]), plan.sent_bits)
    kept = [_results(plan, body) for body, _ in totals]
    return reply, ring.as_fractions(_assembled(plan, kept))


def _rounded(residues: Array, bits: int) -> bytes:
    dropped = MODULUS_BITS - bits
    rounded = residues + np.uint64(2 ** (dropped - 1)) >> np.uint64(dropped)
    return pack_bits(np.minimum(rounded, 2**bits - 1), bits)


def _residues(rounded: bytes, bits: int, polynomials: int) -> Array:
    sent = unpack_bits(rounded, bits, polynomials * DEGREE).astype(np.uint64).reshape(-1, DEGREE)
    return np.asarray(np.minimum(sent << np.uint64(MODULUS_BITS - bits), ring.modulus() - 1))


def _tiles(rows: int, inner: int, columns: int) -> Iterator[tuple[int, int, int]]:
    for across in _lengths(columns, DEGREE):
        for deep in _lengths(inner, DEGREE // across):
            yield min(rows, DEGREE // (across * deep)), deep, across


def _lengths(total: int, most: int) -> set[int]:
    """Lengths worth trying for the parts of an axis."""
    wanted = {max(1, int(most / 2 ** (step / 3))) for step in range(34)}
    return {-(-total // -(-total // length)) for length in wanted}


def _bands(matrix: Array, height: int, width: int) -> Iterator[Array]:
    """For each band of rows, its tiles, of the shape (tiles, height, width). Zeros fill them up."""
    for start in range(0, len(matrix), height):
        rows = matrix[start : start + height]
        band = np.zeros((height, -(-matrix.shape[1] // width) * width), matrix.dtype)
        band[: len(rows), : matrix.shape[1]] = rows
        yield band.reshape(height, -1, width).swapaxes(0, 1)


@kernel
def _lay_out(
    band: Array, first: int, tile: tuple[int, int, int], digits: int, bits: int, out: Array
) -> bool:
    """The coefficients of one tile of a band's signed digits, and whether any is not zero.

    The digits stand side by side, the lowest first. A row runs backwards.
    """
    _, inner, columns = tile
    width, half, seen = band.shape[1], 1 << bits - 1, 0
    out[:] = 0
    digit, column = divmod(first, width)
    for place in range(min(inner, width * digits - first)):
        for row in range(len(band)):
            value = band[row, column]
            for _ in range(digit):
                value = value + half >> bits
            if digit < digits - 1:
                value = (value + half & 2 * half - 1) - half
            value &= (1 << PLAIN_BITS) - 1
            out[row * columns * inner + inner - 1 - place] = value
            seen |= value
        column += 1
        if column == width:
            digit, column = digit + 1, 0
    return seen != 0


def _results(plan: ProductPlan, coefficients: Array) -> Array:
    rows, inner, columns = plan.tile
    return coefficients[inner - 1 : rows * inner * columns : inner].copy()


def _assembled(plan: ProductPlan, results: list[Array]) -> Array:
    down, _, across = plan.tiles
    tiles = np.reshape(results, (down, across, plan.tile[0], plan.tile[2]))
    return tiles.swapaxes(1, 2).reshape(down * plan.tile[0], -1)[: plan.rows, : plan.columns]


def _plaintext(coefficients: Array) -> Any:
    return seal_bytes.plaintext_of(ring.context(), coefficients)
