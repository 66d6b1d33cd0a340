"""Runs a Keras model on flat weights. The model's own are never read, so members can share one."""

import math
import tempfile
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fedguild.models.flat import split
from fedguild.models.quiet_tensorflow import keras, tf
from fedguild.tasks.keras.building import build, ends_in_probabilities, group_weights
from fedguild.tasks.keras.examples import LocalSteps
from fedguild.tasks.keras.readout import in_batches, predictions_of
from fedguild.wire import Array

_GRADIENT_VALUES_AT_ONCE = 2**23
_ROWS_AT_ONCE = 4096
_STEP_NORM = 1.0
_SAVING = threading.Lock()


class KerasNetwork:
    """A model that predicts `classes`, or a quantity if that is 0.

    Its weights are one vector: the trainable ones, BatchNorm's statistics, then the frozen ones.
    """

    def __init__(self, model: Any, classes: int) -> None:
        self.model, self.classes = model, classes
        self.groups = group_weights(model)
        self.variables = [*self.groups.trainable, *self.groups.statistics, *self.groups.frozen]
        self.sizes = [math.prod(variable.shape) for variable in self.variables]
        self.trainable_size = sum(self.sizes[: len(self.groups.trainable)])
        self.gives_probabilities = bool(classes) and ends_in_probabilities(model)
        self.input_shape = model.inputs[0].shape[1:]
        width = math.prod(self.input_shape)
        vector, rows = tf.TensorSpec([sum(self.sizes)]), tf.TensorSpec([None, width])
        targets, seed = tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)
        batches, rate = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([])
        self._outputs = tf.function(self._infer, [vector, rows], autograph=False)
        self._lone_outputs = tf.function(self._infer_alone, [vector, rows], autograph=False)
        self._slope = tf.function(self._mean_gradient, [vector, rows, targets], autograph=False)
        self._slopes = tf.function(
            self._row_gradients, [vector, rows, targets, seed], autograph=False
        )
        self._train = tf.function(
            self._descend, [vector, rows, targets, batches, rate, seed], autograph=False
        )

    def predict(self, weights: Array, inputs: Array, *, one_by_one: bool = False) -> Array:
        """As `predictions_of` gives them.

        A model can mix the rows of a batch, as Softmax(axis=0) does; `one_by_one` rules that out.
        """
        run = self._lone_outputs if one_by_one else self._outputs
        outputs = in_batches(partial(run, weights), inputs, _ROWS_AT_ONCE)
        return predictions_of(outputs, self.classes, are_probabilities=self.gives_probabilities)

    def gradient(self, weights: Array, inputs: Array, targets: Array) -> Array:
        """Of the mean loss, as in prediction: without dropout, and with the stored statistics."""
        return np.asarray(self._slope(weights, inputs, targets))

    def row_gradients(
        self, weights: Array, inputs: Array, targets: Array, seed: int
    ) -> Iterator[Array]:
        """Batches of one gradient a row. Each row passes through the model on its own."""
        size = max(1, _GRADIENT_VALUES_AT_ONCE // len(weights))
        for at in range(0, len(inputs), size):
            batch = slice(at, at + size)
            yield np.asarray(self._slopes(weights, inputs[batch], targets[batch], seed))

    def train(self, weights: Array, inputs: Array, targets: Array, steps: LocalSteps) -> Array:
        """The weights after these steps of SGD."""
        batches = steps.batches(len(inputs))
        return np.asarray(self._train(weights, inputs, targets, batches, steps.rate, steps.seed))

    def saved(self, weights: Array) -> bytes:
        """A .keras file of the model with these weights."""
        with _SAVING, tempfile.TemporaryDirectory() as folder:
            for variable, part in zip(
                self.variables, split(weights, tuple(self.sizes)), strict=True
            ):
                variable.assign(part.reshape(variable.shape))
            self.model.save(Path(folder, "model.keras"))
            return Path(folder, "model.keras").read_bytes()

    def _call(self, weights: Any, inputs: Any, seed: Any = None) -> tuple[Any, Any, Any]:
        """Outputs, the layers' penalties and the new weights. A seed switches training on."""
        values = [
            (variable, tf.cast(tf.reshape(part, variable.shape), variable.dtype))
            for variable, part in zip(self.variables, tf.split(weights, self.sizes), strict=True)
        ]
        known = set(map(id, self.variables))
        generators = [state for state in self.model.variables if id(state) not in known]
        states = [
            (state, tf.cast(tf.stack([0 if seed is None else seed, number]), state.dtype))
            for number, state in enumerate(generators)
        ]
        with keras.StatelessScope(values + states, collect_losses=True) as scope:
            outputs = self.model(
                tf.reshape(inputs, [-1, *self.input_shape]), training=seed is not None
            )
            penalty = sum(tf.cast(loss, tf.float32) for loss in self.model.losses)
        updated = [tf.reshape(scope.get_current_value(each), [-1]) for each in self.variables]
        return (
            tf.cast(outputs, tf.float32),
            penalty,
            tf.concat([tf.cast(each, tf.float32) for each in updated], 0),
        )

    def _infer(self, weights: Any, inputs: Any) -> Any:
        return self._call(weights, inputs)[0]

    def _infer_alone(self, weights: Any, inputs: Any) -> Any:
        return tf.vectorized_map(lambda row: self._infer(weights, row[None])[0], inputs, warn=False)

    def _loss(self, outputs: Any, targets: Any) -> Any:
        logits = not self.gives_probabilities
        if outputs.shape[1] > 1:
            return keras.losses.sparse_categorical_crossentropy(targets, outputs, logits)
        if self.classes:
            return keras.losses.binary_crossentropy(targets[:, None], outputs, logits)
        return keras.losses.mean_squared_error(targets[:, None], outputs) / 2

    def _differentiate(self, weights: Any, inputs: Any, targets: Any, seed: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            outputs, penalty, updated = self._call(weights, inputs, seed)
            loss = tf.reduce_mean(self._loss(outputs, targets)) + penalty
        trainable = tape.gradient(loss, weights)[: self.trainable_size]
        return tf.pad(trainable, [[0, sum(self.sizes) - self.trainable_size]]), updated

    def _mean_gradient(self, weights: Any, inputs: Any, targets: Any) -> Any:
        return self._differentiate(weights, inputs, targets, None)[0]

    def _row_gradients(self, weights: Any, inputs: Any, targets: Any, seed: Any) -> Any:
        def of_row(row: tuple[Any, Any]) -> Any:
            return self._differentiate(weights, row[0][None], row[1][None], seed)[0]

        return tf.vectorized_map(of_row, (inputs, targets), warn=False)

    def _descend(
        self, weights: Any, inputs: Any, targets: Any, batches: Any, rate: Any, seed: Any
    ) -> Any:
        steps = tf.shape(batches)[0]

        def step(number: Any, current: Any) -> tuple[Any, Any]:
            rows, labels = (tf.gather(each, batches[number]) for each in (inputs, targets))
            gradient, updated = self._differentiate(current, rows, labels, seed * steps + number)
            moved = updated - rate * tf.clip_by_norm(gradient, _STEP_NORM)
            return number + 1, tf.ensure_shape(self._constrain(moved), weights.shape)

        return tf.while_loop(lambda number, _: number < steps, step, (0, weights))[1]

    def _constrain(self, weights: Any) -> Any:
        parts = zip(self.variables, tf.split(weights, self.sizes), strict=True)
        return tf.concat(
            [
                tf.reshape(each.constraint(tf.reshape(part, each.shape)), [-1])
                if each.constraint
                else part
                for each, part in parts
            ],
            0,
        )


@lru_cache(maxsize=4)
def shared_network(blueprint: str, width: int, classes: int) -> KerasNetwork:
    """Tracing takes longer than a round, so a process builds each network once."""
    return KerasNetwork(build(blueprint, width, classes), classes)
