"""Sums of users' vectors, with or without a bound on each."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedguild.wire import Array

# Rows are scaled and added in their own precision; this covers the rounding of a float32 norm.
_ROUNDING_MARGIN = 1 - 1e-4
# The rounding error of a float32 sum grows with its terms, and depends on all of them.
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Updates:
    """A batch of vectors, one a row, as a NumPy array or a SciPy sparse array.

    `weights` count the examples behind each row (1 if not given), and `metrics` are means to be
    averaged by weight. Under differential privacy every row counts once and metrics stay home.
    """

    rows: Any
    weights: Array | None = None
    metrics: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class ClippedSum:
    """In units of the bound. `products` holds each clipped row's product with a direction."""

    total: Array
    users: int
    unclipped: int
    products: Array


def clipped_sum(
    batches: Iterable[Any], size: int, bound: float, direction: Array | None = None
) -> ClippedSum:
    """Add rows scaled to an L2 norm of at most `bound`. A row that is not finite counts as zero."""
    total, users, unclipped = np.zeros(size), 0, 0
    products = [np.zeros(0)]
    for rows in _blocks(batches):
        norms = _row_norms(rows)
        finite = np.isfinite(norms)
        factors = _ROUNDING_MARGIN / np.maximum(norms[finite], bound)
        kept = rows if finite.all() else rows[np.flatnonzero(finite)]
        total += _times(kept.T, factors)
        users += len(norms)
        unclipped += int(np.sum(norms <= bound))
        if direction is not None:
            products.append(np.zeros(len(norms)))
            products[-1][finite] = factors * _times(kept, direction)
    return ClippedSum(total, users, unclipped, np.concatenate(products))


def _times(matrix: Any, vector: Array) -> Array:
    """Dense products avoid BLAS: they are bound by memory, and its threads spin afterwards."""
    vector = vector.astype(matrix.dtype, copy=False)
    dense = isinstance(matrix, np.ndarray)
    product: Array = np.einsum("ij,j->i", matrix, vector) if dense else matrix @ vector
    return product


def _blocks(batches: Iterable[Any]) -> Iterable[Any]:
    for rows in batches:
        if not isinstance(rows, np.ndarray):
            sparse = rows.tocsr().astype(np.float64)
            sparse.sum_duplicates()
            yield sparse
        elif rows.dtype == np.float32:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                yield rows[start : start + _ROWS_AT_ONCE]
        else:
            yield rows.astype(np.float64, copy=False)


def _row_norms(rows: Any) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(rows, np.ndarray):
            return np.asarray(rows.multiply(rows).sum(axis=1) ** 0.5).ravel()
        # Short runs in the rows' precision are fast; adding the runs in float64 keeps them exact.
        squares = np.zeros(len(rows))
        for start in range(0, rows.shape[1], 2**12):
            run = rows[:, start : start + 2**12]
            squares += np.vecdot(run, run)
        return np.sqrt(squares)
