"""Requests that bring the label holder's own fields."""

import asyncio
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support_applicants import TASKS, Lender, assert_same, customers, score_of
from support_tables import write_job

from fedguild.errors import InputError, ProtocolError
from fedguild.jobs.runner import run_job
from fedguild.ledger.places import Place
from fedguild.runtime.link import Link
from fedguild.serving import versions
from fedguild.serving.batch import predict_with_run
from fedguild.serving.label_holder import SessionPool
from fedguild.serving.local import open_parts
from fedguild.serving.messages import RowsWanted
from fedguild.serving.partner import PartnerService
from fedguild.serving.versions import SecondVersionError, VersionBook

APPLICANT = {"id": "c1-003", "income": 31.5, "debt": 1.25, "home": "rent", "branch": 0}
NUMBERS = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
SIGNS = "019.,-/e%$ (\0²"
WHAT_IF = {"allow": ["what-if"]}


@pytest.fixture(scope="module")
def client(lenders, tmp_path_factory):
    lender = lenders("logistic").copied(tmp_path_factory.mktemp("applicants"))
    with lender.serving() as (client, *_):
        yield client


@pytest.fixture
def today(monkeypatch):
    """The day, which a test can change and midnight cannot."""
    days = [20_000]
    monkeypatch.setattr(versions, "day_at", lambda *_: days[0])
    return days


def ask(client, **fields):
    return client.post("/score", json={"rows": [APPLICANT | fields]})


@pytest.mark.parametrize("task", TASKS)
def test_a_requests_fields_score_like_the_same_row_in_a_file(lenders, task, tmp_path):
    lender, options = lenders(task).copied(tmp_path), {"explain": True, "unmatched": "alone"}
    rows = lender.new["bank"].copy()
    rows.loc[2, "debt"], rows.loc[5, "id"] = np.nan, "walk-in"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = lender.predict({"bank": tmp_path / "rows.csv"}, **options)
    fields = rows.astype(object).where(rows.notna(), None).to_dict("records")
    with lender.serving({"bank": lender.training["bank"][:5]}) as (client, *_):
        assert_same(client.post("/score", json={"rows": fields, **options}), expected)


@pytest.mark.parametrize(
    ("fields", "same_as"),
    [
        ({"income": " 31,5 ", "home": "RENT"}, {}),
        ({"income": "$31.50"}, {}),
        ({"debt": "N/A"}, {"debt": None}),
    ],
)
def test_fields_are_read_like_cells(client, fields, same_as):
    assert ask(client, **fields).raise_for_status().json() == ask(client, **same_as).json()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"rows": [APPLICANT | {"incme": 3}]}, "no field 'incme'; did you mean 'income'"),
        ({"rows": [APPLICANT | {"spend": 3}]}, "bank has no field 'spend'"),
        ({"ids": ["c1-003"], "income": 3}, "income: Extra inputs are not permitted"),
        ({"rows": [{"id": "c1-003", "income": 3}]}, "the request has no column 'debt'"),
        ({"rows": [APPLICANT, {"id": "c1-004"}]}, "row 2, lacks 'income'"),
        ({"rows": [APPLICANT | {"debt": "some"}]}, "row 1, column 'debt': 'some' is not a number"),
        ({"rows": [APPLICANT | {"debt": 10**400}]}, "debt"),
        ({"rows": [APPLICANT | {"debt": [1]}]}, "debt: Value error, a field is text, a finite"),
        ({"rows": [APPLICANT | {"home": "boat"}]}, "'boat', were not seen in training"),
        ({"rows": [APPLICANT | {"income": 31_500}]}, "far from the range in training"),
        ({"rows": [APPLICANT | {"id": 3}]}, "must be a string"),
        ({"rows": [APPLICANT, APPLICANT]}, "repeats"),
        ({"rows": [APPLICANT | {"ID": "c1-004"}]}, "in two ways"),
        ({"rows": [{}]}, "no column 'id'"),
        ({"rows": [APPLICANT], "ids": []}, "either `ids` or `rows`"),
        ({"ids": [], "unmatched": "skip"}, "unmatched"),
    ],
)
def test_unknown_missing_and_unreadable_fields_get_no_score(client, body, cause):
    answer = client.post("/score", json=body)
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from([*APPLICANT, ""]), st.none() | NUMBERS | st.text(SIGNS)))
def test_any_cells_get_a_score_or_a_cause(client, fields):
    answer = client.post("/score", json={"rows": [APPLICANT | fields], "unmatched": "alone"})
    assert (answer.status_code, *answer.json()) in [(200, "predictions"), (422, "detail")]


def test_a_service_goes_by_the_members_spelling_of_ids_and_numbers(tmp_path):
    tables, risk = customers(60, seed=0)
    bank = tables["bank"].assign(y=risk, id=tables["bank"]["id"].str.upper())
    tables = {"bank": bank, "shop": tables["shop"][:50], "telco": tables["telco"]}
    job = write_job(tmp_path, "linear", tables)
    job.write_text(job.read_text().replace('id = "id"', 'id = "id", normalise_ids = ["case"]'))
    bank.to_csv(next(tmp_path.rglob("bank.csv")), sep=";", decimal=",", index=False)
    lender = Lender(tmp_path / "run", run_job(job, tmp_path / "run"), tables, tables)
    with pytest.raises(InputError, match="shop has no row for the id 'C0-050'"):
        lender.predict()
    with lender.serving() as (client, *_):
        answer = client.post("/score", json={"ids": ["C0-001", "C0-055", "c0-055"]})
        assert answer.json()["unknown_ids"] == ["C0-055", "c0-055"]
        written, typed = (ask(client, id="C0-001", debt=debt) for debt in ("1,250", 1.25))
        assert written.raise_for_status().json() == typed.json()


def test_the_operators_folder_says_where_the_parts_are(lenders, tmp_path):
    shutil.copy(lenders("logistic").run / "summary.json", tmp_path)
    with pytest.raises(InputError, match="each member's part is in its own HOME/runs/RUN"):
        predict_with_run(tmp_path, {})


def test_a_deployed_member_is_told_which_folder_and_option_to_give(lenders, tmp_path):
    lender = lenders("logistic")
    run = shutil.copytree(lender.run / "members/bank", tmp_path / "runs/0x12")
    for command in (partial(predict_with_run, data={}), partial(open_parts, data={}), Place.find):
        with pytest.raises(InputError, match=f"is a member's home. .* such as {run}$"):
            command(tmp_path)
    with pytest.raises(InputError, match="give --partner shop=HOST:PORT in place of its --data"):
        predict_with_run(run, lender.new)


def test_json_that_is_sent_as_a_form_is_told_its_type(client):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = client.post("/score", content='{"ids": ["c1-003"]}', headers=form)
    assert answer.status_code == 422
    assert answer.json()["detail"].endswith("as Content-Type: application/json")


def test_an_additive_model_answers_any_values(client):
    assert ask(client, debt=-1).raise_for_status().json() != ask(client, debt=1).json()


@pytest.mark.parametrize("protected", [True, False])
def test_varying_its_fields_shows_the_label_holder_no_partners_sides(
    lenders, tmp_path, today, protected
):
    """With the same own values for all, how much a change of them matters is down to partners."""
    lender, (new, _) = lenders("boost").copied(tmp_path), customers(40, seed=2)
    terms = {} if protected else WHAT_IF
    with lender.serving(new, shop=terms, telco=terms) as (client, *_):
        first, second = (
            client.post("/score", json={"rows": [own | {"id": key} for key in new["bank"]["id"]]})
            for own in (APPLICANT, APPLICANT | {"debt": -2, "income": 55, "home": "own"})
        )
    assert first.status_code == 200
    if protected:
        assert second.status_code == 409
        assert second.json()["changed_ids"] == new["bank"]["id"].tolist()
        assert "--allow what-if" in second.json()["detail"]
    else:
        scores = [score_of(pd.DataFrame(each.json()["predictions"])) for each in (first, second)]
        assert len(np.unique((scores[0] - scores[1]).round(6))) > 1


def test_trees_take_the_same_values_again_and_others_the_next_day(lenders, tmp_path, today):
    lender = lenders("boost").copied(tmp_path)
    with lender.serving(shop=WHAT_IF, telco={"quota": 3}) as (client, remote, _):
        assert ask(client).raise_for_status().json() == ask(client, income=31.5001).json()
        assert ask(client, debt=-2).status_code == 409
        changed = {"bank": pd.DataFrame([APPLICANT | {"debt": -2}])}
        with pytest.raises(SecondVersionError, match="'c1-003' was scored today"):
            predict_with_run(lender.run, changed, remote)
        today[0] += 1
        assert ask(client, debt=-2).status_code == 200  # and no refusal has used up the quota


def test_a_partner_holds_a_label_holder_to_its_first_version(lenders, tmp_path, today, monkeypatch):
    lender, sent, send = lenders("boost").copied(tmp_path), [], Link.send

    def record(link, recipient, message):
        if recipient == "shop" and isinstance(message, RowsWanted):
            sent.append(message.versions.hashes)
        send(link, recipient, message)

    def score(**fields):
        parts = open_parts(lender.run, lender.new | {"bank": pd.DataFrame([APPLICANT | fields])})
        partners = [PartnerService(parts[name]) for name in ("shop", "telco")]
        return asyncio.run(SessionPool(parts["bank"], partners).score([APPLICANT["id"]]))

    monkeypatch.setattr(Link, "send", record)
    score()
    today[0] += 1
    score()
    assert sent[0] != sent[1], "a partner could tell whose values stay the same"
    forgetful = VersionBook(lender.run / "members/bank")
    forgetful._sql.execute("DELETE FROM versions")
    with pytest.raises(ProtocolError, match="scored today with other values"):
        score(debt=-2)
    monkeypatch.setattr(VersionBook, "declare", lambda *_: None)
    monkeypatch.setattr(Link, "send", send)
    with pytest.raises(ProtocolError, match="expected a version"):
        score()
