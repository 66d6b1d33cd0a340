"""Sorting shared numbers: shuffle, then sort by open comparisons (Hamada et al., ICISC 2012).

After a shuffle that neither party knows, the order of distinct keys is a uniformly random
permutation, whatever the keys are. So the comparisons show nothing, and quicksort can use them.
"""

from dataclasses import replace

import numpy as np

from fedguild.mpc.array import Bits, Shared, Side
from fedguild.mpc.functions import less
from fedguild.mpc.outputs import Audience, Output
from fedguild.mpc.session import Session
from fedguild.wire import Array

SHUFFLED_ORDER = Output("The order of shuffled rows", Audience.COMPUTING_PAIR)
_MANY_ROWS = 2**16


async def sort_into_runs(
    mpc: Session, values: Shared, flags: Shared, longest: Array
) -> tuple[Shared, Bits, Array]:
    """A vector in rising order, and its 0/1 flags in that order. It opens SHUFFLED_ORDER.

    The run around place i may stay unsorted if it has at most `longest[i]` rows.
    The third result has the places whose values are exactly those of a full sort.
    """
    count, place = len(values), np.arange(len(values))
    if mpc.side is Side.BYSTANDER:
        return values, flags.odd(), place
    # A number for each row makes the keys distinct, so that ties do not show.
    numbers = flags + 2 * np.random.default_rng(0).permutation(count)
    keys = values + numbers.ldexp(-values.scale - count.bit_length() - 1)
    ring = min(keys.bits + 2, 64)
    words = await mpc.backend.shuffle(keys.words, ring)
    run = np.zeros(count, np.intp)  # where each row's run of unsorted rows begins

    def keys_at(rows: Array) -> Shared:
        return replace(keys, words=words[rows], owner=None)

    while (too_long := np.bincount(run)[run] > longest).any():
        is_split = np.isin(run, run[too_long])
        # More pivots in each run take fewer round trips, and more bytes.
        each = 1 if is_split.sum() > _MANY_ROWS else 2
        rows, nth = np.nonzero(np.arange(each) < ((place - run) * is_split)[:, None])
        pivots = run[rows] + nth
        before = await mpc.announce(await less(mpc, keys_at(rows), keys_at(pivots)), SHUFFLED_ORDER)
        # A row's rank among the pivots is even, and a pivot's own is odd.
        is_pivot = is_split & (place - run < each)
        below = np.bincount(rows[~before], minlength=count)
        below += np.bincount(pivots[before & is_pivot[rows]], minlength=count)
        rank = run * (2 * each + 1) + 2 * below + is_pivot
        order = np.argsort(rank, kind="stable")
        words, run = words[order], np.searchsorted(rank[order], rank[order])
    keys, settled = keys_at(place), np.flatnonzero(np.bincount(run) == 1)
    return (await mpc.floor(keys, values.scale)).within(values.bound), keys.odd(), settled
