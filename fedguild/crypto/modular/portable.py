"""The backend for every processor: GMP, through gmpy2."""

from collections.abc import Callable
from itertools import chain

import gmpy2
import numpy as np

from fedguild.crypto.modular.ring import (
    Elements,
    Index,
    Numbers,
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
        modulus = self._modulus

        def multiply_rows(part: slice) -> list[int]:
            results = []
            with gmpy2.context(allow_release_gil=True):
                for row in index[part]:
                    product, *factors = elements[row].tolist()
                    for factor in factors:
                        product = product * factor % modulus
                    results.append(product)
            return results

        return _on_all_cores(multiply_rows, len(index), index.shape[1])

    def power(self, elements: Elements, exponent: int) -> Elements:
        return _on_all_cores(
            lambda part: gmpy2.powmod_base_list(elements[part].tolist(), exponent, self._modulus),
            len(elements),
            exponent.bit_length(),
        )


def _on_all_cores(work: Callable[[slice], list[int]], count: int, cost_each: int) -> Elements:
    parts = map_slices(work, count, _MULTIPLICATIONS_A_THREAD // cost_each)
    return np.fromiter(chain.from_iterable(parts), object)
