"""A stock Flower client that calls Keras `fit` once for each of its users. Nothing is protected."""

import tomllib
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from measure import measured

from fedguild.models.optimisers import Moments, Optimiser
from fedguild.models.quiet_tensorflow import keras
from fedguild.runtime import LocalGrid

job = tomllib.loads(Path("job.toml").read_text())
start, users = list(np.load("start.npz").values()), list(np.load("users.npz").values())
(units, width), words, members = start[3].shape, len(start[4]), len(job["members"])
ops = keras.ops


class Cell(keras.layers.Layer):
    state_size, output_size = (width, units), width

    def __init__(self, kernel, bias, projection):
        super().__init__()
        self.parts = lambda: (kernel, bias, projection)

    def call(self, inputs, states):
        kernel, bias, projection = self.parts()
        output, cell = (state * inputs[:, -1:] for state in states)
        gates = ops.concatenate([inputs[:, :-1], output], 1) @ kernel + bias
        write, candidate, show = ops.split(gates, 3, 1)
        cell += ops.sigmoid(write) * (ops.tanh(candidate) - cell)
        output = (ops.sigmoid(show) * ops.tanh(cell)) @ projection
        return output, [output, cell]


class Cifg(keras.Model):
    def __init__(self):
        super().__init__()
        self.arrays = [self.add_weight(shape=array.shape) for array in start]
        self.recurrence = keras.layers.RNN(Cell(*self.arrays[1:4]), return_sequences=True)

    def call(self, ids):
        keep = ops.cast(ids != words + 1, "float32")[..., None]
        outputs = self.recurrence(ops.concatenate([ops.take(self.arrays[0], ids, 0), keep], 2))
        return outputs @ ops.transpose(self.arrays[0][:words]) + self.arrays[4]


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


model, app = Cifg(), ClientApp()
model(users[0][:, 0])
model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(True))


@app.train()
def train(message: Message, context: Context) -> Message:
    weights = message.content.array_records["arrays"].to_numpy_ndarrays()
    own = users[int(context.node_config["partition-id"]) :: members]
    moved = [array.copy() for array in weights]
    for rows in own:
        inputs, targets = rows[:, 0], rows[:, 1]
        model.set_weights(weights)
        known = (targets < words).astype(np.float32)
        model.fit(inputs, np.minimum(targets, words - 1), sample_weight=known, verbose=0)
        steps = [new - old for new, old in zip(model.get_weights(), weights, strict=True)]
        length = max(sum(np.vdot(step, step) for step in steps) ** 0.5, 1e-20)
        for array, step in zip(moved, steps, strict=True):
            array += step * (job["model"]["learning_rate"] / length / len(own))
    metrics = MetricRecord({"num-examples": len(own)})
    return Message(RecordDict({"arrays": ArrayRecord(moved), "metrics": metrics}), reply_to=message)


rounds = job["rounds"]
with measured() as report:
    grid = LocalGrid(app, num_nodes=members)
    result = FedAvg(fraction_evaluate=0.0).start(grid, ArrayRecord(start), num_rounds=rounds)

# FedAvg took equal steps; fedguild's server has momentum and decay.
schedule, moments, reach = Optimiser(momentum=0.6, decay="linear"), Moments(), 0.0
for _ in range(rounds):
    change, moments = schedule.step(np.ones(1), moments, rounds)
    reach += change[0] / rounds
np.save("keras.npy", reach * (flat(result.arrays.to_numpy_ndarrays()) - flat(start)))
report.save("keras.npy", round_trips=grid.round_trips)
