"""The backend for every processor: GMP, through gmpy2."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, chain

import gmpy2
import numpy as np

from fedguild.crypto.modular.ring import (
    Elements,
    Index,
    Numbers,
    Table,
    from_integers,
    to_integers,
    width_of,
)
from fedguild.crypto.parallel import map_slices

_MULTIPLICATIONS_A_THREAD = 2000


class PortableRing:
    """A `Ring` whose elements are gmpy2 integers."""

    def __init__(self, modulus: int) -> None:
        self._modulus = gmpy2.mpz(modulus)

    def enter(self, numbers: Numbers) -> Elements:
        return np.fromiter((value % self._modulus for value in to_integers(numbers)), object)

    def leave(self, elements: Elements) -> Numbers:
        return from_integers(elements, width_of(self._modulus))

    def products(self, elements: Elements, index: Index) -> Elements:
        """On one core: a multiplication takes less time than handing the GIL to another thread."""
        results: Elements = elements[index[:, 0]]
        for column in index.T[1:]:
            results = results * elements[column] % self._modulus
        return results

    def tabulate(self, elements: Elements) -> Table:
        """Modulo n**2, write each element as a * (1 + b * n) with a and b below n.

        A product then multiplies the a's, which are half as long, and merely adds the b's.
        """
        n, remainder = gmpy2.isqrt_rem(self._modulus)
        if remainder or (inverses := _inverses(short := elements % n, n)) is None:
            return partial(self.products, elements)
        look_up = self.split_table(short, elements // n * inverses % n, n)

        def products(index: Index) -> Elements:
            a, b = look_up(index)
            results: Elements = (a + a % n * b % n * n) % self._modulus
            return results

        return products

    def split_table(
        self, short: Elements, logarithms: Elements, n: int
    ) -> Callable[[Index], tuple[Elements, Elements]]:
        """For each row of an index, the product of its a's and the sum of its b's."""
        return lambda index: (self.products(short, index), logarithms[index].sum(axis=1))

    def power(self, elements: Elements, exponent: int) -> Elements:
        parts = map_slices(
            lambda part: gmpy2.powmod_base_list(elements[part].tolist(), exponent, self._modulus),
            len(elements),
            _MULTIPLICATIONS_A_THREAD // exponent.bit_length(),
        )
        return np.fromiter(chain.from_iterable(parts), object)


def _inverses(elements: Elements, modulus: int) -> Elements | None:
    """Montgomery's trick: one inversion for all. None if any element has no inverse."""
    *prefixes, total = accumulate(elements, lambda a, b: a * b % modulus, initial=1)
    if gmpy2.gcd(total, modulus) != 1:
        return None
    inverses, remaining = np.empty(len(elements), object), gmpy2.invert(total, modulus)
    for at in reversed(range(len(elements))):
        inverses[at] = remaining * prefixes[at] % modulus
        remaining = remaining * elements[at] % modulus
    return inverses
