"""A member's answer before any cipher: weighted, capped and clipped."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedguild.errors import RefusalError
from fedguild.messages.sums import MAX_METRIC_VALUES, Ask
from fedguild.models.flat import norm_of
from fedguild.privacy.clipping import Updates
from fedguild.wire import Array


@dataclass(frozen=True)
class Answer:
    """Weighted sums. The last update is kept, to be scored or sent again on another scale."""

    round: int
    vector: Array
    weight: float
    metrics: dict[str, Array]


def weighted_answer(ask: Ask, batches: Iterable[Updates], max_weight: float | None) -> Answer:
    """Add up the batches, cap their weight and clip their mean."""
    vector: Array | None = None
    weight = 0.0
    metrics: dict[str, Array] = {}
    for batch in batches:
        rows = checked_rows(batch, ask)
        weights = np.ones(rows.shape[0]) if batch.weights is None else np.asarray(batch.weights)
        if not np.all((weights >= 0) & np.isfinite(weights)):
            raise RefusalError("its number of examples is negative or not finite")
        batch_weight = float(weights.sum())
        weight += batch_weight
        for name, metric in sorted(batch.metrics.items()):
            weighted = batch_weight * metric if batch_weight else np.zeros(metric.shape)
            metrics[name] = np.asarray(metrics.get(name, 0.0) + weighted)
        if batch_weight:
            weights = weights.astype(np.float32 if rows.dtype == np.float32 else np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                single = isinstance(rows, np.ndarray) and len(rows) == 1
                total = rows[0] * weights[0] if single else rows.T @ weights
                vector = total if vector is None else np.add(vector, total, dtype=np.float64)
    if vector is None:
        vector = np.zeros(sum(ask.sizes), np.float32)
    if not np.isfinite([vector.min(initial=0), vector.max(initial=0)]).all():
        raise RefusalError("its update holds NaN or infinity")
    if sum(metric.size for metric in metrics.values()) > MAX_METRIC_VALUES:
        raise RefusalError(f"its metrics hold more than {MAX_METRIC_VALUES:,} values")
    if ask.thinning:
        vector = vector[ask.thinning.kept(len(vector))]
    if max_weight is not None and weight > max_weight > 0:
        cap = max_weight / weight
        vector, weight = vector * cap, max_weight
        metrics = {name: np.asarray(metric * cap) for name, metric in metrics.items()}
    if ask.norm_bound and (norm := norm_of(vector)) > ask.norm_bound * weight:
        vector = vector * (ask.norm_bound * weight / norm)
    return Answer(ask.round, vector, weight, metrics)


def checked_rows(batch: Updates, ask: Ask) -> Array:
    if batch.rows.shape[1] != sum(ask.sizes):
        raise RefusalError(f"has {batch.rows.shape[1]} values where {sum(ask.sizes)} are asked for")
    rows: Array = batch.rows
    return rows
