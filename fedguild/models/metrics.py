"""How good predictions are.

Predictions for a quantity have the shape (rows,). Predictions for classes are probabilities of
the shape (rows, classes), and their labels are class indices.
"""

from collections.abc import Mapping

import numpy as np

from fedguild.wire import Array

_SMALLEST_PROBABILITY = 1e-15
_LOSSES = ("rmse", "log_loss")


def evaluate(labels: Array, predictions: Array) -> dict[str, float]:
    """`rmse`, or `log_loss` and `accuracy`, with `auc` and `ks` if both of two classes occur."""
    if not len(labels):
        return {}
    loss = float(row_losses(labels, predictions).mean())
    if predictions.ndim == 1:
        return {"rmse": loss**0.5}
    metrics = {"log_loss": loss, "accuracy": float(np.mean(predictions.argmax(axis=1) == labels))}
    if predictions.shape[1] == 2 and len(np.unique(labels)) == 2:
        false, true = _roc_curve(labels, predictions[:, 1])
        auc, ks = float(np.trapezoid(true, false)), float(np.abs(true - false).max())
        return {"auc": auc, **metrics, "ks": ks}
    return metrics


def _roc_curve(labels: Array, scores: Array) -> Array:
    """The false and true positive rates. scikit-learn's takes most of a second to import."""
    ranks = np.unique(-scores, return_inverse=True)[1] + 1
    counts = np.cumsum([np.bincount(ranks, labels == label) for label in (0, 1)], axis=1)
    return np.asarray(counts / counts[:, -1:])


def lift(metrics: Mapping[str, float], baseline: Mapping[str, float]) -> dict[str, float]:
    """How much better each metric is than the baseline's, so that a lower loss is above 0."""
    return {
        name: (value - baseline[name]) * (-1 if name in _LOSSES else 1)
        for name, value in metrics.items()
        if name in baseline
    }


def row_losses(labels: Array, predictions: Array) -> Array:
    """Each row's squared error or log-loss."""
    if predictions.ndim == 1:
        return np.asarray((predictions - labels) ** 2)
    of_true_class = predictions[np.arange(len(labels)), labels.astype(np.intp)]
    return np.asarray(-np.log(np.maximum(of_true_class, _SMALLEST_PROBABILITY)))


def constant_prediction(
    labels: Array, classes: int, rows: int, weights: Array | None = None
) -> Array:
    """What these labels predict without any column, `rows` times. A quantity has 0 classes."""
    if not classes:
        return np.full(rows, np.average(labels, weights=weights))
    counts = np.bincount(labels.astype(np.intp), weights, minlength=classes) + 0.5
    return np.tile(counts / counts.sum(), (rows, 1))
