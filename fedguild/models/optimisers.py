"""How the server applies the members' mean update (Reddi et al. 2021)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedguild.wire import Array

_ADAM_SECOND_DECAY = 0.99


@dataclass(frozen=True)
class Moments:
    steps: int = 0
    first: Array | None = None
    second: Array | None = None


@dataclass(frozen=True)
class Optimiser:
    """The default is plain FedAvg. Adam's momentum is 0.9 unless another is given.

    With `decay`, the learning rate falls to zero over the run along a line or a half cosine.
    """

    kind: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = 1.0
    momentum: float = 0.0
    decay: Literal["none", "linear", "cosine"] = "none"
    adam_epsilon: float = 1e-4

    def __post_init__(self) -> None:
        if self.kind not in ("sgd", "adam"):
            raise ValueError(f'the server optimiser is "sgd" or "adam", not {self.kind!r}')
        if not (0 < self.learning_rate < math.inf and 0 <= self.momentum < 1):
            raise ValueError("the learning rate must be positive, and momentum in [0, 1)")

    def step(self, update: Array, moments: Moments, rounds: int) -> tuple[Array, Moments]:
        """The change to the model, and the moments for the next step."""
        progress = moments.steps / rounds
        decays = {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
        rate = self.learning_rate * decays.get(self.decay, 1)
        steps = moments.steps + 1
        first = 0.0 if moments.first is None else moments.first
        if self.kind == "sgd":
            if not self.momentum:
                return update if rate == 1 else rate * update, Moments(steps)
            velocity = self.momentum * first + update
            return rate * velocity, Moments(steps, velocity)
        momentum = self.momentum or 0.9
        second = 0.0 if moments.second is None else moments.second
        mean = momentum * first + (1 - momentum) * update
        square = _ADAM_SECOND_DECAY * second + (1 - _ADAM_SECOND_DECAY) * update**2
        size = np.sqrt(square / (1 - _ADAM_SECOND_DECAY**steps)) + self.adam_epsilon
        return rate / (1 - momentum**steps) * mean / size, Moments(steps, mean, square)
