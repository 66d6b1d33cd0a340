"""A newcomer's mistakes get errors that say what to change."""

import numpy as np
import pytest
from flwr.app import MetricRecord
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg, FedMedian
from support_apps import adding, app_of, record

from fedguild.clients import secure_mod
from fedguild.errors import FedguildError
from fedguild.runtime import LocalGrid, simulate_homes
from fedguild.strategies import Recorded, plugin, secure, secure_query

APP = app_of(adding([1, 2, 3]))
START = record({"w": np.zeros(2)})


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: LocalGrid(APP, 5, node_configs=[{}] * 3), "5 nodes need as many node_configs"),
        (lambda: simulate_homes("homes", ["north"]), "a policy for each member"),
        (lambda: Recorded(FedMedian(), "run"), "ledger takes a value such as"),
        (lambda: secure(FedAvg(), fraction_train=0.5), "give it to the strategy inside"),
        (lambda: secure_query(LocalGrid(APP, 3)), "have a handler for this message"),
        (
            lambda: secure(FedAvg(), validate=lambda arrays: MetricRecord({"loss": 1})).start(
                LocalGrid(APP, 3), START, num_rounds=1
            ),
            "must return one number",
        ),
    ],
)
def test_a_wrong_call_is_told_what_to_change(mistake, advice):
    with pytest.raises(FedguildError, match=advice):
        mistake()


def test_a_handler_that_returns_nothing_is_told_so(caplog):
    app = ClientApp(mods=[secure_mod])
    app.train()(lambda message, context: None)
    with pytest.raises(FedguildError, match="raised TypeError"):
        secure(FedAvg()).start(LocalGrid(app, 3), START, num_rounds=1)
    assert "must return a Message, not NoneType" in caplog.text


def test_only_the_nodes_log_names_an_array_of_another_shape(caplog):
    app = app_of(lambda *_: ({"w": np.zeros(77)}, 1))
    with pytest.raises(FedguildError, match="names and shapes") as refusal:
        secure(FedAvg()).start(LocalGrid(app, 3), START, num_rounds=1)
    assert "'w' was sent as (2,), and came back as (77,)" in caplog.text
    assert "77" not in str(refusal.value)


def test_a_server_that_waits_for_nodes_says_once_how_to_simulate_more(monkeypatch, caplog):
    class Filling:
        counts = iter([2, 2, 2, 3])

        def get_node_ids(self):
            return range(next(self.counts))

    monkeypatch.setattr(plugin.time, "sleep", lambda _: None)
    plugin._wait_for_nodes(Filling(), 3, timeout=60)
    assert caplog.text.count("num-supernodes") == 1
