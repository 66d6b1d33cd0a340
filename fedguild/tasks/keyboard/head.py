"""The head: a linear layer from the network's hidden state to its commonest tokens' logits.

It has few weights, so the noise of a private gradient harms it much less than the whole network.
A user's gradient is whitened by public statistics before it is clipped, so that no few directions
take up all of the clip (as public side information does in Li et al. 2022, arXiv 2202.05963).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from fedguild.models.numpy_layers import softmax
from fedguild.tasks.keyboard.model import Weights, hidden_states
from fedguild.tasks.keyboard.rows import Line
from fedguild.wire import Array

HEAD_TOKENS = 200
# Parts of a fitted head, among which the users' votes choose.
STEPS = (0.25, 0.5, 0.75, 1.0)
_COUNT_WEIGHT = 0.03


@dataclass(frozen=True)
class Head:
    """`hidden @ kernel + bias` is added to the logits of the first ids."""

    kernel: Array
    bias: Array

    def __post_init__(self) -> None:
        if self.kernel.ndim != 2 or self.bias.shape != self.kernel.shape[1:]:
            raise ValueError("a head needs a column of weights and a bias for each token")
        _check_real(self.kernel, self.bias)

    def __call__(self, hidden: Array) -> Array:
        logits: Array = hidden @ self.kernel + self.bias
        return logits

    def times(self, step: float) -> "Head":
        return Head(step * self.kernel, step * self.bias)

    def plus(self, other: "Head | None") -> "Head":
        if other is None:
            return self
        return Head(self.kernel + other.kernel, self.bias + other.bias)


@dataclass(frozen=True)
class Whitening:
    """`matrix` makes centred hidden states white, and `scales` favour the rarer tokens' errors."""

    mean: Array
    matrix: Array
    scales: Array

    def __post_init__(self) -> None:
        if self.matrix.shape != 2 * self.mean.shape or {self.mean.ndim, self.scales.ndim} != {1}:
            raise ValueError("a whitening needs a mean, a square matrix and scales")
        _check_real(self.mean, self.matrix, self.scales)

    @property
    def shape(self) -> tuple[int, int]:
        """Of a gradient. Its last row is the bias's."""
        return len(self.mean) + 1, len(self.scales)

    @property
    def count_weight(self) -> float:
        """With this the count of a user's tokens takes a small part of its vote."""
        return _COUNT_WEIGHT * float(np.sqrt(len(self.matrix)))

    def features(self, hidden: Array) -> Array:
        return np.pad((hidden - self.mean) @ self.matrix, [(0, 0), (0, 1)], constant_values=1)


def _check_real(*arrays: Array) -> None:
    if not all(map(np.isrealobj, arrays)):
        raise ValueError("weights are real numbers")


def first_logits(weights: Weights, head: Head | None, tokens: int) -> Head:
    """The layer that gives the whole logits of the first so many ids."""
    kernel = weights["projection"] @ weights["embedding"][:tokens].T
    return Head(kernel, weights["word_bias"][:tokens]).plus(head)


def steepening(weights: Weights, head: Head | None) -> float:
    """About how much more sharply the loss curves in the hidden state than without the head."""
    if head is None:
        return 1.0
    plain, whole = (first_logits(weights, each, len(head.bias)).kernel for each in (None, head))
    return max(1.0, float(np.square(whole).sum() / (np.square(plain).sum() + 1e-20)))


def targets_of(lines: Sequence[Line]) -> Array:
    return np.fromiter(chain.from_iterable(lines), np.int64)


def gradient_votes(
    weights: Weights, head: Head | None, whitening: Whitening, users: Sequence[list[Line]]
) -> Array:
    """For each user, its descent on the choice among the head's tokens, and then their count.

    Each row has length 1, or is zero.
    """
    hidden, targets, owners = _read(weights, users)
    rows, tokens = whitening.shape
    common = targets < tokens
    hidden, targets, owners = hidden[common], targets[common], owners[common]
    errors = -softmax(first_logits(weights, head, tokens)(hidden))
    errors[np.arange(len(errors)), targets] += 1
    errors *= whitening.scales
    features = whitening.features(hidden)
    votes = np.zeros((len(users), rows * tokens + 1), np.float32)
    ends = np.searchsorted(owners, np.arange(len(users) + 1))
    for vote, own in zip(votes, map(slice, ends, ends[1:]), strict=True):
        vote[:-1] = (features[own].T @ errors[own]).ravel()
        vote[-1] = whitening.count_weight * (own.stop - own.start)
        vote /= max(float(np.linalg.norm(vote)), 1e-20)
    return votes


def step_votes(
    weights: Weights, head: Head | None, change: Head, users: Sequence[list[Line]]
) -> Array:
    """For each user, how far each of STEPS along `change` lowers its summed loss."""
    hidden, targets, owners = _read(weights, users)
    tokens, size = len(change.bias), len(weights["word_bias"])
    logits = hidden @ weights["projection"] @ weights["embedding"][:-2].T + weights["word_bias"]
    if head:
        logits[:, :tokens] += head(hidden)
    chances, moves = softmax(logits)[:, :tokens], change(hidden).astype(np.float64).clip(-50, 50)
    own = moves[np.arange(len(moves)), np.minimum(targets, tokens - 1)] * (targets < tokens)
    rest = np.maximum(1 - chances.sum(axis=1), 0)
    gains = (step * own - np.log(rest + np.vecdot(chances, np.exp(step * moves))) for step in STEPS)
    return np.column_stack([np.bincount(owners, g * (targets < size), len(users)) for g in gains])


def _read(weights: Weights, users: Sequence[list[Line]]) -> tuple[Array, Array, Array]:
    """For each token, the hidden state before it, its id and its user."""
    lines = [*chain.from_iterable(users)]
    owners = np.repeat(np.arange(len(users)), [sum(map(len, own)) for own in users])
    return hidden_states(weights, lines), targets_of(lines), owners
