"""The server fits the head to the members' text, from two noisy sums.

The first is the users' gradient. Public lines give the curvature, so that this one gradient leads
all the way. They may be unlike the members' lines, so users then vote on how far to go.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from fedguild.models.numpy_layers import softmax
from fedguild.strategies.horizontal.server import HorizontalServer
from fedguild.tasks.keyboard.budget import HEAD_SHARE, HEAD_STEP_SHARE
from fedguild.tasks.keyboard.head import (
    HEAD_TOKENS,
    STEPS,
    Head,
    Whitening,
    first_logits,
    targets_of,
)
from fedguild.tasks.keyboard.keyboard import Keyboard
from fedguild.tasks.keyboard.messages import HeadGradient, HeadTrial
from fedguild.tasks.keyboard.model import hidden_states
from fedguild.tasks.keyboard.text import Tokens
from fedguild.wire import Array

_MOST_LINES, _MOST_TOKENS, _ITERATIONS = 5000, 25_000, 12
# No direction is stretched as if its variance were less than this part of the mean.
_LEAST_VARIANCE = 0.01
# The penalty on the weights, and what the variance of the mean gradient's noise adds to it.
_PENALTY, _PENALTY_FOR_NOISE = 0.001, 25_000
_MOST_GAIN_OF_A_USER = 3.0


def with_fitted_head(server: HorizontalServer, keyboard: Keyboard, lines: list[Tokens]) -> Keyboard:
    """`lines` are public. The keyboard stays as it is unless the votes show a gain."""
    weights, earlier = keyboard.weights, keyboard.language.head
    tokens = len(earlier.bias) if earlier else min(HEAD_TOKENS, keyboard.vocabulary.unknown)
    encoded = keyboard.vocabulary.encode_lines(lines[:_MOST_LINES])
    hidden = hidden_states(weights, encoded)[targets_of(encoded) < tokens][:_MOST_TOKENS]
    if not len(hidden):
        return keyboard
    logits = first_logits(weights, earlier, tokens)(hidden)
    whitening = _whitening(hidden, logits)
    # The counts of phrases play no part, and would only lengthen the messages.
    bare = Keyboard(replace(keyboard.language.without_counts(), head=earlier), weights)

    size = math.prod(whitening.shape) + 1
    total = server.sum_statistic(HeadGradient(bare, whitening), size, share=HEAD_SHARE)
    if not total.vector[-1] > 3 * total.noise:
        return keyboard
    count = total.vector[-1] / whitening.count_weight
    descent = total.vector[:-1].reshape(whitening.shape) / whitening.scales / count
    penalty = _PENALTY + _PENALTY_FOR_NOISE * (total.noise / count) ** 2
    solved = _solved(whitening.features(hidden), logits, descent, penalty)
    kernel = whitening.matrix @ solved[:-1]
    change = Head(kernel, solved[-1] - whitening.mean @ kernel)

    gains = server.sum_statistic(
        HeadTrial(bare, change), len(STEPS), clip=_MOST_GAIN_OF_A_USER, share=HEAD_STEP_SHARE
    )
    if not gains.vector.max() > 2 * gains.noise:
        return keyboard
    head = change.times(STEPS[gains.vector.argmax()]).plus(earlier)
    return Keyboard(replace(keyboard.language, head=head), weights)


def _whitening(hidden: Array, logits: Array) -> Whitening:
    mean = hidden.mean(axis=0)
    variances, directions = np.linalg.eigh((hidden - mean).T @ (hidden - mean) / len(hidden))
    variances = np.maximum(variances, 0) + _LEAST_VARIANCE * variances.mean() + 1e-6
    shares = softmax(logits.copy()).mean(axis=0) + 1e-6
    return Whitening(mean, directions / np.sqrt(variances), (shares.max() / shares) ** 0.25)


def _solved(features: Array, logits: Array, descent: Array, penalty: float) -> Array:
    """The weights that change the gradient on the public tokens by as much as the members' is.

    They leave the head's tokens about as likely together as they were.
    """
    chances, count = softmax(logits.copy()), len(features)
    wanted = (descent + features.T @ chances / count).astype(np.float32)
    # In these units the loss curves about equally in all directions.
    units = 1 / np.sqrt(chances.mean(axis=0) + np.float32(penalty))

    def loss_and_slope(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(wanted.shape).astype(np.float32) * units
        moved = logits + features @ weights
        peaks = moved.max(axis=1)
        chances = softmax(moved)
        loss = np.mean(peaks - np.log(chances.max(axis=1)), dtype=np.float64)
        loss += np.sum((penalty / 2 * weights - wanted) * weights)
        slope = features.T @ chances / count - wanted + penalty * weights
        return float(loss), (slope * units).ravel().astype(np.float64)

    found = optimize.minimize(
        loss_and_slope,
        np.zeros(wanted.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _ITERATIONS},
    )
    weights = found.x.reshape(wanted.shape).astype(np.float32) * units
    growth = special.logsumexp(logits + features @ weights, 1) - special.logsumexp(logits, 1)
    level = np.linalg.lstsq(features, growth, rcond=1e-3)[0]
    levelled: Array = weights - level[:, None]
    return levelled
