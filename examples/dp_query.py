"""DP-FTRL with a TensorFlow Privacy query, on 300 devices that keep their own participation limit.

The query runs at the server, which therefore sees every update. Install it first:
pip install --no-deps tensorflow-privacy==0.9.0
"""

import logging

import dp_accounting
import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from scipy.special import softmax
from sklearn.datasets import load_digits

from fedguild.clients import ParticipationLimit
from fedguild.models.quiet_tensorflow import tf
from fedguild.privacy import import_tensorflow_privacy
from fedguild.runtime import LocalGrid
from fedguild.strategies import TrustedServerDP

DEVICES, ROWS_EACH, ROUNDS = 300, 5, 16
TIMES, SEPARATION = 2, 7
CLIP, NOISE_MULTIPLIER, DELTA = 5.0, 2.5, 1e-5

images, labels = load_digits(return_X_y=True)
images = (images - 5) / 16
app = ClientApp(mods=[ParticipationLimit(TIMES, SEPARATION)])


@app.train()
def train(message: Message, context: Context) -> Message:
    first = ROWS_EACH * context.node_config["partition-id"]
    rows, targets = images[first : first + ROWS_EACH], np.eye(10)[labels[first : first + ROWS_EACH]]
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    weights = weights - rows.T @ (softmax(rows @ weights, axis=1) - targets)
    metrics = MetricRecord({"num-examples": ROWS_EACH})
    return Message(
        RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message
    )


logging.getLogger("flwr").setLevel(logging.ERROR)
trees = import_tensorflow_privacy("dp_query.tree_aggregation_query")
query = trees.TreeResidualSumQuery.build_l2_gaussian_query(
    CLIP, NOISE_MULTIPLIER, tf.TensorSpec([640])
)
result = TrustedServerDP(query, fraction_train=0.25).start(
    LocalGrid(app, DEVICES), ArrayRecord([np.zeros((64, 10))]), ROUNDS
)

accountant = import_tensorflow_privacy("analysis.tree_aggregation_accountant")
rho = accountant.compute_zcdp_single_tree(NOISE_MULTIPLIER, ROUNDS, TIMES, SEPARATION)
epsilon = dp_accounting.get_epsilon_gaussian((2 * rho) ** -0.5, DELTA)
held_out = slice(DEVICES * ROWS_EACH, None)
guesses = (images[held_out] @ result.arrays.to_numpy_ndarrays()[0]).argmax(axis=1)
print(f"Accuracy {np.mean(guesses == labels[held_out]):.2f}")
print(f"Epsilon {epsilon:.1f} at delta {DELTA:g} for each device, with a trusted server")
