"""Real numbers as the integers that a secure sum adds.

Bulk values share one scale for each part. A few others, such as weights and metrics, are wide:
each is spread over enough integers to need no scale.
"""

import math

import numpy as np

from fedguild.crypto.randomness import Stream
from fedguild.errors import RefusalError
from fedguild.wire import Array

# Wide numbers lie within ±2**192, in steps of 2**-192 or finer.
_WIDE_RANGE_BITS = 192
WIDE_LIMIT = 2.0**_WIDE_RANGE_BITS
_BLOCK = 2**15


def wide_units(bits: int, summands: int, range_bits: int = _WIDE_RANGE_BITS) -> Array:
    """The value of each limb, highest first. Limbs leave room for the sign and every summand."""
    limb_bits = bits - 1 - summands.bit_length()
    limbs = math.ceil(range_bits / limb_bits)
    return np.ldexp(1.0, np.arange(limbs - 1, -limbs - 1, -1) * limb_bits)


def spread(values: Array, units: Array) -> Array:
    limit = min(WIDE_LIMIT, 1 / units[-1])
    if not np.all(np.abs(values) < limit):
        over = f"{limit:.0e}".replace("+", "")
        raise RefusalError(f"its weight or update is too large to be summed (over {over})")
    rest = values.astype(np.float64)
    limbs = np.empty((len(units), len(values)), np.int64)
    for index, unit in enumerate(units):
        limbs[index] = np.trunc(rest / unit)
        rest -= limbs[index] * unit
    return limbs.ravel()


def gather(limbs: Array, units: Array) -> Array:
    """Correctly rounded. Plain addition gives that too, if only its last step rounds."""
    terms = limbs.reshape(len(units), -1) * units[:, None]
    values = np.zeros(terms.shape[1])
    rounded, doubtful = np.zeros((2, len(values)), bool)
    for term in terms:
        doubtful |= rounded & (term != 0)
        before, values = values, values + term
        rounded |= (values - before != term) | (values - term != before)
    values[doubtful] = [math.fsum(column) for column in terms.T[doubtful]]
    return values


def capacity(bits: int, summands: int) -> int:
    """The largest total, in steps, that cannot wrap around however each summand is rounded."""
    return (1 << (bits - 1)) - summands


def exponent_for(peak: float, bits: int, summands: int) -> int:
    """The finest scale, a power of two, on which a total of magnitude `peak` fits."""
    return max(math.frexp(peak / capacity(bits, summands))[1], -1000)


def quantise(values: Array, peak: float, exponent: int, bits: int, out: Array) -> None:
    """Write the values, in steps of 2**exponent, to an integer array."""
    if math.ldexp(peak, -exponent) >= (1 << (bits - 1)) - 1:
        # This sum will be asked for again on a coarser scale. Saturated or zeroed values would
        # leave the other members' sum exposed, so spoil it.
        Stream().fill(out)
        return
    for start in range(0, len(values), _BLOCK):
        block = np.multiply(values[start : start + _BLOCK], 2.0**-exponent, dtype=float)
        out[start : start + _BLOCK] = np.rint(block, out=block)
