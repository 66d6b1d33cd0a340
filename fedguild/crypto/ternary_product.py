"""A `shared_product` whose plain matrix holds only -1, 0 and 1, with a row to a polynomial.

Such a product only shifts and adds the ciphertexts' coefficients. That gives the very ciphertexts
that SEAL would, without a transform for each tile of each row.
"""

from itertools import product

import numpy as np

from fedguild.crypto import product_ring as ring
from fedguild.crypto.kernels import kernel
from fedguild.crypto.parallel import parallel_map
from fedguild.crypto.product_ring import DEGREE, MODULUS_BITS
from fedguild.crypto.shared_product import (
    ProductEvaluator,
    ProductPlan,
    ciphertexts_of,
    reply_and_share,
)
from fedguild.wire import Array

_TERMS_AT_ONCE = 2 ** (62 - MODULUS_BITS)  # so many residues and one more fit a signed word
_ROWS_AT_ONCE = 8  # their sums stay in the cache


class TernaryEvaluator:
    """As `ProductEvaluator`, for the one encrypted matrix that was `sent`."""

    def __init__(self, plan: ProductPlan, public: bytes, sent: list[bytes]) -> None:
        self._evaluator, (_, inner, columns) = ProductEvaluator(public), plan.tiles
        self._factors = np.empty((columns, 2, inner, DEGREE), np.int64)
        for number, factor in enumerate(ciphertexts_of(plan, sent)):
            self._factors[number // inner, :, number % inner] = ring.coefficients_of(factor, 2)

    def multiply(self, plan: ProductPlan, matrix: Array) -> tuple[bytes, Array]:
        """The reply, and this side's share."""
        (rows, inner, columns), modulus = plan.tiles, ring.modulus()
        signs = np.pad(matrix, ((0, 0), (0, inner * plan.tile[1] - plan.inner))).astype(np.int64)
        signs = signs.reshape(rows, inner, -1)
        zeros = [self._evaluator.fresh_zero() for _ in range(rows * columns)]
        totals = np.array([ring.coefficients_of(zero, 2) for zero in zeros], np.int64)
        totals = totals.reshape(rows, columns, 2, DEGREE)

        def add(top: int, column: int, half: int) -> None:
            band = slice(top, top + _ROWS_AT_ONCE)
            sums = _shifted_sums(signs[band], self._factors[column, half], modulus)
            totals[band, column, half] += sums[:, :DEGREE] - sums[:, DEGREE:]  # X**DEGREE is -1

        places = product(range(0, rows, _ROWS_AT_ONCE), range(columns), range(2))
        parallel_map(lambda place: add(*place), places)
        return reply_and_share(plan, [*(totals % modulus).view(np.uint64).reshape(-1, 2, DEGREE)])


@kernel
def _shifted_sums(signs: Array, polynomials: Array, modulus: int) -> Array:
    """For each row, the sum of each polynomial times its signs, which run backwards.

    The signs are secret, so nothing branches on them.
    """
    rows, tiles, length = signs.shape
    sums = np.zeros((rows, 2 * DEGREE), np.int64)
    for term in range(tiles * length):
        tile, place = divmod(term, length)
        polynomial = polynomials[tile]
        for row in range(rows):
            sign, target = signs[row, tile, place], sums[row, length - 1 - place :]
            negated, used = sign >> 1, -(sign & 1)
            for at in range(DEGREE):
                target[at] += (polynomial[at] ^ negated) - negated & used
        if (term + 1) % _TERMS_AT_ONCE == 0 or term + 1 == tiles * length:
            sums[:, : DEGREE + length] %= modulus
    return sums
