import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support_ratings import by_item, by_user, number, taste_table, write_job
from support_tables import Wiretap
from typer.testing import CliRunner

from fedguild import files
from fedguild.cli.main import app
from fedguild.clients.context import MemberContext
from fedguild.errors import FedguildError, InputError, RefusalError
from fedguild.jobs.registry import read_job
from fedguild.jobs.runner import run_job
from fedguild.messages.rounds import MODEL_FILE, RoundInput
from fedguild.runtime.policy import Policy
from fedguild.tasks.recommend.different_users import RatingsLearner
from fedguild.tasks.recommend.messages import Catalogue, RaterCount, RecommendOptions
from fedguild.tasks.recommend.prediction import top_items
from fedguild.tasks.recommend.task import TASK
from fedguild.wire import Tagged

RATINGS = taste_table()
RARE = pd.DataFrame({"user": ["user-0", "user-1"], "item": "seldom-rated", "rating": [1, 5]})
ROUNDS = 6


def predict(run, member, users, items):
    pairs = run.parent / "pairs.csv"
    pd.DataFrame({"user": users, "item": items}).to_csv(pairs, index=False)
    return TASK.predict(run, {member: pairs})["prediction"]


def catalogue_of(run):
    return files.load(run / MODEL_FILE, RoundInput).setup.open(Catalogue)


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def watched_run(folder, tables, **model):
    seen = bytearray()
    job = write_job(folder, tables, rounds=ROUNDS, model={"holdout": 0.1, **model})
    summary = run_job(job, folder / "run", compare=True, make_grid=partial(Wiretap, seen))
    return folder / "run", summary, seen


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    return watched_run(tmp_path_factory.mktemp("shops"), by_user(pd.concat([RATINGS, RARE])))


def service_tables():
    """`books` has only listed user 0, and has never heard of user 1."""
    tables = by_item(RATINGS)
    known = tables["books"][number(tables["books"].user) > 1]
    return tables | {"books": pd.concat([known, pd.DataFrame({"user": ["user-0"]})])}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return watched_run(tmp_path_factory.mktemp("services"), service_tables(), setting="same_users")


@pytest.mark.parametrize("setting", ["shops", "services"])
def test_the_secure_run_equals_pooled_training_and_beats_training_alone(setting, request):
    _, summary, _ = request.getfixturevalue(setting)
    assert summary.metrics == pytest.approx(summary.baselines["pooled"], abs=1e-4)
    assert summary.metrics["rmse"] < summary.baselines["alone"]["rmse"]
    assert summary.metrics["rmse"] < 0.6 * summary.metrics["mean_rating_rmse"]
    assert summary.round_trips + 2 * (10 - ROUNDS) <= 40
    assert min(summary.contributions.values()) > 0.25


def test_the_server_sees_no_rare_item_and_not_the_members_key(shops):
    run, _, seen = shops
    assert b"item-39" in seen
    assert b"seldom" not in seen
    assert (run / "members/a/shared.key").read_bytes() not in seen
    assert sorted(catalogue_of(run).items) == sorted(set(RATINGS.item))


def test_with_the_same_users_two_members_gain_and_are_told_of_the_leak(services):
    run, summary, _ = services
    assert summary.matched_rows == 239
    assert "each can work out" in summary.notes[0]
    own = json.loads((run / "members/books/quality.json").read_text())
    assert own["together"]["rmse"] < own["alone"]["rmse"]


def test_unknown_users_and_items_fall_back_to_biases(shops):
    run = shops[0]
    users = ["user-0", "user-0", "user-1", "stranger", "stranger"]
    items = ["seldom-rated", "unheard-of", "item-2", "item-2", "unheard-of"]
    rare, unknown, others_user, stranger, mean = predict(run, "a", users, items)
    assert rare < unknown != mean
    assert others_user == stranger != mean
    assert mean == pytest.approx(RATINGS.rating.mean(), abs=0.03)


def test_recommending_for_an_unknown_user_warns(shops, caplog):
    member = min(path.name for path in (shops[0] / "members").iterdir())
    top_items(shops[0], member, None, 1)
    assert not caplog.text
    assert len(top_items(shops[0], member, ["stranger"], 2)["item"]) == 2
    assert "'stranger' is no user of this model" in caplog.text


def test_many_pairs_whose_items_are_all_unknown_are_scored_only_on_request(shops, tmp_path):
    data = {"a": tmp_path / "pairs.csv"}
    data["a"].write_text("user,item\n" + "".join(f"user-0,ITEM-{n}\n" for n in range(30)))
    with pytest.raises(FedguildError, match="no value of 'item', such as 'ITEM-0', was seen"):
        TASK.predict(shops[0], data)
    assert len(TASK.predict(shops[0], data, True)["prediction"]) == 30


def test_a_new_user_gets_the_other_members_knowledge(services, tmp_path):
    users, items = ["user-0", "user-0", "user-1", "user-1"], ["item-0", "item-1"] * 2
    listed_liked, listed_other, new_other, new_liked = predict(services[0], "books", users, items)
    assert listed_liked > listed_other + 0.5
    assert new_liked > new_other + 0.5

    own_folder = shutil.copytree(services[0] / "members/books", tmp_path / "own")
    at_home = predict(own_folder, "books", [*users[:3], "stranger"], [*items[:3], "item-0"])
    assert at_home[:2].tolist() == [listed_liked, listed_other]
    assert at_home[2] == at_home[3]


def test_members_given_one_file_each_score_their_own_items(services, tmp_path):
    run, items = services[0], ["item-0", "item-2"]
    separate = [predict(run, name, "user-5", items) for name in ("books", "films")]
    joint = TASK.predict(run, dict.fromkeys(["films", "books"], run.parent / "pairs.csv"))
    assert joint["prediction"].tolist() == [separate[0][0], separate[1][1]]


def test_the_commands_score_pairs_and_list_unrated_items(shops, tmp_path):
    run, top, scored = shops[0], tmp_path / "top.csv", tmp_path / "scored.csv"
    command("recommend", run, "--member", "b", "--top", 3, "--out", top)
    command("predict", run, "--data", f"b={top}", "--out", scored)
    best = pd.read_csv(top)
    assert len(best) == 3 * 80
    assert best.merge(RATINGS, on=["user", "item"]).empty
    assert np.mean(number(best.user) % 2 == number(best.item) % 2) > 0.95
    pd.testing.assert_frame_equal(pd.read_csv(scored), best.drop(columns="rank"))
    assert best.item[0] in command("recommend", run / "members/b", "--user", best.user[0])
    with pytest.raises(InputError, match="--member: a, b, c"):
        command("recommend", run, "--user", "user-1")


def test_members_with_the_same_users_and_no_privacy_are_paid_alike(tmp_path):
    tables = by_item(RATINGS, ("a", "b", "noise"))
    tables["noise"] = tables["noise"].assign(
        rating=lambda t: t.rating.sample(frac=1, random_state=0).values
    )
    tables = {name: pd.concat([table, RATINGS[["user"]]]) for name, table in tables.items()}
    _, summary, _ = watched_run(tmp_path, tables, setting="same_users")
    assert summary.metrics == pytest.approx(summary.baselines["pooled"], abs=1e-4)
    assert summary.contributions == pytest.approx(dict.fromkeys(tables, 1 / 3))
    assert len(summary.notes) == 1 and "no differential privacy" in summary.notes[0]


@pytest.mark.parametrize(
    ("split", "setting"), [(by_user, "different_users"), (by_item, "same_users")]
)
def test_implicit_feedback_beats_popularity(split, setting, tmp_path):
    events = taste_table(items=80)
    events = events[number(events.user) % 2 == number(events.item) % 2][["user", "item"]]
    _, summary, _ = watched_run(tmp_path, split(events), setting=setting, feedback="implicit")
    assert summary.metrics["recall_at_10"] > 1.3 * summary.metrics["popularity_recall_at_10"]
    assert summary.metrics == pytest.approx(summary.baselines["pooled"], abs=0.01)


def test_a_catalogue_limits_the_items_and_made_up_ratings_earn_least(tmp_path):
    table = pd.concat([RATINGS, RARE])
    table = table.assign(rating=table.rating + 2 * (table.item < "item-2"))
    tables = by_user(table, ("a", "b", "noise"))
    tables["noise"] = tables["noise"].assign(
        rating=lambda t: t.rating.sample(frac=1, random_state=0).values
    )
    listed = {*RATINGS.item, "seldom-rated", "never-rated"} - {"item-39"}
    pd.DataFrame({"item": sorted(listed)}).to_csv(tmp_path / "items.csv", index=False)
    run, summary, seen = watched_run(tmp_path, tables, catalogue="items.csv")
    assert set(catalogue_of(run).items) == set(RATINGS.item) - {"item-39"}
    assert b"item-39" not in seen
    assert summary.contributions["noise"] < 0.15


def test_under_privacy_one_heavy_user_adds_no_item_and_biases_are_learned(tmp_path):
    table = taste_table(users=1500, items=8, each=3)
    table = table.assign(item=table.item.str[5:], rating=table.rating + number(table.item) / 2)
    heavy = pd.DataFrame({"user": "user-0", "item": [f"own{n}" for n in range(3000)], "rating": 9})
    job = write_job(tmp_path, by_user(pd.concat([table, heavy])), rounds=4, privacy={"epsilon": 8})
    summary = run_job(job, tmp_path / "run")
    assert 7 < summary.privacy.epsilon <= 8
    assert summary.privacy.unit == "user"
    items = catalogue_of(tmp_path / "run").items
    assert set(items) >= set(table.item) and not set(items) & set(heavy.item)
    means = table.groupby("item").rating.mean()
    assert np.allclose(predict(tmp_path / "run", "a", "stranger", means.index), means, atol=0.5)


def test_no_sum_opens_once_a_member_is_gone(tmp_path, monkeypatch):
    updates = RatingsLearner.updates

    def failing(learner, round_input, users, per_user):
        if learner._context.name == "d" and round_input.round == 3:
            raise RefusalError("is gone")
        return updates(learner, round_input, users, per_user)

    monkeypatch.setattr(RatingsLearner, "updates", failing)
    with pytest.raises(FedguildError, match="needs 4 members"):
        run_job(write_job(tmp_path, by_user(RATINGS, "abcd")), tmp_path / "run")
    assert files.load(tmp_path / "run" / MODEL_FILE, RoundInput).round <= 3


def test_a_member_refuses_what_its_policy_and_privacy_forbid(shops):
    def learner(**options):
        data = shops[0].parent / "a.csv"
        return RatingsLearner(
            MemberContext(
                Policy("a"), data, data.parent, ("a", "b"), None, RecommendOptions(**options)
            )
        )

    with pytest.raises(RefusalError, match="rare-items"):
        learner(min_raters=2)
    with pytest.raises(FedguildError, match="without differential privacy"):
        list(learner().answer(Tagged.of(RaterCount(("item-1",))), per_user=True))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"model": {"min_raters": 500}}, "no item has 500 raters"),
        ({"model": {"setting": "same_users"}}, "no id in common"),
        ({"model": {"setting": "same_users"}, "privacy": {"clip": 2}}, "only epsilon and delta"),
        ({"model": {"item_features": ["genre"]}}, "the job names none"),
        ({"model": {"user_features": ["age"]}}, "no column 'age'"),
        ({"model": {"setting": "same_users"}, "secure_sum": "bfv"}, "masking"),
        ({"model": {"catalogue": "missing.csv"}}, "missing.csv"),
        ({"privacy": {"epsilon": 0.05}}, "name a `catalogue`"),
    ],
)
def test_impossible_jobs_name_the_cause(job, message, tmp_path):
    with pytest.raises(FedguildError, match=message):
        run_job(write_job(tmp_path, by_user(RATINGS), **job), tmp_path / "run")


@pytest.mark.parametrize(
    ("split", "setting"), [(by_user, "different_users"), (by_item, "same_users")]
)
def test_equal_ratings_suggest_implicit_feedback(split, setting, tmp_path):
    job = write_job(tmp_path, split(RATINGS.assign(rating=1)), model={"setting": setting})
    with pytest.raises(InputError, match='feedback = "implicit"'):
        run_job(job, tmp_path / "run")


def test_the_template_is_a_valid_job(tmp_path):
    (tmp_path / "job.toml").write_text(TASK.template)
    assert read_job(tmp_path / "job.toml").options == RecommendOptions()
