"""Rows in memory and in a database, and services that take up new ones."""

import asyncio
import sqlite3
import time
import traceback
from contextlib import closing

import pandas as pd
import pytest
from support_applicants import assert_same, customers
from support_serving import in_process
from support_tables import write_tables

from fedguild.cli.serve import named
from fedguild.data.in_memory import columns_of
from fedguild.data.sql import SqlTable
from fedguild.errors import InputError
from fedguild.serving import live
from fedguild.serving.label_holder import ScoringSession
from fedguild.serving.local import open_parts
from fedguild.serving.sources import DatabaseRows

PASSWORD = "s3cret-word"


def eventually(attempt):
    for _ in range(3000):
        if found := attempt():
            return found
        time.sleep(0.01)
    raise AssertionError("the service did not take up its rows")


def store(path, name, table):
    with closing(sqlite3.connect(path)) as database:
        table.to_sql(name, database, index=False, if_exists="replace")


def test_tables_in_memory_score_like_files(lenders, tmp_path):
    lender = lenders("boost")
    expected = lender.predict(write_tables(tmp_path, lender.new))
    bank = lender.new["bank"].astype({"home": "category", "debt": object}).set_index("id")
    bank.loc["c1-002", "debt"] = str(bank.loc["c1-002", "debt"])
    assert lender.predict({"bank": bank}).equals(expected)
    with pytest.raises(InputError, match="bank's table has no column 'debt'"):
        lender.predict({"bank": bank.drop(columns="debt")})


@pytest.mark.parametrize("task", ["scorecard", "boost"])
def test_services_take_up_new_changed_and_removed_rows(lenders, task, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "LOOK_SECONDS", 0.01)
    lender, (more, _) = lenders(task).copied(tmp_path), customers(3, seed=2)
    later = {name: pd.concat([more[name], table[1:]]) for name, table in lender.new.items()}
    later["shop"] = later["shop"].assign(late=later["shop"]["late"].mask(lambda x: x > 0, -2))
    request = {"ids": later["bank"]["id"].tolist()}
    with lender.serving() as (client, _, data):
        assert_same(client.post("/score", json={"ids": request["ids"][3:]}), lender.predict()[1:])
        write_tables(data["bank"].parent, later)
        eventually(lambda: client.post("/score", json=request).status_code == 200)
        assert_same(client.post("/score", json=request), lender.predict(later))
        assert client.post("/score", json={"ids": ["c1-000"]}).status_code == 404

        data["bank"].write_text("id,income\nc1-001,3\n")
        assert "'debt'" in eventually(lambda: client.get("/health").json().get("stale"))
        assert_same(client.post("/score", json=request), lender.predict(later))
        later["bank"].to_csv(data["bank"], index=False)
        eventually(lambda: client.get("/health").json() == {"status": "ready"})


def test_rows_that_come_after_a_look_up_do_not_shift_it(lenders):
    lender = lenders("linear")
    holder, (shop, telco) = in_process(lender.run, lender.new)
    fewer = open_parts(lender.run, {"shop": lender.new["shop"][6:]})["shop"]

    async def ask():
        session = await ScoringSession.open(holder, [shop, telco], {})
        places = await session.look_up(["c1-002"])
        shop.take_up(fewer)
        columns = await session.score(["c1-002"], places)
        await session.restock()
        return columns["prediction"][0], (await session.look_up(["c1-002"]))["shop"][0]

    assert asyncio.run(ask()) == pytest.approx((lender.predict()["prediction"][2], -1))


def test_a_database_is_read_and_read_again(lenders, tmp_path):
    lender, path, name = lenders("logistic"), tmp_path / "shop.db", 'new"; DROP TABLE kept; --'
    store(path, "kept", lender.new["telco"])
    store(path, name, lender.new["shop"][:5])
    source = DatabaseRows(SqlTable(f"sqlite:///{path}", name, "shop"), refresh=0)
    parts = live.LiveParts(open_parts(lender.run, {"shop": source}))
    first = parts.current["shop"]
    parts.refresh()
    assert parts.current["shop"] is first and len(first.table) == 5
    store(path, name, lender.new["shop"])
    parts.refresh()
    assert len(parts.current["shop"].table) == 12
    kept = DatabaseRows(SqlTable(f"sqlite:///{path}", "main.kept", "telco"), refresh=0)
    assert lender.predict({"shop": source, "telco": kept}).equals(lender.predict())

    path.unlink()
    parts.refresh()
    assert "file does not exist" in parts.problems["shop"] and not path.exists()
    assert len(parts.current["shop"].table) == 12


def test_a_databases_row_numbers_are_not_taken_for_an_unnamed_id_column(tmp_path):
    store(tmp_path / "shop.db", "rows", pd.DataFrame({"id": [7, 0], "x": [1, 2]}))
    frame = SqlTable(f"sqlite:///{tmp_path}/shop.db", "rows", "shop").fetch()
    assert [name for name, _ in columns_of(frame)] == ["id", "x"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"oracle+oracledb://ann:{PASSWORD}@127.0.0.1/x", "needs a driver: install oracledb"),
        (f"nosuch://ann:{PASSWORD}@127.0.0.1/x", "a dialect such as postgresql"),
        (f"sqlite://ann:{PASSWORD}@127.0.0.1/x", "cannot be used"),
        (f"sqlite://ann:a@{PASSWORD}@127.0.0.1/x", "%40"),
        (f"sqlite://ann:{PASSWORD}/x", "cannot be used"),
        (f"sqlite:///file::memory:?uri=true&vfs={PASSWORD}", r"no such vfs: \*\*\*"),
    ],
)
def test_no_error_shows_a_password(url, cause):
    with pytest.raises(InputError, match=cause) as raised:
        SqlTable(url, "rows", "shop").fetch()
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("url", [f"x://ann:{PASSWORD}@db/x", f"x://ann:{PASSWORD}@db/x?ssl=1"])
def test_a_url_without_a_members_name_is_not_repeated(tmp_path, url):
    with pytest.raises(InputError, match="as in bank=URL") as raised:
        named([url], "--data", tmp_path)
    assert PASSWORD not in str(raised.value)
