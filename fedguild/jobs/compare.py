"""Baselines for a job split by columns, trained in the clear where all files are at hand."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

from fedguild.models.metrics import evaluate
from fedguild.wire import Array


def column_baselines(
    fit: Callable[[Sequence[str]], Array],
    members: Sequence[str],
    label_holder: str,
    labels: Array,
    validation: Array,
) -> dict[str, dict[str, float]]:
    """Validation metrics of the label holder alone, a blend of separate models, and pooled data.

    `fit(names)` trains on those members' columns, leaving out the rows of the mask `validation`,
    and returns its predictions for all rows.
    """
    separate = {name: fit([name]) for name in sorted(members)}
    predictions = {
        "alone": separate[label_holder],
        "blended": _blend(list(separate.values()), labels, ~validation),
        "pooled": fit(sorted(members)),
    }
    return {
        name: evaluate(labels[validation], values[validation])
        for name, values in predictions.items()
    }


def _blend(predictions: list[Array], labels: Array, training: Array) -> Array:
    """Weigh the models by a regression on their outputs, as a lender does with a bureau's score."""
    if predictions[0].ndim == 1:
        outputs = np.column_stack(predictions)
        return np.asarray(
            LinearRegression().fit(outputs[training], labels[training]).predict(outputs)
        )
    outputs = np.log(np.maximum(np.hstack(predictions), 1e-6))
    blend = LogisticRegression(max_iter=1000).fit(outputs[training], labels[training])
    probabilities = np.zeros_like(predictions[0])
    probabilities[:, blend.classes_.astype(np.intp)] = blend.predict_proba(outputs)
    return probabilities
