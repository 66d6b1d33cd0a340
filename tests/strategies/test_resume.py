"""SecureFedAvg after a crash, against the same run without one."""

from functools import partial

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord
from support_apps import MeddlingGrid, adding, app_of, arrays_of, record

from fedguild import files
from fedguild.clients.horizontal.budget import SpendingByRun
from fedguild.errors import InputError
from fedguild.ledger.places import Place
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.rounds import MODEL_FILE, RoundInput
from fedguild.messages.sums import Protect, SumSpec
from fedguild.privacy import Privacy
from fedguild.runtime import Policy, simulate_homes
from fedguild.runtime.home import SPENDING_FILE
from fedguild.runtime.journal import Journal
from fedguild.strategies import Ledger, SecureFedAvg

ROUNDS = 4
START = {"w": np.zeros(4, np.float32)}
ADAM = {"optimiser": "adam", "learning_rate": 0.3, "clip_norm": 50.0}


class Crash(BaseException):
    pass


def crash_at(message_count):
    seen = iter(range(1, 10**6))

    def meddle(*_):
        if next(seen) == message_count:
            raise Crash

    return meddle


def train(node, number, arrays):
    return {"w": (arrays["w"] + np.arange(4) * (node + 1) / number).astype(np.float32) / 2}, 5


def run(folder, options, meddle=lambda *_: None, present="abc", rounds=ROUNDS, **start):
    homes = simulate_homes(folder / "members", [Policy(n, allow=("scores",)) for n in "abcd"])
    homes = [homes["abcd".index(name)] for name in present]
    grid = MeddlingGrid(app_of(train), len(homes), meddle, node_configs=homes)
    ledger = Ledger(folder, lambda arrays, _: record({"w": arrays["w"].numpy() - 9}), 10)
    strategy = SecureFedAvg(ledger=ledger, fraction_evaluate=0.0, **options)
    return strategy, strategy.start(grid, record(START), rounds, **start)


def outcomes(folder):
    writer = LedgerWriter(folder)
    assert len(Place.find(str(folder)).run().rounds) == writer.count()
    return [writer.stored(index + 1).outcome for index in range(writer.count())]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return arrays_of(run(folder, ADAM)[1].arrays)["w"], outcomes(folder)


def assert_resumes_to(whole, folder):
    model = arrays_of(run(folder, ADAM, resume=True)[1].arrays)["w"]
    np.testing.assert_allclose(model, whole[0], rtol=1e-5)
    assert files.load(folder / MODEL_FILE, RoundInput).model["w"].tolist() == model.tolist()
    for ours, theirs in zip(outcomes(folder), whole[1], strict=True):
        assert ours.scores == pytest.approx(theirs.scores, rel=1e-4)


@pytest.mark.parametrize("message_count", [2, 14, 26, 32, 41])
def test_a_crash_anywhere_resumes_to_the_same_model_and_ledger(tmp_path, whole, message_count):
    with pytest.raises(Crash):
        run(tmp_path, ADAM, crash_at(message_count))
    assert_resumes_to(whole, tmp_path)


@pytest.mark.parametrize("last_round", [2, ROUNDS])
def test_a_round_that_only_the_checkpoint_holds_is_kept(tmp_path, whole, monkeypatch, last_round):
    def put_and_crash(journal, name, value, put=Journal.put):
        put(journal, name, value)
        if name == "checkpoint" and value.state.round == last_round:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Journal, "put", put_and_crash)
        run(tmp_path, ADAM)
    assert_resumes_to(whole, tmp_path)


def test_a_model_file_that_was_signed_without_a_checksum_is_restored_so(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "stored_bytes", partial(files.stored_bytes, checksum=False))
        run(tmp_path, ADAM, rounds=1)
    run(tmp_path, ADAM, rounds=1, resume=True)
    assert files.file_hash(tmp_path / MODEL_FILE) == outcomes(tmp_path)[-1].files[MODEL_FILE]


def test_finished_rounds_are_neither_trained_nor_evaluated_again(tmp_path):
    with pytest.raises(Crash):
        run(tmp_path, ADAM, crash_at(32))
    done = len(outcomes(tmp_path))
    _, result = run(tmp_path, ADAM, resume=True, evaluate_fn=lambda *_: MetricRecord())
    assert 0 < done < ROUNDS
    assert list(result.train_metrics_clientapp) == list(range(done + 1, ROUNDS + 1))
    assert list(result.evaluate_metrics_serverapp) == list(range(done, ROUNDS + 1))


@pytest.mark.parametrize(("message_count", "rounds_kept"), [(8, 3), (20, 2), (26, 2), (32, 3)])
def test_privacy_spent_before_a_crash_stays_spent(tmp_path, message_count, rounds_kept):
    """A round that was paid for and not yet signed is lost, so the run ends that much sooner."""
    options = {"privacy": Privacy(4)}
    with pytest.raises(Crash):
        run(tmp_path, options, crash_at(message_count))
    strategy, _ = run(tmp_path, options, resume=True)
    recorded = outcomes(tmp_path)
    assert sum(bool(outcome.participants) for outcome in recorded) == rounds_kept
    assert 3.98 < recorded[-1].epsilon == strategy.epsilon_spent <= 4
    for name in "abc":
        path = tmp_path / "members" / name / SPENDING_FILE
        (spent,) = files.load(path, SpendingByRun).runs.values()
        assert spent.epsilon(1e-5) <= strategy.epsilon_spent + 1e-9


@pytest.mark.parametrize("present", ["abc", "abcd"])
def test_the_last_record_holds_what_a_failed_last_round_spent(tmp_path, present):
    def meddle(node, parts, _message):
        failing = node == 0 and Protect in parts and parts.get(SumSpec).round == ROUNDS
        return "drop" if failing else None

    strategy, _ = run(tmp_path, {"privacy": Privacy(4)}, meddle, present)
    *trained, closing = outcomes(tmp_path)
    assert (len(trained), closing.participants) == (ROUNDS - 1, ())
    assert trained[-1].epsilon < closing.epsilon == strategy.epsilon_spent


@pytest.mark.parametrize(("before", "after"), [("abcd", "abc"), ("abc", "abcd")])
def test_a_resumed_ledger_has_a_seat_for_every_member(tmp_path, before, after):
    with pytest.raises(Crash):
        run(tmp_path, ADAM, crash_at(32), before)
    run(tmp_path, ADAM, present=after, resume=True)
    assert outcomes(tmp_path)[ROUNDS - 1].participants == tuple(after)
    assert set(LedgerWriter(tmp_path).contributions()) == set("abcd")


def test_a_run_is_never_overwritten_or_continued_on_other_settings(tmp_path):
    run(tmp_path, ADAM, rounds=1)
    with pytest.raises(InputError, match="already holds a run: start with resume=True"):
        run(tmp_path, ADAM, rounds=1)
    for options, start in (
        (ADAM | {"learning_rate": 0.1}, {"rounds": 1}),
        (ADAM | {"privacy": Privacy(4)}, {"rounds": 1}),
        (ADAM, {"rounds": 2}),
        (ADAM, {"rounds": 1, "train_config": ConfigRecord({"epochs": 2})}),
    ):
        with pytest.raises(InputError, match="settings have changed"):
            run(tmp_path, options, resume=True, **start)
    assert len(outcomes(tmp_path)) == 1


def test_resume_needs_a_ledger():
    with pytest.raises(InputError, match="resume needs a ledger"):
        SecureFedAvg().start(MeddlingGrid(app_of(adding([1] * 3)), 3), record(START), resume=True)
