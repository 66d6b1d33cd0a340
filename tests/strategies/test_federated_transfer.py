import pytest
from support_boost import write_tables
from support_tables import two_views

from fedguild.clients.transfer_app import TransferMember, transfer_app
from fedguild.errors import FedguildError
from fedguild.jobs.tasks.transfer import TASK
from fedguild.ledger.places import Place
from fedguild.models import transfer_encoder
from fedguild.models.quiet_tensorflow import keras
from fedguild.runtime.home import simulate_homes
from fedguild.runtime.local_grid import LocalGrid
from fedguild.runtime.policy import Policy
from fedguild.strategies.plugin import Ledger
from fedguild.strategies.transfer import FederatedTransfer

SOURCE, TARGET, LABELS = two_views(rows=500, shared=30)
LEAK = ("few-shared-rows",)


def grid(folder, encoder=None, allow=(), homes=()):
    data = write_tables(folder, {"bank": SOURCE, "shop": TARGET})
    members = [
        TransferMember("bank", data["bank"], folder / "run", label="y", allow=allow),
        TransferMember("shop", data["shop"], folder / "run", encoder=encoder),
    ]
    app = transfer_app(lambda context: members[context.node_config["partition-id"]])
    return LocalGrid(app, num_nodes=2, node_configs=homes)


def test_a_users_encoder_is_trained_and_the_run_is_on_the_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer_encoder, "_FEWEST_STEPS", 150)
    keras.utils.set_random_seed(0)
    encoder = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu")])
    homes = simulate_homes(tmp_path / "homes", [Policy("bank", allow=LEAK), Policy("shop")])
    strategy = FederatedTransfer("bank", ledger=Ledger(tmp_path / "run"))
    result = strategy.start(grid(tmp_path, encoder, homes=homes))
    assert result.evaluate_metrics_clientapp[1]["matched_rows"] == 30
    predictions = TASK.predict(tmp_path / "run", {"shop": tmp_path / "shop.csv"}).set_index("id")
    assert (predictions["prediction"] == LABELS[predictions.index]).mean() > 0.95
    assert len(Place.find(str(tmp_path / "run")).run().rounds) == 1
    with pytest.raises(FedguildError, match="already has a model"):
        FederatedTransfer("bank").start(grid(tmp_path, allow=LEAK))


def test_the_source_must_allow_the_leak_of_few_shared_rows(tmp_path):
    with pytest.raises(FedguildError, match=r"bank: .*few-shared-rows"):
        FederatedTransfer("bank").start(grid(tmp_path))


def test_an_encoder_of_the_wrong_width_is_reported_at_its_member(tmp_path, caplog):
    encoder = keras.Sequential([keras.Input((7,)), keras.layers.Dense(4)])
    with pytest.raises(FedguildError, match="shop: has a problem"):
        FederatedTransfer("bank").start(grid(tmp_path, encoder, allow=LEAK))
    assert "rows of 2 numbers" in caplog.text
