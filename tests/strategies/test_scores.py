"""Scores from secure sums against exact Shapley values, and the ledger around a stock strategy."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedMedian, Krum
from scipy.stats import spearmanr
from support_apps import adding, app_of, arrays_of, record

from benchmarks.scores import MEMBERS, scores_and_shapley
from fedguild.clients import plaintext_ledger_mod
from fedguild.errors import InputError
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.session import Card
from fedguild.privacy.settings import Budget
from fedguild.runtime import LocalGrid, Policy, simulate_homes
from fedguild.strategies import Ledger, Recorded, SecureFedAvg

START = {"w": np.zeros(4, np.float32)}


def shares(folder, make_strategy, steps, examples=None, allow=("scores",), budget=None, **app):
    """The validation loss is least at w = 100."""
    policies = [Policy(name, allow=allow, budget=budget) for name in "abcde"]
    homes = simulate_homes(folder / "members", policies)
    ledger = Ledger(folder, lambda arrays, _: record({"w": arrays["w"].numpy() - 100}), 10)
    grid = LocalGrid(app_of(adding(steps, examples), **app), 5, node_configs=homes)
    result = make_strategy(ledger).start(grid, record(START), 3)
    return LedgerWriter(folder).contributions(), arrays_of(result.arrays)["w"]


def secure(ledger):
    return SecureFedAvg(ledger=ledger, clip_norm=2.0)


def test_scores_under_encryption_rank_members_as_exact_shapley_values_do(tmp_path):
    scores, shapley = scores_and_shapley(tmp_path, "paillier", rounds=3)
    assert len(scores) == MEMBERS
    assert spearmanr(scores, shapley).statistic >= 0.95
    assert np.abs(scores - shapley).sum() < 0.05 * np.abs(shapley).sum()


def test_zeros_inflated_counts_and_scaled_updates_do_not_pay(tmp_path):
    paid, _ = shares(tmp_path, secure, [0, 1, 1, 1, 3], [10, 10, 10, 100, 10])
    assert paid == pytest.approx({"a": 0.04, "b": 0.24, "c": 0.24, "d": 0.24, "e": 0.24}, abs=1e-5)


def test_members_that_give_no_scores_are_paid_for_taking_part(tmp_path, caplog):
    paid, _ = shares(tmp_path, secure, [0, 1, 1, 1, 3], allow=())
    assert "does not allow 'unchecked-scores'" in caplog.text
    assert paid == pytest.approx(dict.fromkeys("abcde", 0.2))
    assert LedgerWriter(tmp_path).stored(3).outcome.method == "participation"


@pytest.mark.parametrize("consent", ["scores", "unchecked-scores"])
def test_a_new_policy_does_not_let_an_apps_server_choose_the_pay(tmp_path, consent):
    allow = consent, "no-privacy"
    paid, _ = shares(tmp_path, secure, [0, 1, 1, 1, 3], allow=allow, budget=Budget(8))
    assert paid["a"] == pytest.approx(0.2 if consent == "scores" else 0.04, abs=1e-5)


def test_an_apps_server_that_insists_on_scores_gets_none(tmp_path, monkeypatch, caplog):
    # As if it passed over what the members' cards say.
    monkeypatch.setattr(Card, "gives_scores", property(lambda _: True, lambda *_: None))
    allow = "scores", "no-privacy"
    paid, _ = shares(tmp_path, secure, [0, 1, 1, 1, 3], allow=allow, budget=Budget(8))
    assert "does not list 'unchecked-scores'" in caplog.text
    assert paid == pytest.approx(dict.fromkeys("abcde", 0.2))


@pytest.mark.parametrize("gradient", [{"0": np.ones(4)}, {"w": np.ones(3)}])
def test_a_gradient_that_does_not_fit_the_model_is_not_taken_for_zero(tmp_path, gradient):
    misfit = Ledger(tmp_path, lambda *_: record(gradient), 10)
    with pytest.raises(InputError, match=r"names and sizes of the model's arrays.*\['w'\]"):
        shares(tmp_path, lambda _: secure(misfit), [0, 1, 1, 1, 3])


def test_scores_need_a_cap_and_a_clip(tmp_path):
    with pytest.raises(InputError, match="max_examples"):
        Ledger(tmp_path, lambda arrays, _: arrays)
    with pytest.raises(InputError, match="clip_norm"):
        SecureFedAvg(ledger=Ledger(tmp_path, lambda arrays, _: arrays, 10))


def test_the_ledger_refuses_a_strategy_whose_own_start_it_would_not_run(tmp_path):
    with pytest.raises(InputError, match=r"not the start\(\) of SecureFedAvg"):
        Recorded(SecureFedAvg(), Ledger(tmp_path))


@pytest.mark.parametrize("stock", [FedMedian, Krum])
def test_the_ledger_wraps_a_stock_strategy(tmp_path, stock):
    paid, model = shares(
        tmp_path,
        lambda ledger: Recorded(stock(), ledger, clip_norm=2.0),
        [-1000, 1, 1, 1, 1],
        mods=[plaintext_ledger_mod],
    )
    np.testing.assert_allclose(model, 3)
    assert paid == pytest.approx({"a": 0.04, "b": 0.24, "c": 0.24, "d": 0.24, "e": 0.24}, abs=1e-5)


def test_recorded_names_the_mod_that_it_needs(tmp_path):
    with pytest.raises(InputError, match="needs plaintext_ledger_mod"):
        shares(tmp_path, lambda ledger: Recorded(FedMedian(), ledger, clip_norm=2.0), [1] * 5)
