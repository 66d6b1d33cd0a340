"""Differential privacy for the people inside an app's nodes."""

import math
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from support_apps import MeddlingGrid, adding, app_of, arrays_of, record

from fedguild.clients import reply_per_user, secure_mod
from fedguild.errors import FedguildError
from fedguild.ledger.audit import audit_run
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.settlement import Settle
from fedguild.messages.sums import Protected, SentLayout, SumSpec
from fedguild.privacy import Privacy
from fedguild.runtime import LocalGrid, Policy, simulate_homes
from fedguild.strategies import Ledger, SecureFedAvg, secure

START = {"w": np.zeros(2, np.float32)}


def people(pulls, users=400, mods=(secure_mod,), asked=None):
    """Each of node i's users adds pulls[i] to "w", and every other one is predicted rightly."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        def updates(chosen):
            if asked is not None:
                asked.append(len(chosen))
            for batch in np.array_split(chosen, 2):
                yield {"w": np.tile(pulls[context.node_config["partition-id"]], (len(batch), 1))}

        return reply_per_user(message, users, updates)

    @app.evaluate()
    def evaluate(message, _context):
        return reply_per_user(message, users, lambda u: [{"accuracy": u % 2, "loss": 9.0 + 0 * u}])

    return app


def test_without_privacy_the_users_updates_and_metrics_are_averaged():
    grid = LocalGrid(people([[1.0, 0], [2, 0], [6, 3]]), 3)
    result = secure(FedAvg()).start(grid, record(START), 1)
    np.testing.assert_allclose(result.arrays["w"].numpy(), [3, 1], rtol=1e-5)
    assert result.evaluate_metrics_clientapp[1] == pytest.approx({"accuracy": 0.5, "loss": 9})


def test_users_are_sampled_and_clipped_and_the_noise_is_what_dp_accounting_asks_for():
    asked, specs, start = [], [], START | {"idle": np.zeros(20_000, np.float32)}
    app = people([[30.0, 40]] * 3, 2000, asked=asked)
    grid = MeddlingGrid(app, 3, lambda _, parts, __: specs.append(parts.find(SumSpec)))
    strategy = SecureFedAvg(privacy=Privacy(2, clip=0.5, sample_rate=0.25), unit="user")
    got = arrays_of(strategy.start(grid, record(start), 4).arrays)
    assert np.mean(asked) == pytest.approx(500, abs=30)
    assert len(set(asked)) > 1
    np.testing.assert_allclose(got["w"], [4 * 0.3, 4 * 0.4], rtol=0.08)

    multiplier = next(filter(None, specs)).mechanism.noise_multiplier
    sampled = dp_accounting.PoissonSampledDpEvent(0.25, dp_accounting.GaussianDpEvent(multiplier))
    accountant = dp_accounting.rdp.RdpAccountant([10])  # the order of the filter at epsilon 2
    assert accountant.compose(sampled, 4).get_epsilon(1e-5) == pytest.approx(2, abs=0.02)
    of_a_sum = 0.5 * multiplier * math.sqrt(3 / 2)
    assert got["idle"].std() == pytest.approx(of_a_sum * math.sqrt(4) / 1500, rel=0.1)


def test_the_last_model_gets_bounded_noisy_metrics_within_the_budget():
    grid = MeddlingGrid(people([[1.0, 0]] * 3), 3)
    bounds = {"accuracy": 1, "loss": 5}
    strategy = SecureFedAvg(privacy=Privacy(8), unit="user", private_metrics=bounds)
    ((number, metrics),) = strategy.start(grid, record(START), 2).evaluate_metrics_clientapp.items()
    assert (number, dict(metrics)) == (2, pytest.approx({"accuracy": 0.5, "loss": 5}, rel=0.08))
    assert metrics["accuracy"] != pytest.approx(0.5, abs=1e-9)
    assert 7.95 < strategy.epsilon_spent <= 8
    assert not any(sent.metrics for sent in grid.parts(SentLayout))


def test_whole_nodes_can_give_private_metrics_too():
    app = app_of(adding([0] * 8), evaluate=lambda node: {"num-examples": 9, "accuracy": node})
    strategy = SecureFedAvg(privacy=Privacy(100), private_metrics={"accuracy": 1})
    result = strategy.start(LocalGrid(app, 8), record(START), 1)
    assert result.evaluate_metrics_clientapp[1]["accuracy"] == pytest.approx(7 / 8, abs=0.45)


def test_a_misspelt_private_metric_is_pointed_out_and_so_is_its_noise(caplog):
    app = app_of(adding([0] * 3), evaluate=lambda _: {"num-examples": 9, "acc": 1.0})
    strategy = SecureFedAvg(privacy=Privacy(8), private_metrics={"accuracy": 1})
    strategy.start(LocalGrid(app, 3), record(START), 1)
    warned = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    assert any("lacks ['accuracy']" in line and "'acc'" in line for line in warned)
    assert any("'accuracy' carries noise of about" in line for line in warned)


def scored_run(folder, allow, meddle=lambda *_: None, **start):
    homes = simulate_homes(folder / "members", [Policy(name, allow=allow) for name in "abc"])
    grid = MeddlingGrid(people([[1.0, 0], [0.5, 0], [0, 1]]), 3, meddle, node_configs=homes)
    ledger = Ledger(folder, lambda *_: record({"w": [-1.0, 0]}), 400)
    strategy = secure(FedAvg(), privacy=Privacy(8), unit="user", ledger=ledger)
    strategy.start(grid, record(START), 3, **start)
    return LedgerWriter(folder)


@pytest.mark.parametrize("insists", [False, True])
def test_a_server_cannot_pay_by_its_own_direction_unless_nodes_allow_it(
    tmp_path, monkeypatch, insists
):
    if insists:
        monkeypatch.setattr("fedguild.strategies.apps.rounds._is_scored", lambda *_: True)
    writer = scored_run(tmp_path, allow=("scores",))
    assert writer.stored(3).outcome.method == ("disputed" if insists else "participation")
    assert writer.contributions() == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_members_are_paid_by_private_scores_and_the_ledger_verifies(tmp_path):
    writer = scored_run(tmp_path, allow=("unchecked-scores",))
    paid = writer.contributions()
    assert writer.stored(3).outcome.method == "private-gradient"
    assert paid["a"] > paid["b"] > paid["c"]
    assert any("receipts match 3 of 3" in line for line in audit_run(tmp_path))


def test_a_crash_between_private_scores_and_their_signing_loses_nothing(tmp_path):
    def crash(_node, parts, _message):
        if (settle := parts.find(Settle)) and settle.proposal.index == 3:
            released.update(settle.proposal.outcome.scores)
            raise KeyboardInterrupt

    released = {}
    with pytest.raises(KeyboardInterrupt):
        scored_run(tmp_path, ("unchecked-scores",), crash)
    writer = scored_run(tmp_path, ("unchecked-scores",), resume=True)
    assert (writer.count(), writer.stored(3).outcome.scores) == (3, released)
    assert released.keys() == set("abc")


@pytest.mark.parametrize(
    ("app", "unit", "reason"),
    [
        (people([[1.0, 0]] * 3), "node", 'the server needs unit="user"'),
        (app_of(adding([1, 2, 3])), "user", "needs reply_per_user"),
        (people([[1.0, 0, 0]] * 3), "user", r"must have the shape \(2,\)"),
        (people([[[1.0, 0], [1, 0]]] * 3), "user", "exactly one row for each user"),
    ],
)
def test_the_node_sends_nothing_for_another_unit_or_number_of_rows(app, unit, reason):
    grid = MeddlingGrid(app, 3)
    with pytest.raises(FedguildError, match=reason):
        SecureFedAvg(privacy=Privacy(8), unit=unit).start(grid, record(START), 1)
    assert not grid.parts(Protected)


def test_the_node_refuses_to_sample_more_users_than_the_noise_pays_for():
    def meddle(_node, parts, _message):
        if spec := parts.find(SumSpec):
            parts.put(replace(spec, mechanism=replace(spec.mechanism, sample_rate=1.0)))

    grid = MeddlingGrid(people([[1.0, 0]] * 3), 3, meddle)
    strategy = SecureFedAvg(privacy=Privacy(1, sample_rate=0.1), unit="user")
    with pytest.raises(FedguildError, match="budget is spent"):
        strategy.start(grid, record(START), 1)


def test_without_the_mod_nothing_leaves(caplog):
    assert (
        not FedAvg().start(LocalGrid(people([[1.0, 0]] * 2, mods=()), 2), record(START), 1).arrays
    )
    assert "needs secure_mod" in caplog.text


def test_an_error_does_not_show_whether_anyone_was_sampled():
    grid = MeddlingGrid(people([[1.0, 0, 0]] * 3, users=1), 3)
    with pytest.raises(FedguildError, match="must have the shape"):
        SecureFedAvg(privacy=Privacy(8, sample_rate=1e-4), unit="user").start(
            grid, record(START), 1
        )
    assert not grid.parts(Protected)


def test_an_integer_array_does_not_show_which_nodes_change_it(monkeypatch):
    monkeypatch.setattr(
        "fedguild.strategies.apps.model_layout.integer_arrays", lambda _: frozenset()
    )
    grid = MeddlingGrid(app_of(lambda node, _, sent: ({"w": sent["w"] + (node == 1) / 2}, 1)), 3)
    with pytest.raises(FedguildError):
        secure(FedAvg(), privacy=Privacy(8)).start(grid, record({"w": np.zeros(2, int)}), 1)
    assert not grid.parts(Protected)
