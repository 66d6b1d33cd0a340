"""Reason codes, against Shapley values from plain predictions of every blend of columns."""

import asyncio
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from support_applicants import TASKS, assert_same, customers, score_of, train
from support_serving import in_process
from support_tables import write_job

from fedguild.crypto import elgamal
from fedguild.errors import InputError, ProtocolError
from fedguild.jobs.runner import run_job
from fedguild.models.reasons import Explained, Order
from fedguild.runtime.link import Link
from fedguild.serving.batch import predict_jointly, predict_with_run
from fedguild.serving.label_holder import ScoringSession, SessionPool
from fedguild.serving.local import open_parts
from fedguild.serving.messages import MaskedResult
from fedguild.serving.options import ScoringOptions
from fedguild.serving.partner import PartnerService
from fedguild.tasks.boost import reasons, scoring
from fedguild.tasks.boost.splits import Split

OWN = ["income", "debt", "home", "branch"]
ALLOWED = {"allow": ["reasons"]}


def effects_by_name(table):
    places = range(1, 1 + sum(name.startswith("reason_") for name in table))
    rows = [
        {row[f"reason_{n}"]: row[f"effect_{n}"] for n in places if row[f"reason_{n}"]}
        for row in table.to_dict("records")
    ]
    return pd.DataFrame(rows).fillna(0)


def typical(lender):
    """Each column's mean or commonest value in the rows that trained the joint model."""
    ids, row = set(lender.training["shop"]["id"]) - set(lender.held_out()), {}
    for table in lender.training.values():
        rows = table[table["id"].isin(ids)].drop(columns=["id", "y"], errors="ignore")
        row |= {n: c.mode()[0] if n == "home" else c.mean() for n, c in rows.items()}
    return row


def shapley_values(lender, players, real=()):
    """Over all orders of the players. Other columns are typical, unless they are `real`."""
    usual, coalitions = typical(lender), list(product([False, True], repeat=len(players)))

    def blend(table, coalition):
        taken = [*real, *np.compress(coalition, players)]
        replaced = {name: usual[name] for name in table if name not in ("id", *taken)}
        return table.assign(id=table["id"] + str(coalition), **replaced)

    tables = {n: pd.concat(blend(t, each) for each in coalitions) for n, t in lender.new.items()}
    scores = score_of(lender.predict(tables, insist=True)).reshape(len(coalitions), -1)
    worth, gains = dict(zip(coalitions, scores, strict=True)), {name: [] for name in players}
    for order in permutations(players):
        for count, name in enumerate(order):
            before, after = (tuple(p in order[:n] for p in players) for n in (count, count + 1))
            gains[name].append(worth[after] - worth[before])
    return pd.DataFrame({name: np.mean(each, axis=0) for name, each in gains.items()}), scores[0]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", [{"explain": True}, {"explain_partners": True}])
def test_reasons_add_up_to_the_score(lenders, task, options):
    plain, table = lenders(task).predict(), lenders(task).predict(reasons=2, **options)
    assert table[list(plain)].equals(plain)
    assert table["score"].to_numpy() == pytest.approx(score_of(plain))
    parts = ["base", "effect_1", "effect_2", "effect_of_rest", "effect_of_partners"]
    assert table[parts].sum(axis=1).to_numpy() == pytest.approx(score_of(plain))
    assert table["effect_of_partners"].any() == ("explain" in options)
    assert table["reason_1"].str.contains(":").any() == ("explain_partners" in options)


def test_the_effects_of_trees_are_shapley_values(lenders):
    lender = lenders("boost")
    table = lender.predict(explain_partners=True, reasons=7)
    found, (own, base) = effects_by_name(table), shapley_values(lender, OWN)
    shops, _ = shapley_values(lender, ["spend", "late"], real=OWN)
    expected = own.join(shops.add_prefix("shop: "))
    assert expected.any().sum() >= 4
    assert found.reindex(columns=list(expected), fill_value=0).to_numpy() == pytest.approx(
        expected.to_numpy(), abs=1e-9
    )
    assert table["base"].to_numpy() == pytest.approx(base)


def test_deeper_trees_average_an_order_and_its_reverse():
    """Where three columns interact, the one in the middle is never last."""
    blends = reasons.Blends({"bank": 3})
    real = (np.arange(3) < blends._done) | (
        (blends._low <= np.arange(3)) & (np.arange(3) < blends._high)
    )
    figures = blends.figures(10 * real.all(axis=1, keepdims=True) + real[:, [1]])
    assert figures.ravel().tolist() == [0, 10, 2, 10, 11]


@pytest.mark.parametrize("explained", [["bank"], ["bank", "shop", "telco"]])
def test_trees_one_by_one_give_the_figures_of_all_blends(lenders, explained, monkeypatch):
    monkeypatch.setattr(scoring, "_LEAVES_AT_ONCE", 500)
    parts = {
        n: own.part for n, own in open_parts(lenders("boost").run, lenders("boost").new).items()
    }
    generator, members = np.random.default_rng(0), tuple(parts)
    owners = generator.integers(scoring.NOBODY, len(members), (3, 15))
    shape = scoring.ForestShape(members, owners, outputs=2, ring=40)
    leaves = generator.integers(-999, 999, shape.of_leaves).view(np.uint64)
    trees, sides = scoring.FullTrees(shape, leaves), {}
    for name, part in parts.items():
        tested = generator.integers(len(part.features.means), size=shape.nodes_of(name).sum())
        splits = tuple(Split(column, generator.normal(), True) for column in tested)
        parts[name] = replace(part, splits=splits)
        sides[name] = generator.random((200, len(splits))) < 0.5
    monkeypatch.setattr(scoring, "_FEW_BLENDS", 10**9)
    expected = trees.figures(sides, parts, explained)
    monkeypatch.setattr(scoring, "_FEW_BLENDS", 0)
    assert expected[:, 1:-1].any(axis=(0, 2)).sum() >= 2
    assert (trees.figures(sides, parts, explained) == expected).all()


def test_a_scorecard_with_every_file_at_hand_encrypts_no_row(lenders, monkeypatch):
    lender = lenders("scorecard")
    monkeypatch.delattr(elgamal, "sum_lookups")
    assert lender.predict(explain_partners=True)["reason_1"].str.contains(":").any()


@pytest.mark.parametrize("task", ["linear", "logistic"])
def test_the_effect_of_a_number_is_what_it_adds_to_its_mean(lenders, task):
    found = effects_by_name(lenders(task).predict(explain=True))
    expected, _ = shapley_values(lenders(task), ["income", "debt"])
    assert found[list(expected)].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-9)


def test_a_scorecards_effects_are_the_points_on_its_card(lenders):
    lender = lenders("scorecard")
    card = pd.read_csv(lender.run / "members/bank/points.csv")
    homes = card[card["feature"] == "home"].set_index("values")["points"]
    found = effects_by_name(lender.predict(explain=True))
    assert found["home"].tolist() == homes[lender.new["bank"]["home"]].tolist()


@pytest.mark.parametrize(
    ("order", "expected"),
    [(Order.RAISING, "bad"), (Order.LOWERING, "dab"), (Order.LARGEST, "dba")],
)
def test_reasons_are_ranked_for_the_likeliest_class_and_name_no_idle_column(order, expected):
    effects = np.array([[[9, 1], [9, 2], [9, 0], [9, -3]]])
    explained = Explained({}, np.array([[0, 7]]), np.array([0, 2]), effects, order)
    columns = explained.columns("abcd", 5, has_partners=True)
    assert [columns[f"reason_{n}"][0] for n in range(1, 6)] == [*expected, "", ""]
    assert (columns["score"], columns["base"], columns["effect_of_partners"]) == (7, 2, 5)


@pytest.mark.parametrize("task", TASKS)
def test_services_give_the_same_reasons(lenders, task, tmp_path, monkeypatch):
    monkeypatch.setattr(reasons, "_BLENDS_AT_ONCE", 50)
    lender = lenders(task).copied(tmp_path)
    ids = lender.new["bank"]["id"].tolist()
    with lender.serving(shop=ALLOWED, telco=ALLOWED) as (client, remote, data):
        for options in ({"explain": True}, {"explain_partners": True, "reasons": 7}):
            expected = lender.predict(**options)
            assert_same(client.post("/score", json={"ids": ids, **options}), expected)
        batch = predict_with_run(lender.run, {"bank": data["bank"]}, remote, **options)
        assert_same(batch, expected)


def test_secureboost_gives_the_same_reasons_here_and_between_members(tmp_path):
    lender = train(tmp_path, "boost", protocol="secureboost", trees=2)
    expected, ids = lender.predict(explain=True), lender.new["bank"]["id"].tolist()
    own, _ = shapley_values(lender, OWN)
    found = effects_by_name(expected).reindex(columns=OWN, fill_value=0)
    assert found.to_numpy() == pytest.approx(own.to_numpy(), abs=1e-9)
    pool = SessionPool(*in_process(lender.run, lender.new))
    columns = asyncio.run(pool.score(ids, ScoringOptions(explain=True)))
    assert_same(pd.DataFrame({"id": ids, **columns}), expected)
    assert lender.summary.lift.keys() == lender.summary.metrics.keys()


@pytest.mark.parametrize("task", TASKS)
def test_own_reasons_do_not_depend_on_a_partners_row(lenders, task):
    lender = lenders(task)
    shop = lender.new["shop"]
    swapped = lender.predict({"shop": shop.assign(id=shop["id"][::-1].to_numpy())}, explain=True)
    table = lender.predict(explain=True)
    own = table.loc[:, "base":"effect_of_rest"]
    assert swapped[list(own)].equals(own)
    assert not swapped["score"].equals(table["score"])


@pytest.mark.parametrize(("task", "opened"), [("linear", (1, 2)), ("boost", (1 + len(OWN) + 1, 1))])
def test_no_more_is_opened_than_the_reasons(lenders, task, opened, monkeypatch):
    heard, send = [], Link.send

    def record(link, recipient, message):
        if link.name == "telco" and isinstance(message, MaskedResult):
            heard.append(message.values.shape)
        send(link, recipient, message)

    monkeypatch.setattr(Link, "send", record)
    pool = SessionPool(*in_process(lenders(task).run, lenders(task).new))
    asyncio.run(pool.score(["c1-000", "c1-001"], ScoringOptions(explain=True)))
    assert heard == [(2, *opened)]


def test_partners_reasons_need_the_consent_of_each(lenders, tmp_path):
    lender = lenders("linear").copied(tmp_path)
    with lender.serving(shop=ALLOWED) as (client, *_):
        answer = client.post("/score", json={"ids": ["c1-000"], "explain_partners": True})
        assert answer.status_code == 403
        assert "the consent of telco: `fedguild serve --allow reasons`" in answer.json()["detail"]
        assert client.post("/score", json={"ids": ["c1-000"], "explain": True}).status_code == 200


@pytest.mark.parametrize("task", ["linear", "boost"])
def test_a_partner_keeps_its_names_and_refuses_a_label_holder_that_asks_anyway(lenders, task):
    parts = open_parts(lenders(task).run, lenders(task).new)

    async def ask():
        partners = [PartnerService(parts[name]) for name in ("shop", "telco")]
        session = await ScoringSession.open(parts["bank"], partners, {})
        assert not any(given.columns for given in session._consents.values())
        session._consents["shop"] = replace(session._consents["shop"], columns=("a", "b"))
        places = await session.look_up(["c1-000"])
        await session.score(["c1-000"], places, ScoringOptions(explain_partners=True))

    with pytest.raises(ProtocolError, match="does not allow reasons"):
        asyncio.run(ask())


def test_bad_options_are_named(lenders):
    with pytest.raises(InputError, match="unmatched is one of error, skip, alone"):
        lenders("linear").predict(unmatched="drop")
    with pytest.raises(InputError, match="number of reasons"):
        lenders("linear").predict(explain=True, reasons=0)


@pytest.mark.parametrize("task", ["logistic", "boost"])
def test_many_classes_are_explained_by_the_predicted_one_even_without_own_columns(tmp_path, task):
    tables, risk = customers(240, seed=0)
    grades = pd.cut(risk, [-np.inf, 0, 2, np.inf], labels=["a", "b", "c"])
    tables = {"bank": tables["bank"][["id"]].assign(y=grades), "shop": tables["shop"]}
    model = {"trees": 2, "depth": 2, "bins": 4} if task == "boost" else {}
    run_job(write_job(tmp_path, task, tables, model=model), tmp_path / "run")
    new = {"bank": tables["bank"][:40], "shop": tables["shop"][1:]}
    options = ScoringOptions(explain_partners=True, unmatched="alone")
    table = predict_jointly(tmp_path / "run", new, options=options)
    pool = SessionPool(*in_process(tmp_path / "run", new))
    columns = asyncio.run(pool.score(table["id"].tolist(), options))
    assert_same(pd.DataFrame({"id": table["id"], **columns}), table)
    total = table["base"] + table.filter(like="effect_").sum(axis=1)
    assert total.to_numpy() == pytest.approx(table["score"].to_numpy())
    joint = table[1:]
    assert joint.groupby("prediction")["base"].nunique().max() == 1 < joint["base"].nunique()
    assert (table["model"][0], table["reason_1"][0]) == ("alone", "")
