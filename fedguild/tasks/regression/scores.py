"""The Gram matrices from which the members' scores come.

Who learns what: only the scores. On a large table, each member's own block and every product with
the labels still cover all rows. Only the products of different members' columns come from a sample.
"""

import math

import numpy as np
from scipy.linalg import block_diag

from fedguild.clients.vertical.regression import shapley
from fedguild.clients.vertical.regression.shapley import GRAM_SCALE, MOST_HELD_OUT
from fedguild.clients.vertical.regression.table import (
    COLUMN_SCALE,
    SharedTable,
    halvings,
    large_halvings,
    large_sample,
    mean_exponent,
    sample,
)
from fedguild.crypto.banded import Banded
from fedguild.data.memory import release_freed_memory
from fedguild.ledger.records import Estimate
from fedguild.mpc.array import Shared, concatenate
from fedguild.mpc.products import gram, matmul
from fedguild.mpc.session import Session
from fedguild.tasks.regression.design import Design, gram_of
from fedguild.tasks.regression.inputs import Widths, block_diagonal, input_blocks, with_constant
from fedguild.wire import Array

_SAMPLED_SCALE = 16
_LEAST_SEEN = 1 / 4  # of a direction's mean square, that a sample is made up for


def sampling_notes(table: SharedTable) -> tuple[str, ...]:
    if not (halved := large_halvings(table.rows, table.width)):
        return ()
    return (
        "The members' scores take the correlations between different members' columns from "
        f"samples of about {table.rows >> halved:,} rows, and all else from every row.",
    )


async def member_scores(
    mpc: Session,
    table: SharedTable,
    design: Design,
    targets: tuple[Array, Array] | None,
    widths: Widths,
    outputs: int,
) -> dict[str, Estimate]:
    """The label holder passes the centred `targets` of the training and the held-out rows."""
    limit, (earlier, later) = math.sqrt(table.rows), targets or (None, None)
    # A line extrapolates without end, so one far row could outweigh all the others.
    low, high = (each.clip(-limit, limit) for each in design.extremes)
    usual = design.held_out.mapped(lambda rows: rows.clip(low, high))
    own, count = gram_of(with_constant(usual)), len(usual)
    factors = shapley.taming(own.diagonal() / count)
    columns = usual.mapped(lambda rows: rows * factors[1:])
    release_freed_memory()
    held_out = await input_blocks(mpc, columns, widths, bound=limit)
    owners = [name for name, width in widths.items() for _ in range(width)]
    if not large_halvings(table.rows, table.width):
        training = await shapley.training_gram(mpc, table, earlier, outputs=outputs)
        return await shapley.member_scores(
            mpc, table, training, held_out, later, owners=owners, whitened=True
        )

    whitened = table.rows * block_diag(1, np.eye(len(design.penalty)) - design.penalty)
    training, _ = await _large_gram(
        mpc, design.training, whitened, table.blocks, earlier, outputs=outputs, most=1
    )
    validation, sampled = await _large_gram(
        mpc,
        columns,
        own * np.outer(factors, factors),
        held_out,
        None if later is None else shapley.tamed(later, limit),
        outputs=outputs,
        most=MOST_HELD_OUT,
    )
    # At worst, the sampled products add as much doubt as four times so many held-out rows leave.
    worth = count if sampled == count else round(1 / (1 / count + 1 / (4 * sampled)))
    return await shapley.scores_from_grams(
        mpc,
        table,
        training,
        validation,
        rows=worth,
        owners=owners,
        whitened=True,
        largest=len(widths),
    )


async def _large_gram(
    mpc: Session,
    columns: Banded,
    own: Array,
    blocks: list[Shared],
    targets: Array | None,
    *,
    outputs: int,
    most: float,
) -> tuple[Shared, int]:
    """Of the targets and the `blocks`, and the size of the sample.

    This member has the `columns`, and `own` is their Gram matrix after the constant. No column's
    root mean square is above `most`.
    """
    holder, rows, width = mpc.pair[0], len(columns), sum(block.shape[1] for block in blocks)
    exponent, halved = mean_exponent(rows), halvings(rows, width, large_sample(width))
    if not mpc.is_member(holder):
        own = own[1:, 1:]
    chosen = (with_constant(columns) if mpc.is_member(holder) else columns)[sample(rows, halved)]
    bound, length = 1.1 * most**2, 1.01 * most * math.sqrt(len(chosen) + 1)
    matched = _matched(chosen, np.ldexp(own, -halved), length)
    names = sorted(mpc.members, key=lambda name: (name != holder, name))
    samples, exact = [], []
    for name, block in zip(names, blocks, strict=True):
        shape = len(chosen), block.shape[1]
        samples.append(
            await mpc.input(name, matched, shape, scale=COLUMN_SCALE, bound=length, norm=length)
        )
        square, means = (shape[1],) * 2, np.ldexp(own, -exponent)
        exact.append(await mpc.input(name, means, square, scale=GRAM_SCALE, bound=bound))
    shift = exponent - halved
    sums = await gram(mpc, samples, scale=_SAMPLED_SCALE - shift, bound=math.ldexp(bound, shift))
    across = 1 - block_diag(*(np.ones(each.shape, int) for each in exact))
    normal = (block_diagonal(exact) + sums.ldexp(-shift) * across).within(1.01 * bound)

    limit = most * math.sqrt(rows + 1)
    first = await mpc.input(holder, targets, (rows, outputs), scale=COLUMN_SCALE, bound=limit)
    products = [
        matmul(mpc, block.mT, first, scale=GRAM_SCALE - exponent, bound=bound * rows)
        for block in (first, *blocks)
    ]
    left = concatenate(await mpc.together(products)).ldexp(-exponent)
    right = concatenate([left[outputs:].mT, normal])
    return concatenate([left, right], axis=1), len(chosen)


def _matched(rows: Array, wanted: Array, length: float) -> Array:
    """A sample, changed as little as gives it this Gram matrix, or a smaller one where it is thin.

    With all members' own blocks exact, the whole matrix then has no negative eigenvalue. No row
    comes out longer than `length`.
    """
    values, vectors = np.linalg.eigh(wanted)
    kept = values > 1e-9 * values.max(initial=0)
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    white = rows @ (vectors / roots)
    seen, axes = np.linalg.eigh(white.T @ white)
    matched = white @ (axes / np.sqrt(seen.clip(min=_LEAST_SEEN)) @ axes.T * roots @ vectors.T)
    lengths = np.linalg.norm(matched, axis=1, keepdims=True)
    return np.asarray(matched / (lengths / (0.99 * length)).clip(min=1))
