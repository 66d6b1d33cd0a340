from dataclasses import replace

import numpy as np
import pytest
from support_tables import two_views, write_tables

from fedguild.crypto.product_matrix import MaskedProduct
from fedguild.errors import FedguildError, RefusalError
from fedguild.ledger.places import Place
from fedguild.models.quiet_tensorflow import keras
from fedguild.runtime.home import simulate_homes
from fedguild.runtime.link import Link
from fedguild.runtime.local_grid import LocalGrid
from fedguild.runtime.policy import Policy
from fedguild.serving.batch import predict_jointly
from fedguild.strategies.plugin import Ledger
from fedguild.tasks.transfer import encoder as transfer_encoder
from fedguild.tasks.transfer import source as source_role
from fedguild.tasks.transfer.app import TransferMember, transfer_app
from fedguild.tasks.transfer.member import named_encoder
from fedguild.tasks.transfer.messages import TransferOptions
from fedguild.tasks.transfer.strategy import FederatedTransfer

SOURCE, TARGET, LABELS = two_views(rows=500, shared=30)
FEW = ("few-shared-rows",)


def grid(folder, encoder=None, allow=FEW, homes=(), source=SOURCE):
    data = write_tables(folder, {"bank": source, "shop": TARGET})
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
    homes = simulate_homes(tmp_path / "homes", [Policy("bank", allow=FEW), Policy("shop")])
    strategy = FederatedTransfer("bank", ledger=Ledger(tmp_path / "run"))
    result = strategy.start(grid(tmp_path, encoder, homes=homes))
    assert result.evaluate_metrics_clientapp[1]["matched_rows"] == 30
    predictions = predict_jointly(tmp_path / "run", {"shop": tmp_path / "shop.csv"}).set_index("id")
    assert (predictions["prediction"] == LABELS[predictions.index]).mean() > 0.95
    assert len(Place.find(str(tmp_path / "run")).run().rounds) == 1
    with pytest.raises(FedguildError, match="already has a model"):
        FederatedTransfer("bank").start(grid(tmp_path))


def test_a_source_must_allow_few_shared_rows_and_needs_nothing_for_many(tmp_path, monkeypatch):
    sent = []

    def send(link, to, message, send=Link.send):
        sent.append(type(message))
        send(link, to, message)

    monkeypatch.setattr(transfer_encoder, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(Link, "send", send)
    monkeypatch.setattr(source_role, "FEW_ROWS", 31)
    with pytest.raises(FedguildError, match=r"bank: .*few-shared-rows"):
        FederatedTransfer("bank", holdout=False).start(grid(tmp_path, allow=()))
    assert MaskedProduct not in sent
    monkeypatch.setattr(source_role, "FEW_ROWS", 30)
    with pytest.raises(FedguildError, match="shared-labels"):  # which is checked next
        FederatedTransfer("bank", holdout=False).start(
            grid(tmp_path, allow=(), source=SOURCE[-30:])
        )


def test_a_source_with_no_rows_of_its_own_must_allow_the_use_of_shared_labels(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(transfer_encoder, "_FEWEST_STEPS", 1)
    with pytest.raises(FedguildError, match=r"bank: .*shared-labels"):
        FederatedTransfer("bank").start(grid(tmp_path, source=SOURCE[-30:]))
    allowing = grid(tmp_path, source=SOURCE[-30:], allow=(*FEW, "shared-labels"))
    result = FederatedTransfer("bank", holdout=False).start(allowing)
    assert result.evaluate_metrics_clientapp[1]["matched_rows"] == 30


def test_the_strategy_teaches_as_many_targets_as_it_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer_encoder, "_FEWEST_STEPS", 1)
    tables = {"bank": SOURCE, "shop": TARGET, "airline": TARGET[10:]}
    members = [
        TransferMember(
            name, path, tmp_path / "run", label="y" if name == "bank" else None, allow=FEW
        )
        for name, path in write_tables(tmp_path, tables).items()
    ]
    app = transfer_app(lambda context: members[context.node_config["partition-id"]])
    with pytest.raises(FedguildError, match="`targets`"):
        FederatedTransfer("bank").start(LocalGrid(app, num_nodes=3))
    result = FederatedTransfer("bank", targets=2).start(LocalGrid(app, num_nodes=3))
    metrics = result.evaluate_metrics_clientapp[1]
    assert metrics["matched_rows"] == 50
    assert metrics["accuracy"] == pytest.approx(
        0.6 * metrics["accuracy_shop"] + 0.4 * metrics["accuracy_airline"]
    )


def test_an_encoder_of_the_wrong_width_is_reported_at_its_member(tmp_path, caplog):
    encoder = keras.Sequential([keras.Input((7,)), keras.layers.Dense(4)])
    with pytest.raises(FedguildError, match="shop: has a problem"):
        FederatedTransfer("bank").start(grid(tmp_path, encoder))
    assert "rows of 2 numbers" in caplog.text


def named(folder, *allow):
    options = TransferOptions(target_encoder="own.keras")
    return named_encoder(options, folder / "shop.csv", Policy("shop", allow=allow), is_source=False)


@pytest.mark.parametrize("inputs", [[keras.Input((2,))], []])
def test_a_job_gets_only_the_encoder_that_the_policy_names(tmp_path, inputs):
    saved = keras.Sequential([*inputs, keras.layers.Dense(4)])
    saved.save(tmp_path / "own.keras")
    with pytest.raises(RefusalError, match=r"encoder:own\.keras"):
        named(tmp_path, "encoder:other.keras")
    np.testing.assert_equal(named(tmp_path, "encoder:own.keras").get_weights(), saved.get_weights())


def test_an_encoder_that_could_run_code_needs_its_hash_approved(tmp_path):
    layers = [keras.Input((2,)), keras.layers.Lambda(keras.activations.relu)]
    keras.Sequential(layers).save(tmp_path / "own.keras")
    with pytest.raises(RefusalError, match="could run code") as refusal:
        named(tmp_path, "*")
    approval = str(refusal.value).partition("=")[2].partition(",")[0]
    assert named(tmp_path, "*", approval)(np.array([[-1.0, 2.0]])).numpy().tolist() == [[0, 2]]


def test_a_malformed_product_names_its_sender(tmp_path, monkeypatch):
    def send(link, to, message, send=Link.send):
        send(link, to, replace(message, scale=0.0) if type(message) is MaskedProduct else message)

    monkeypatch.setattr(transfer_encoder, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(Link, "send", send)
    with pytest.raises(FedguildError, match="from bank: a product's scale"):
        FederatedTransfer("bank").start(grid(tmp_path))
