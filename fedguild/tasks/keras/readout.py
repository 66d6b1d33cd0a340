"""From a network's last layer to predictions, whichever library runs the network."""

from collections.abc import Callable

import numpy as np

from fedguild.models.numpy_layers import sigmoid, softmax
from fedguild.wire import Array

# A last layer with one of these gives probabilities, and any other gives logits.
SQUASHING = ("sigmoid", "softmax")


def in_batches(run: Callable[[Array], Array], inputs: Array, rows_at_once: int) -> Array:
    starts = range(0, max(len(inputs), 1), rows_at_once)
    return np.concatenate([run(inputs[at : at + rows_at_once]) for at in starts])


def predictions_of(outputs: Array, classes: int, *, are_probabilities: bool) -> Array:
    """Standardised quantities of the shape (rows,), or probabilities of (rows, classes)."""
    outputs = outputs.astype(np.float64)
    if not classes:
        return outputs[:, 0]
    if outputs.shape[1] == 1:
        positive = outputs[:, 0] if are_probabilities else sigmoid(outputs[:, 0])
        return np.column_stack([1 - positive, positive])
    if are_probabilities:
        return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))
    return softmax(outputs)
