"""A crash while a private run ends costs nobody their pay, and gives the server no second try."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support_apps import MeddlingGrid
from support_cheats import coordinator_alters, small_adds
from support_jobs import TARGET, around, register, write_job

from fedguild import files
from fedguild.clients.horizontal.budget import SpendingByRun, keep_products
from fedguild.errors import RefusalError
from fedguild.jobs.runner import run_job
from fedguild.ledger import scores
from fedguild.ledger.audit import audit_run
from fedguild.ledger.vouchers import Voucher
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.settlement import HoldScore
from fedguild.messages.sums import SumSpec
from fedguild.runtime.home import SPENDING_FILE
from fedguild.runtime.journal import Journal
from fedguild.runtime.local_grid import ResidentGrid
from fedguild.runtime.message_parts import MessageParts

ROUNDS = 3
POINTS = {name: around(TARGET, 400, seed) for seed, name in enumerate(["big", "mid", "small"])}


@pytest.fixture(autouse=True)
def _toy_tasks(monkeypatch):
    register(monkeypatch)


def private_job(folder):
    return write_job(folder, POINTS, rounds=ROUNDS, privacy={"epsilon": 8})


def outcomes(run):
    writer = LedgerWriter(run)
    return [writer.stored(index + 1).outcome for index in range(writer.count())]


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    """The job, and its folder as a crash would leave it at each step, with the scores that are out.

    A step is one member's answer or one write to the server's journal, in the last round.
    """
    folder, steps, out, stage = tmp_path_factory.mktemp("crashes"), [], {}, [0]
    job, deliver, put = private_job(folder), ResidentGrid._deliver, Journal.put

    def crash():
        if stage[0] == ROUNDS:
            steps.append((shutil.copytree(folder / "run", folder / f"{len(steps)}"), dict(out)))

    def delivering(grid, message):
        asked, reply = MessageParts.inside(message.content), deliver(grid, message)
        stage[0] = asked.get(SumSpec).round if SumSpec in asked else stage[0]
        if (voucher := MessageParts.inside(reply.content).find(Voucher)) and voucher.noise:
            out[message.metadata.dst_node_id] = voucher.value
        crash()
        return reply

    def putting(journal, name, value):
        put(journal, name, value)
        crash()
        stage[0] += name == "checkpoint" and value.final

    with pytest.MonkeyPatch.context() as patch:
        register(patch)
        patch.setattr(ResidentGrid, "_deliver", delivering)
        patch.setattr(Journal, "put", putting)
        run_job(job, folder / "run")
    return job, steps


def copy_of(step, tmp_path):
    return shutil.copytree(step, tmp_path / step.name)


def test_a_crash_at_any_step_ends_unspoiled_with_the_scores_that_were_out(crashes, tmp_path):
    job, steps = crashes
    assert {len(out) for _, out in steps} == {0, 1, 2, 3}
    for step, out in steps:
        run = copy_of(step, tmp_path)
        summary, recorded = run_job(job, run, resume=True), outcomes(run)
        assert scores.spoilage(recorded) is None, run.name
        assert recorded[-1].scores.keys() == POINTS.keys(), run.name
        assert set(out.values()) <= set(recorded[-1].scores.values()), run.name
        assert summary.rounds == ROUNDS or not out, run.name
        assert summary.metrics["tally"], f"{run.name} has no budget left for its metrics"
        assert not (run / "state" / "last-round.msgpack").exists()
        (spent,) = files.load(run / "members" / "mid" / SPENDING_FILE, SpendingByRun).runs.values()
        assert spent.epsilon(1e-5) <= summary.privacy.epsilon + 1e-9, run.name


def test_a_settled_round_is_not_scored_again(crashes, tmp_path):
    run = copy_of(crashes[1][-1][0], tmp_path)
    folder = run / "members" / "mid"
    (run_id,) = files.load(folder / SPENDING_FILE, SpendingByRun).runs
    node = SimpleNamespace(folder=folder, session=SimpleNamespace(run=bytes.fromhex(run_id)))
    kept = (folder / "products" / "1.msgpack").read_bytes()
    with pytest.raises(RefusalError, match="round 1, which is settled"):
        keep_products(node, 1, 400, np.arange(400), np.full(400, -1.0))
    assert (folder / "products" / "1.msgpack").read_bytes() == kept


def test_a_resumed_ending_verifies(crashes, tmp_path):
    job, steps = crashes
    run = copy_of(next(step for step, out in steps if out), tmp_path)
    run_job(job, run, resume=True)
    assert f"small: receipts match {ROUNDS} of {ROUNDS} rounds" in audit_run(run)


def test_a_server_that_has_seen_the_scores_gets_no_other_ending(crashes, tmp_path, caplog):
    job, steps = crashes
    run = copy_of(next(step for step, out in steps if len(out) == 3), tmp_path)
    (run / "state" / "last-round.msgpack").unlink()
    run_job(job, run, resume=True)
    assert outcomes(run)[-1].method == scores.DISPUTED
    assert "has released its score for this run" in caplog.text


def test_members_check_the_total_of_a_closing_record_after_a_restart(
    crashes, tmp_path, monkeypatch, caplog
):
    def with_room(outcome, scoring):
        terms = replace(scoring.terms, expected=scoring.terms.expected + 1e5)
        return outcome, replace(scoring, terms=terms)

    job, steps = crashes
    run = copy_of([step for step, _ in steps if not any(step.glob("state/last-*"))][-2], tmp_path)
    coordinator_alters(monkeypatch, with_room)
    small_adds(monkeypatch, 1e5, rounds=(ROUNDS,))
    run_job(job, run, resume=True)
    assert (outcomes(run)[-1].participants, outcomes(run)[-1].method) == ((), scores.DISPUTED)
    assert "does not follow from the sums" in caplog.text


def test_a_member_that_restarts_before_its_score_still_gives_it(tmp_path):
    class Restarting(MeddlingGrid):
        is_held = False

        def send_and_receive(self, messages, *, timeout=None):
            if self.is_held:
                self._contexts[self.get_node_ids()[1]].state.clear()
            self.is_held = HoldScore in MessageParts.inside(messages[0].content)
            return super().send_and_receive(messages)

    run_job(private_job(tmp_path), tmp_path / "run", make_grid=Restarting)
    assert outcomes(tmp_path / "run")[-1].scores.keys() == POINTS.keys()
