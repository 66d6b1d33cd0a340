"""The keyboard model: the CIFG language model of Hard et al. 2018 (arXiv 1811.03604).

An LSTM whose forget gate is one minus its input gate, with its output projected down to the
embedding, which also scores the next word. Predictions need NumPy alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fedguild.errors import ProtocolError
from fedguild.tasks.keyboard.rows import Line
from fedguild.tasks.keyboard.vocabulary import Vocabulary
from fedguild.wire import Array

Weights = dict[str, Array]

_LOGITS_AT_ONCE = 2**20


class Sizes(NamedTuple):
    words: int
    embedding: int
    units: int


def _shapes(words: int, embedding: int, units: int) -> dict[str, tuple[int, ...]]:
    return {
        "embedding": (words + 2, embedding),
        "gate_kernel": (2 * embedding, 3 * units),
        "gate_bias": (3 * units,),
        "projection": (units, embedding),
        "word_bias": (words,),
    }


def weight_count(words: int, embedding: int, units: int) -> int:
    return sum(map(math.prod, _shapes(words, embedding, units).values()))


def initial_weights(word_counts: Array, embedding: int, units: int) -> Weights:
    """Untrained weights that predict each word about as often as it was counted."""
    generator = np.random.default_rng(0)
    shapes = _shapes(len(word_counts), embedding, units)
    weights = {name: generator.normal(0, embedding**-0.5, shape) for name, shape in shapes.items()}
    weights["gate_kernel"][embedding:] /= 2  # the recurrent half starts gently
    weights["gate_bias"][:] = 0
    weights["projection"] *= (embedding / units) ** 0.5
    weights["word_bias"] = np.log((word_counts + 1) / (word_counts + 1).sum())
    return {name: array.astype(np.float32) for name, array in weights.items()}


def checked(weights: Weights, vocabulary: Vocabulary) -> Weights:
    """Someone else's weights, if they are a keyboard model's for this vocabulary."""
    found = {name: (array.shape, array.dtype) for name, array in weights.items()}
    if "projection" in weights and weights["projection"].ndim == 2:
        units, embedding = weights["projection"].shape
        shapes = _shapes(len(vocabulary.words), embedding, units)
        if found == {name: (shape, np.dtype(np.float32)) for name, shape in shapes.items()}:
            return weights
    raise ProtocolError("the model is not a keyboard model for this vocabulary")


def cifg_cell(
    gates: Any, cell: Any, sigmoid: Callable[[Any], Any], tanh: Callable[[Any], Any]
) -> tuple[Any, Any, tuple[Any, Any, Any]]:
    """One step on NumPy, TensorFlow or Keras tensors: hidden state, new cell, and gate values."""
    units = cell.shape[-1]
    write = sigmoid(gates[:, :units])
    candidate = tanh(gates[:, units : 2 * units])
    show = sigmoid(gates[:, 2 * units :])
    cell = cell + write * (candidate - cell)
    return show * tanh(cell), cell, (write, candidate, show)


def for_vocabulary(
    weights: Weights, old: Vocabulary, new: Vocabulary, frequencies: Array
) -> Weights:
    """Known tokens keep their weights. Others begin as a typical rare one, at their frequency."""
    places = np.array([old.ids.get(token, -1) for token in new.words])
    known, embedding, bias = places >= 0, weights["embedding"], weights["word_bias"]
    rare = np.argsort(bias, kind="stable")[: -(-len(bias) // 4)]
    rows = np.where(known[:, None], embedding[places], embedding[rare].mean(axis=0))
    return weights | {
        "embedding": np.vstack([rows, embedding[-2:]]),
        "word_bias": np.where(known, bias[places], np.log(frequencies)).astype(np.float32),
    }


def next_token_logits(
    weights: Weights, lines: Sequence[Line], head: Callable[[Array], Array] | None = None
) -> Iterator[tuple[slice, Array]]:
    """Before each token of the lines laid end to end, a row of logits. It comes in blocks.

    What `head` makes of the hidden state is added to the first logits.
    """
    states, scorer = hidden_states(weights, lines), weights["embedding"][:-2].T
    count = max(1, _LOGITS_AT_ONCE // scorer.shape[1])
    for first in range(0, len(states), count):
        hidden = states[first : first + count]
        logits = hidden @ weights["projection"] @ scorer
        logits += weights["word_bias"]
        if head:
            added = head(hidden)
            logits[:, : added.shape[1]] += added
        yield slice(first, first + len(logits)), logits


def hidden_states(weights: Weights, lines: Sequence[Line]) -> Array:
    """All lines step together, longest first, so that those which have ended drop off the end."""
    embedding, projection = weights["embedding"], weights["projection"]
    lengths = np.fromiter(map(len, lines), np.int64)
    inputs = np.fromiter(chain.from_iterable([-1, *line[:-1]] for line in lines), np.int64)
    firsts = (lengths.cumsum() - lengths)[np.argsort(-lengths)]
    states = np.empty((len(inputs), len(projection)), np.float32)
    cell, output = (np.zeros((len(lines), width), np.float32) for width in projection.shape)
    for step in range(lengths.max(initial=0)):
        places = firsts[: np.count_nonzero(lengths > step)] + step
        joined = np.hstack([embedding[inputs[places]], output[: len(places)]])
        gates = joined @ weights["gate_kernel"] + weights["gate_bias"]
        hidden, cell, _ = cifg_cell(gates, cell[: len(places)], _sigmoid, np.tanh)
        states[places], output = hidden, hidden @ projection
    return states


def _sigmoid(values: Array) -> Array:
    squashed: Array = (1 + np.tanh(values / 2)) / 2
    return squashed
