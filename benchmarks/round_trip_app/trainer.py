"""A TensorFlow client that does little: one step of a model with 1.4 million weights."""

import keras
import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    (kernel,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    inputs, outputs = kernel.shape
    model = keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs, use_bias=False)])
    model.set_weights([kernel])
    model.compile("sgd", "mse")
    rng = np.random.default_rng()
    model.train_on_batch(rng.random((8, inputs)), rng.random((8, outputs)))
    return Message(RecordDict({"arrays": ArrayRecord(model.get_weights())}), reply_to=message)
