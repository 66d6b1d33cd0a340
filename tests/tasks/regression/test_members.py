"""Three members: which two compute, how they resume, and what each will sign."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from support_regression import customers, fit, predict, two_members, write_job
from support_views import watch

from fedguild.clients.context import MemberContext
from fedguild.errors import FedguildError, RefusalError
from fedguild.jobs import runner
from fedguild.mpc.messages import Step
from fedguild.runtime.policy import Policy
from fedguild.tasks.regression import member

TABLES, _score, _generator = customers(300)
LABELS = (_score + _generator.logistic(size=300) > 0).astype(int)


def trusting(monkeypatch, *pairs):
    monkeypatch.setattr(runner, "Policy", partial(Policy, computing_pairs=pairs))


def test_the_named_partner_computes(tmp_path, monkeypatch):
    trusting(monkeypatch, ("bank", "junk"))
    views, options = watch(monkeypatch, "linear"), {"computing_partner": "junk", "holdout": False}
    summary = fit(tmp_path, "linear", TABLES, LABELS, options, rounds=1)
    assert {name for name, view in views.items() if view.of(Step)} == {"bank", "junk"}
    assert any(note.startswith("bank and junk held the shares") for note in summary.notes)
    assert any("stopped after 1 step" in note for note in summary.notes)


def test_a_policy_that_does_not_list_the_pair_stops_the_job_before_alignment(tmp_path, monkeypatch):
    trusting(monkeypatch, ("bank", "junk"))
    views = watch(monkeypatch, "linear")
    with pytest.raises(FedguildError, match=r"junk.*does not list bank and shop"):
        fit(tmp_path, "linear", TABLES, LABELS)
    assert not views


def test_a_misspelt_computing_partner_is_named(tmp_path):
    with pytest.raises(FedguildError, match=r"'shoop' is not a partner.*shop"):
        fit(tmp_path, "linear", TABLES, LABELS, {"computing_partner": "shoop"})


def attempt(folder, *, resume=True, stop_at=None):
    """The steps that the bank saves. The shop's disk fills up at `stop_at`."""
    steps, save = [], MemberContext.save

    def saving(context, step, state):
        if (context.name, step) == ("shop", stop_at):
            raise RefusalError("the disk is full")
        steps.extend([step] * (context.name == "bank"))
        save(context, step, state)

    run = partial(runner.run_job, folder / "job.toml", folder / "run", resume=resume)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MemberContext, "save", saving)
        if stop_at:
            with pytest.raises(FedguildError, match="the disk is full"):
                run()
        else:
            run()
    return steps


@pytest.fixture
def stopped(tmp_path):
    write_job(tmp_path, "logistic", TABLES, LABELS, {"holdout": False})
    attempt(tmp_path, resume=False, stop_at=3)
    return tmp_path


def assert_pooled_model(folder):
    columns = scale(np.hstack(list(TABLES.values())))
    expected = LogisticRegression(tol=1e-8).fit(columns, LABELS).predict_proba(columns)[:, 1]
    assert predict(folder, TABLES)["probability_1"].to_numpy() == pytest.approx(expected, abs=0.03)


def test_a_resume_goes_on_from_the_last_step_that_all_have_saved(stopped):
    steps = attempt(stopped)
    assert steps[0] == 3 and len(steps) <= 4
    assert_pooled_model(stopped)


def test_a_damaged_checkpoint_is_named_and_the_fit_goes_on_without_it(stopped, caplog):
    (path,) = (stopped / "run/members/shop/checkpoints").rglob("2.msgpack")
    content = bytearray(path.read_bytes())
    content[-len(content) // 4] ^= 64
    path.write_bytes(content)
    with pytest.raises(FedguildError) as raised:
        attempt(stopped)
    assert f"{path} is damaged" in f"{raised.value} {caplog.text}"
    path.unlink()
    assert attempt(stopped)[0] == 2
    assert_pooled_model(stopped)


def test_shares_from_different_attempts_are_not_added_up(stopped):
    shops, earlier = stopped / "run/members/shop/checkpoints", stopped / "earlier"
    shutil.move(shops, earlier)
    attempt(stopped, stop_at=3)
    shutil.copytree(earlier, shops, dirs_exist_ok=True)

    assert attempt(stopped)[0] == 1
    assert_pooled_model(stopped)


def test_a_member_signs_no_other_scores_than_were_opened_to_it(tmp_path, monkeypatch, caplog):
    honest = member.member_scores

    async def greedy(mpc, *args, **kwargs):
        scores = await honest(mpc, *args, **kwargs)
        halved = replace(scores["shop"], value=scores["shop"].value / 2)
        return scores | {"shop": halved} if mpc.is_member("bank") else scores

    monkeypatch.setattr(member, "member_scores", greedy)
    with pytest.raises(FedguildError, match="none from shop"):
        fit(tmp_path, "linear", *two_members(), rounds=1)
    assert "the scores are not those that were opened to it" in caplog.text
