"""Functions of shared numbers, from comparisons and tables."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import expit

from fedguild.mpc.array import Bits, Shared, Side, magnitude_bits, stack
from fedguild.mpc.backend import TABLE_EXTRA_BITS
from fedguild.mpc.session import Session
from fedguild.wire import Array

_ROW_BITS = 4  # a table has a row for each sixteenth of a cell
_DITHER_BITS = 12
_LOGIT_RANGE = 16
_POWER_SCALE = 12
_FOLDED_FROM = 2**14  # values
_WIDEST_HEAT, _SPARE_COMPARISONS = 16, 2**11
_FEWEST_CELLS, _MOST_CELLS, _CELL_BUDGET = 2**6, 2**12, 2**19


async def less(mpc: Session, x: Shared, y: Shared | float) -> Bits:
    return await mpc.negative(x - y)


async def clip(mpc: Session, x: Shared, limit: Shared | float) -> Shared:
    """To the range from -limit to limit. A shared limit must not be negative."""
    if not isinstance(limit, Shared):
        if x.bound <= limit:
            return x
        limit = x.constant(limit)
    excess = stack([x - limit, -x - limit])
    excess = await mpc.gate(~await mpc.negative(excess), excess)
    return (x - excess[0] + excess[1]).within(min(x.bound, limit.bound))


async def positive_part(mpc: Session, x: Shared) -> Shared:
    return await mpc.gate(~await mpc.negative(x), x)


async def maximum(mpc: Session, x: Shared, *companions: Shared) -> list[Shared]:
    """The largest along the first axis, then each companion's value there. The first of equals.

    It is a tournament whose heats grow as the field shrinks, which saves round trips.
    """
    arrays = [x, *companions]
    while (count := len(arrays[0])) > 1:
        widest = min(max(2 * _SPARE_COMPARISONS // arrays[0].words.size + 1, 3), _WIDEST_HEAT)
        heats = -(-count // widest)
        # The last entrant fills up the last heat, where it loses to itself.
        places = np.minimum(np.arange(heats * -(-count // heats)), count - 1).reshape(heats, -1).T
        arrays = await _heats(mpc, [array[places] for array in arrays])
    return [array[0] for array in arrays]


async def _heats(mpc: Session, arrays: list[Shared]) -> list[Shared]:
    """`maximum`, by comparing all pairs at once."""
    size = len(arrays[0])
    earlier, later = np.triu_indices(size, 1)
    later_wins = await less(mpc, arrays[0][earlier], arrays[0][later])
    beats = np.empty((size - 1, *arrays[0].shape), bool)  # by rival, then by entrant
    beats[earlier, later], beats[later - 1, earlier] = later_wins.shares, (~later_wins).shares
    beats = beats[:, 1:]  # the first entrant wins if no other does
    while len(beats) > 1:
        half = len(beats) // 2
        both = await mpc.backend.conjoin(beats[:half], beats[half : 2 * half])
        beats = np.concatenate([both, beats[2 * half :]])

    async def winner(array: Shared) -> Shared:
        leads = await mpc.gate(Bits(beats[0], mpc.side), array[1:] - array[:1])
        return Shared(array.words[0] + leads.words.sum(0), array.scale, array.bound, mpc.side)

    return await mpc.together([winner(array) for array in arrays])


async def normaliser(mpc: Session, x: Shared) -> Shared:
    """The power of two that takes `x` into [1/2, 1). For 0 it is that of `x.unit`."""
    places = np.arange(1, x.bits).reshape(-1, *[1] * len(x.shape))
    below = await mpc.negative(x[None] - np.ldexp(x.unit, places))
    doublings = await mpc.gate(below, mpc.constant(2.0 ** (x.bits - 1 - places)))
    factor = doublings.sum(0).reshape(*x.shape) + 1
    return factor.within(2.0 ** (x.bits - 1)).ldexp(x.scale - x.bits)


async def divide(mpc: Session, x: Shared, y: Shared, *, scale: int, limit: float) -> Shared:
    """`x / y`, clipped to ±limit, for a `y` that is not negative. Where `y` is 0, so is this."""
    if math.frexp(limit)[0] != 0.5:
        raise ValueError("the limit must be a power of two")
    x, factor = await mpc.both(clip(mpc, x, y.ldexp(int(math.log2(limit)))), normaliser(mpc, y))
    work = scale + magnitude_bits(limit, 0) + 3
    x, y = await mpc.both(
        mpc.multiply(x, factor, scale=work, bound=limit),
        mpc.multiply(y, factor, scale=work, bound=1),
    )
    # Goldschmidt's method: each step multiplies both by 2 - y, which squares the error in y.
    factor = await mpc.truncate(2.9142 - y * 2, work)
    for _ in range(math.ceil(math.log2(work / 3.5)) + 1):
        x, y = await mpc.both(
            mpc.multiply(x, factor, scale=work, bound=1.25 * limit),
            mpc.multiply(y, factor, scale=work, bound=1.25),
        )
        factor = (2 - y).within(2)
    return await mpc.truncate(x, scale)


async def reciprocal(mpc: Session, x: Shared, *, scale: int, limit: float) -> Shared:
    return await divide(mpc, mpc.constant(np.ones(x.shape)), x, scale=scale, limit=limit)


def cells_for(count: int) -> int:
    """The cells of a table for so many values: finer where there are few, at about 1 MB in all."""
    return min(max(2 ** int(math.log2(_CELL_BUDGET / max(count, 1))), _FEWEST_CELLS), _MOST_CELLS)


async def look_up(
    mpc: Session,
    x: Shared,
    function: Callable[[Array], Array],
    *,
    reach: int,
    cells: int,
    scale: int,
) -> Shared:
    """`function(clip(x + u, -reach, reach))`, for a u that is uniform over one cell, around 0.

    The function must not be negative. `reach` and `cells` are powers of two. The result is rounded
    at random. Each value costs about `cells * (scale + 2)` bits, which must fill whole words.
    """
    step = 2 * reach / cells
    x, shift = _with_dither(x, step)
    cell, inner = mpc.backend.cells((x + reach).words, shift)

    table = _table(function(_table_places(cells) * step - reach), scale)
    low, high = (round(math.ldexp(y, scale)) for y in function(np.array([-reach, reach], float)))
    largest = max(math.ceil(table.max() / 2**TABLE_EXTRA_BITS), low, high)
    ring = largest.bit_length() + 1

    one = np.uint64(mpc.side.adds_constants)
    ends = np.stack([cell, cell - one * cells])
    width = magnitude_bits((x.bound + reach) / step + 1, 0) + 1
    (before, not_after), entries = await mpc.both(
        mpc.backend.negative(ends, width),
        mpc.backend.look_up(table, inner >> shift - _ROW_BITS, cell, ring),
    )
    rise = np.full_like(cell, (high - low) % 2**64) * one
    inside, after = await mpc.both(
        mpc.backend.gate(before ^ not_after, entries - one * low, ring, None),
        mpc.backend.gate(not_after ^ bool(one), rise, ring, Side.FIRST),
    )
    words = await mpc.backend.truncate(inside + after + one * low, ring, 0, exact=False)
    return Shared(words, scale, math.ldexp(largest, -scale), mpc.side)


async def sigmoid(mpc: Session, x: Shared, *, cells: int, rough: bool = False) -> Shared:
    """Without bias, and with a deviation of at most `2.4 / cells` or half its last bit.

    Many values may be `rough`, from half as many cells.
    """
    scale, is_folded = cells.bit_length() + 3, x.words.size >= _FOLDED_FROM
    cells >>= rough and is_folded

    def sharpened(z: Array) -> Array:
        """Averaging over a cell adds a 24th of its width squared times the second derivative."""
        p = expit(z)
        return np.asarray(p - p * (1 - p) * (1 - 2 * p) * (2 * _LOGIT_RANGE / cells) ** 2 / 24)

    if is_folded:
        return await _folded_sigmoid(mpc, x, sharpened, cells, scale)
    return await look_up(mpc, x, sharpened, reach=_LOGIT_RANGE, cells=cells, scale=scale)


async def _folded_sigmoid(
    mpc: Session, x: Shared, function: Callable[[Array], Array], cells: int, scale: int
) -> Shared:
    """From half the table, as `f(x) = 1 - f(-x)`. That takes one comparison's round trips more."""
    backend, step, ring = mpc.backend, 2 * _LOGIT_RANGE / cells, scale + 2
    x, shift = _with_dither(x, step)
    one, width = np.uint64(mpc.side.adds_constants), magnitude_bits(x.bound / step + cells, 0) + 1
    # Just above 0 this may go either way, so the table begins two cells early.
    below = await backend.negative(backend.cells(x.words, shift)[0], width)
    size = x.words - 2 * await backend.gate(below, x.words, min(shift + width, 64), None)
    cell, inner = backend.cells(size + (2 * one << shift), shift)
    table = _table(function((2 - _table_places(cells // 2)) * step), scale)
    inside, entries = await mpc.both(
        backend.negative(cell - one * (cells // 2), width),
        backend.look_up(table, inner >> shift - _ROW_BITS, cell, ring),
    )
    low = await backend.gate(inside, entries, ring, None)
    high = (one << scale) - low
    words = high + await backend.gate(below, low - high, ring, None)
    return Shared(await backend.truncate(words, ring, 0, exact=False), scale, 1, mpc.side)


def sigmoid_noise(cells: int) -> float:
    """The most that `sigmoid` adds to the variance of `p - y`, as a share of it."""
    return (2 * _LOGIT_RANGE / cells) ** 2 / 48


async def softplus(mpc: Session, x: Shared, *, cells: int) -> Shared:
    """`log(1 + exp(x))`, without bias, as `max(x, 0) + log(1 + exp(-|x|))`."""
    reach = _LOGIT_RANGE // 2  # the table covers `|x|` from -1 on, so that no cell holds a kink

    def sharpened(centred: Array) -> Array:
        z = 1 - reach - centred
        bias = expit(z) * expit(-z) * (2 * _LOGIT_RANGE / cells) ** 2 / 24
        return np.asarray(np.logaddexp(0, z) - bias)

    positive, scale = await positive_part(mpc, x), max(cells.bit_length(), 8)
    size = (positive * 2 - x).within(x.bound) + (1 - reach)
    return positive + await look_up(
        mpc, size, sharpened, reach=reach, cells=cells // 2, scale=scale
    )


async def log_sum_exp(mpc: Session, x: Shared) -> Shared:
    """Along the first axis."""
    top, powers = await _below_top(mpc, x, 2 * cells_for(x.words.size))
    reach = 2 ** math.ceil(math.log2(len(x) / 2 + 0.5))
    cells = max(2 * cells_for(top.words.size), 32 * reach)

    def logarithm(centred: Array) -> Array:
        """Plus 1, and less the bias of averaging over a cell."""
        total = np.maximum(centred + reach, 0.5)
        return np.asarray(np.log(total) + 1 + (2 * reach / cells / total) ** 2 / 24)

    spread = await look_up(
        mpc, powers.sum(0) - reach, logarithm, reach=reach, cells=cells, scale=_POWER_SCALE
    )
    return top + spread - 1


async def softmax(mpc: Session, x: Shared, *, scale: int) -> Shared:
    """Along the first axis. No result is below 0 or above 1."""
    _, powers = await _below_top(mpc, x, cells_for(x.words.size))
    root = await inverse_root(mpc, powers.sum(0), least=0.5, cells=256)
    # The root's error is a common factor, which one of Newton's steps takes away from below.
    guess = await mpc.multiply(root, root, scale=scale + 4, bound=2.5)
    near_one = await mpc.multiply(guess, powers.sum(0), scale=scale + 4, bound=1.25)
    inverse = await mpc.multiply(guess, 2 - near_one - 2.0**-scale, scale=scale + 4, bound=2.5)
    return await mpc.multiply(powers, inverse[None], scale=scale, bound=1)


async def _below_top(mpc: Session, x: Shared, cells: int) -> tuple[Shared, Shared]:
    """The largest along the first axis, and `exp(x - largest)`."""
    (top,) = await maximum(mpc, x)
    powers = await look_up(
        mpc, x - top + 7, lambda z: np.exp(z - 7), reach=8, cells=cells, scale=_POWER_SCALE
    )
    return top, powers


async def inverse_root(mpc: Session, x: Shared, *, least: float, cells: int) -> Shared:
    """`x ** -0.5`, within about `6 / cells` of itself. Below `least` it may come out too small.

    Comparisons find the power of 16 that takes x into [1/16, 1), and a table does the rest.
    """
    x = x.at_scale(max(x.scale, 12 - math.floor(math.log2(least))))
    top = magnitude_bits(max(x.bound, least), 0)
    top += top % 2
    steps = np.arange(max(math.ceil((top - math.log2(least)) / 4), 2) - 1)
    one = np.uint64(mpc.side.adds_constants)

    async def below(step: int) -> Array:
        """Only the bits that matter are compared, which blurs the limit by a sixteenth of it."""
        upper, _ = mpc.backend.cells(x.words, top + x.scale - 4 * step - 8)
        return await mpc.backend.negative(upper - one * 15, 4 * step + 9)

    small = Bits(np.stack(await mpc.together([below(step) for step in steps.tolist()])), mpc.side)

    async def grown(words: Array, base: int) -> Array:
        """Times the base for each step at which x is small."""
        rises = ((base - 1) * base**steps).astype(np.uint64).reshape(-1, *[1] * words.ndim)
        terms = await mpc.backend.gate(small.shares, rises * words, 64, None)
        return np.asarray(words + terms.sum(0))

    scale = cells.bit_length() - 2
    shift = top + x.scale - scale - 1
    cell, inner = mpc.backend.cells(await grown(x.words, 16), shift)
    table, ring = _root_table(cells, scale), scale + 4
    entries = await mpc.backend.look_up(table, inner >> shift - _ROW_BITS, cell, ring)
    words = await grown(await mpc.backend.truncate(entries, ring, 0, exact=False), 4)
    return Shared(words, scale + top // 2, 4.4 * 2.0 ** (2 * len(steps) - top // 2), mpc.side)


@cache
def _root_table(cells: int, scale: int) -> Array:
    return _table(np.maximum(_table_places(cells) / cells, 14 / 256) ** -0.5, scale)


def _table(values: Array, scale: int) -> Array:
    return np.rint(np.ldexp(values, scale + TABLE_EXTRA_BITS)).astype(np.uint64)


def _with_dither(x: Shared, step: float) -> tuple[Shared, int]:
    """`x` with enough bits below a cell of that width, and their number."""
    x = x.at_scale(max(x.scale, _DITHER_BITS - int(math.log2(step))))
    return x, x.scale + int(math.log2(step))


def _table_places(cells: int) -> Array:
    """The argument that each row and column of a table stands for, in cells."""
    return np.asarray(
        np.arange(cells) + (np.arange(2**_ROW_BITS)[:, None] + 0.5) / 2**_ROW_BITS + 0.5
    )
