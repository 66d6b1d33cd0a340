"""Predictions without TensorFlow are Keras's own, and unusual models are left to Keras."""

import numpy as np
import pytest

from fedguild.models.quiet_tensorflow import keras
from fedguild.tasks.keras.building import ends_in_probabilities, shared_weights
from fedguild.tasks.keras.layer_chain import LayerChain
from fedguild.tasks.keras.readout import predictions_of

L = keras.layers
INPUTS = np.random.default_rng(0).normal(size=(300, 60)).astype(np.float32)


def sequential(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def functional(connect):
    inputs = keras.Input((60,))
    return keras.Model(inputs, connect(inputs))


def chain_of(model):
    return LayerChain.of(model.to_json(), shared_weights(model))


PLAIN = {
    "dense": lambda: sequential(
        (60,),
        L.GaussianNoise(1.0),
        L.Dense(7, "tanh", use_bias=False, kernel_regularizer="l2"),
        L.BatchNormalization(center=False),
        L.Activation("silu"),
        L.LayerNormalization(),
        L.Dense(3, "softmax"),
    ),
    "image": lambda: sequential(
        (6, 5, 2),
        L.Conv2D(4, (2, 3), strides=(2, 1), padding="same"),
        L.BatchNormalization(),
        L.MaxPooling2D(padding="same"),
        L.Conv2D(3, 2, activation="relu"),
        L.Flatten(),
        L.Dense(3),
    ),
    "series": lambda: sequential(
        (60,),
        L.Reshape((-1, 3)),
        L.BatchNormalization(axis=1),
        L.LayerNormalization(axis=(1, 2)),
        L.Conv1D(2, 4, strides=2, padding="causal"),
        L.MaxPooling1D(3, 2),
        L.Flatten(),
        L.Dense(1, "sigmoid"),
    ),
    "functional": lambda: functional(lambda x: L.Dense(1)(L.Dropout(0.5)(L.Dense(4, "relu")(x)))),
}
UNUSUAL = {
    "layer": lambda: sequential((60,), L.UnitNormalization(), L.Dense(1)),
    "activation": lambda: sequential((60,), L.Dense(1, "gelu")),
    "dilation": lambda: sequential((20, 3), L.Conv1D(1, 2, dilation_rate=2)),
    "channels": lambda: sequential((20, 3), L.MaxPooling1D(data_format="channels_first")),
    "dtype": lambda: sequential((60,), L.Dense(1, dtype="mixed_float16")),
    "frozen": lambda: sequential((60,), L.Dense(2, trainable=False), L.Dense(1)),
    "training": lambda: functional(lambda x: L.Dense(1)(L.Dropout(0.5)(x, training=True))),
    "twice": lambda: functional(lambda x: (layer := L.Dense(60))(layer(x))),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_chain_of_common_layers_predicts_as_keras_does(name):
    model, generator = PLAIN[name](), np.random.default_rng(1)
    for variable in model.weights:
        least = 0.5 if variable.name == "moving_variance" else -0.5
        variable.assign(generator.uniform(least, least + 1, variable.shape))
    outputs = model(INPUTS.reshape(-1, *model.inputs[0].shape[1:])).numpy()
    classes = max(outputs.shape[1], 2)
    expected = predictions_of(outputs, classes, are_probabilities=ends_in_probabilities(model))
    assert np.allclose(chain_of(model).predict(INPUTS, classes), expected, atol=1e-5)


@pytest.mark.parametrize("name", UNUSUAL)
def test_any_other_model_is_left_to_keras(name):
    assert chain_of(UNUSUAL[name]()) is None
