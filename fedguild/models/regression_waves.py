"""`sigmoid(a + b) - 1/2` as an inner product of a vector made from a with one made from b.

sigmoid(z) - 1/2 is the integral of sin(wz) / sinh(pi w) over w > 0. The midpoint rule makes that a
periodic sine series, and sin(wa + wb) splits into products. Scores enter as phases, in periods, so
a and b may be uniformly random shares of the true score.
"""

import numpy as np

from fedguild.wire import Array

_MARGIN = 10.0  # from the largest score to where the series turns back
_TOP_FREQUENCY = 3.0  # with the margin, leaves an error of about 1e-4


def wave_scale(rows: int) -> int:
    """The integer that stands for 1. Many rows average the rounding out, and need the bits."""
    return 2**13 if rows <= 2**13 else 2**11


def period_for(largest_score: float) -> float:
    """A whole number, since partners are told it and its digits would show others' weights."""
    return float(np.ceil(2 * (largest_score + _MARGIN)))


def term_count(period: float) -> int:
    return 2 * int(np.ceil(_TOP_FREQUENCY * period / (4 * np.pi)))


def waves(phases: Array, period: float, *, first: bool) -> Array:
    """Integers, terms along a new first axis. Of the two sides, exactly one is `first`."""
    harmonics = np.arange(1, term_count(period), 2)
    step = 4 * np.pi / period
    amplitudes = wave_scale(len(phases)) * np.sqrt(step / np.sinh(np.pi * step * harmonics / 2))
    terms = np.empty((len(harmonics), 2, *phases.shape), np.int16)
    for pair, harmonic, amplitude in zip(terms, harmonics, amplitudes, strict=True):
        angles = 2 * np.pi * harmonic * phases
        both = np.sin(angles), np.cos(angles)
        pair[:] = np.rint(amplitude * np.array(both if first else both[::-1]))
    return terms.reshape(-1, *phases.shape)
