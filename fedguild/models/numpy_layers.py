"""Keras's commonest layers in NumPy, since TensorFlow takes seconds to load and a prediction less.

Channels come last, as they do in Keras by default.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedguild.wire import Array


def sigmoid(values: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def softmax(logits: Array) -> Array:
    """Along the last axis, in place."""
    logits -= logits.max(axis=-1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-1, keepdims=True)
    return logits


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "sigmoid": sigmoid,
    "silu": lambda values: values * sigmoid(values),
    "softmax": lambda values: softmax(values.copy()),
    "tanh": np.tanh,
}


def dense(values: Array, kernel: Array, bias: Array | float, activation: str) -> Array:
    return ACTIVATIONS[activation](values @ kernel + bias)


def windows(
    values: Array, size: Sequence[int], strides: Sequence[int], padding: str, fill: float
) -> Array:
    """Of the shape (rows, *places, *size, channels). `padding` is Keras's, and holds `fill`."""
    pads = []
    for length, width, stride in zip(values.shape[1:-1], size, strides, strict=True):
        lacking = max(width - 1 - (length - 1) % stride, 0)
        both_ends = (lacking // 2, lacking - lacking // 2)
        pads.append({"valid": (0, 0), "same": both_ends, "causal": (width - 1, 0)}[padding])
    padded = np.pad(values, [(0, 0), *pads, (0, 0)], constant_values=fill)
    every = sliding_window_view(padded, tuple(size), tuple(range(1, len(size) + 1)))
    chosen = every[:, *(slice(None, None, stride) for stride in strides)]
    return np.moveaxis(chosen, len(size) + 1, -1)


def convolution(values: Array, kernel: Array, strides: Sequence[int], padding: str) -> Array:
    patches = windows(values, kernel.shape[:-2], strides, padding, 0)
    return np.tensordot(patches, kernel, kernel.ndim - 1)


def max_pooling(values: Array, size: Sequence[int], strides: Sequence[int], padding: str) -> Array:
    patches = windows(values, size, strides, padding, -np.inf)
    return np.asarray(patches.max(axis=tuple(range(-1 - len(size), -1))))
