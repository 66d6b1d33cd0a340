"""Files as spreadsheets, pandas and Spark export them."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedguild.data.data_set import DataSet
from fedguild.data.in_memory import table_of
from fedguild.data.roles import read_data_set
from fedguild.data.tables import read_table
from fedguild.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **keys):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data_set(tmp_path / name, DataSet(**{"id": "id"} | keys))

    return read


def column(*cells, separator="\t"):
    return f"id{separator}x\n" + "".join(f"{i}{separator}{c}\n" for i, c in enumerate(cells))


def test_a_wrong_id_is_told_the_header_although_decimal_commas_split_the_rows(read):
    with pytest.raises(InputError, match=r"no column 'id'; choose from: debt, ref, score$"):
        read("ref;score;debt\nK1;0,5;1,25\nK2;0,7;2,5\n")


def days(*dates):
    return [pd.Timestamp(date, tz="UTC").timestamp() / 86_400 for date in dates]


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1252", ["Zürich", "Genève", "São Paulo"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань", "Пермь"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp932", ["東京都", "大阪府", "さいたま"]),
        ("cp949", ["서울", "부산", "인천"]),
        ("utf-16", ["Zürich", "北京", "Oslo"]),
    ],
)
def test_regional_encodings_open_even_after_many_ascii_rows(read, encoding, towns):
    cells = ["Oslo"] * 30_000 + towns * 5
    assert read(column(*cells).encode(encoding)).text("x") == cells


def test_a_few_new_rows_are_read_by_the_training_files_habits(read, tmp_path):
    trained = read(column(*["Zürich", "Genève", "São Paulo"] * 5).encode("cp1252"))
    for encoding in ("cp1252", "utf-8"):
        (tmp_path / "new.csv").write_bytes(column("crème").encode(encoding))
        assert read_table(tmp_path / "new.csv", habits=trained.habits).text("x") == ["crème"]


@pytest.mark.parametrize(
    ("cells", "separator", "new", "value"),
    [
        (["12,5", "900"], ";", "1.250", 1250),
        (["1.012,50 €", "900 €"], ";", "1,250 €", 1.25),
        (['"£31,300"', "£900"], ",", "£1,250", 1250),
    ],
)
def test_a_new_row_has_the_training_files_decimal_mark(
    read, tmp_path, cells, separator, new, value
):
    trained = read(column(*cells, separator=separator))
    trained.numbers("x")
    (tmp_path / "new.csv").write_text(column(new))
    request = table_of(pd.DataFrame({"x": [new]}), "the request", [], DataSet(), trained.habits)
    for table in (read_table(tmp_path / "new.csv", ["id"], habits=trained.habits), request):
        assert table.numbers("x").tolist() == [value]


def test_a_new_files_own_numbers_outweigh_the_training_files_mark(read, tmp_path):
    (tmp_path / "new.csv").write_text("x;z\n1.250;0.5\n")
    habits = read(column("12,5", separator=";")).habits
    assert read_table(tmp_path / "new.csv", habits=habits).numbers("x").tolist() == [1.25]


def test_a_doubtful_encoding_names_the_key_that_settles_it(read):
    content = column(*["£12", "£5"] * 10).encode("cp1252")
    with pytest.raises(InputError, match=r"could be .* or .*encoding ="):
        read(content)
    assert read(content, encoding="cp1252").numbers("x")[:2].tolist() == [12, 5]
    with pytest.raises(InputError, match=r"not utf-8 text.*`encoding`"):
        read(content, encoding="utf-8")
    with pytest.raises(ValueError, match="unknown encoding"):
        DataSet(encoding="base64")


@pytest.mark.parametrize(
    "cells",
    [
        ("04/03/2019", "25/12/2020"),
        ("3/4/2019", "12/25/2020"),
        ("04.03.2019", "25.12.2020"),
        ("04-03-2019", "25-12-2020"),
        ("3/4/19", "12/25/20"),
        ("2019/3/4", "2020/12/25"),
        ("2019. 3. 4.", "2020. 12. 25."),
        ("2019年3月4日", "2020年12月25日"),
        ("2019년 3월 4일", "2020년 12월 25일"),
        ("Mar 04, 2019", "Dec 25, 2020"),
        ("Monday, March 4th, 2019", "Friday, December 25, 2020"),
        ("04MAR2019", "25DEC2020:00:00:00"),
        ("4-Mar-19", "25-Dec-20"),
        ("4. März 2019", "25. Dez. 2020"),
        ("4 de marzo de 2019", "25 de diciembre de 2020"),
        ("4 марта 2019 г.", "25 декабря 2020 г."),
        ("3/4/2019 12:00 AM", "12/25/2020 0:00"),
        ("2019-03-04T01:00:00+01:00", "2020-12-25T00:00:00Z"),
    ],
)
def test_dates_as_written_around_the_world(read, cells):
    table = read(column(*cells, ""))
    assert table.holds_numbers("x")
    np.testing.assert_array_equal(table.numbers("x"), [*days("2019-03-04", "2020-12-25"), np.nan])


def test_months_short_years_and_times(read):
    assert read(column("Dec-2011", "Jan-55")).numbers("x").tolist() == days("2011-12", "1955-01")
    assert read(column("2011-12", "2012-01")).numbers("x").tolist() == days("2011-12", "2012-01")
    assert read(column("13/01/1970 6:00 PM")).numbers("x").tolist() == [12.75]
    assert read(column("01.02.1970")).numbers("x").tolist() == [31]


def test_a_doubtful_order_of_dates_is_settled_by_another_column_or_the_key(read):
    with pytest.raises(InputError, match=r'row 3.*dates = "day-first" or "month-first"'):
        read(column("01/01/1970", "01/02/1970")).holds_numbers("x")
    assert read(column("01/02/1970"), dates="month-first").numbers("x") == [1]
    assert read("id,x,later\na,01/02/1970,31/01/1970\n").numbers("x") == [31]


@pytest.mark.parametrize(
    "cells",
    [
        ("CHF 1'234.50", "CHF -7"),
        ("USD 1,234.50", "(USD 7.00)"),
        ("R$ 1.234,50", "-R$ 7,00"),
        ("1 234,50 zł", "-7,00 zł"),
        ("1234.50 EUR", "7- EUR"),
        ("kr. 1.234,50", "kr. -7"),
        ("1234.5元", "-7元"),
    ],
)
def test_amounts_of_money(read, cells):
    assert read(column(*cells)).numbers("x").tolist() == [1234.5, -7]


def test_two_currencies_are_not_added_up_and_the_decimal_key_settles_a_mark(read):
    with pytest.raises(InputError, match=r"row 2.*among amounts in EUR"):
        read(column("USD 5", "EUR 7")).numbers("x")
    assert read(column("1.234", separator=";"), decimal=",").numbers("x") == [1234]
    assert read(column("0.123", separator=";")).numbers("x") == [0.123]


@pytest.mark.parametrize("late", ["n/a", "007", "1,5", "text"])
def test_a_cell_far_down_a_column_of_numbers_loses_no_spelling(read, late):
    cells = ["1.50"] * 100_000 + [late]
    assert read(column(*cells)).text("x") == cells


def test_spelling_is_not_fetched_from_a_file_that_has_changed(read, tmp_path):
    table = read(column("1.50"))
    (tmp_path / "t.csv").write_text(column("2.500"))
    with pytest.raises(InputError, match="has changed"):
        table.text("x")


@pytest.mark.parametrize("name", ["", "Unnamed: 0"])
def test_an_unnamed_first_column_can_be_the_id(read, tmp_path, name):
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=["a", "b"])
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx")
    for content, file in ((frame.to_csv(), "t.csv"), (None, "t.parquet"), (None, "t.xlsx")):
        table = read(content, file, id=name)
        assert table.ids(table.data_set.id) == ["a", "b"]


def test_parquet_under_the_name_that_pandas_suggests(read, tmp_path):
    pq.write_table(pa.table({"id": ["a"]}), tmp_path / "t.parquet.gzip", compression="gzip")
    assert read(None, "t.parquet.gzip").ids("id") == ["a"]


@pytest.mark.parametrize(
    ("last", "ids"), [("7", ["0", "7"]), ("7.5", ["0.00", "7.50"])], ids=["whole", "fraction"]
)
def test_whole_decimal_ids_lose_their_decimals(read, tmp_path, last, ids):
    column = pa.array([Decimal(0), Decimal(last)], pa.decimal128(38, 2))
    pq.write_table(pa.table({"ID": column}), tmp_path / "t.parquet")
    assert read(None, "t.parquet").ids("id") == ids


def test_parquet_types(read, tmp_path):
    zoned = pd.to_datetime(["1970-01-02", "1970-01-03"]).tz_localize("Etc/GMT-12")
    columns = {
        "id": [b"A123", b"B7"],
        "uuid": [uuid.UUID(int=2**127 + n).bytes for n in (1, 2)],
        "until": [datetime.datetime(9999, 12, 31), None],
        "zoned": zoned,
        "kind": pa.array(["a", None]).dictionary_encode(),
        "flag": [True, None],
        "large": [2**62 + 1, 7],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    table = read(None, "t.parquet")
    assert table.ids("id") == ["A123", "B7"]
    assert table.ids("uuid")[0] == str(uuid.UUID(int=2**127 + 1))
    assert table.ids("large") == [str(2**62 + 1), "7"]
    assert (
        table.numbers("until")[0] == (datetime.date(9999, 12, 31) - datetime.date(1970, 1, 1)).days
    )
    assert table.numbers("zoned").tolist() == [0.5, 1.5]
    assert (table.text("kind"), table.text("flag")) == (["a", ""], ["True", ""])


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 9, 2), pd.Index([5, 7])])
def test_parquet_ids_in_pandas_index(read, tmp_path, index):
    pd.DataFrame({"x": [1, 2]}, index.rename("id")).to_parquet(tmp_path / "t.parquet")
    assert read(None, "t.parquet").ids("id") == ["5", "7"]


def test_a_formula_without_its_result_is_refused_on_the_named_sheet_only(read, tmp_path):
    book = openpyxl.Workbook()
    for name, cell in (("plain", 2), ("sums", "=1+1")):
        sheet = book.create_sheet(name)
        sheet.append(["id", "x"])
        sheet.append(["a", cell])
    book.save(tmp_path / "t.xlsx")
    assert read(None, "t.xlsx", sheet="plain").numbers("x") == [2]
    with pytest.raises(InputError, match="cell B2: a formula has no stored result"):
        read(None, "t.xlsx", sheet="sums")


@pytest.mark.parametrize(
    ("keys", "written", "compared"),
    [
        ({"normalise_ids": ("case", "spaces")}, ["Ab 1", "C\u00a02"], ["ab1", "c2"]),
        ({"normalise_ids": ("leading-zeros",)}, ["007", "A010", "0"], ["7", "A10", "0"]),
        ({"normalise_ids": ("punctuation",)}, ["12-34.5"], ["12345"]),
        (
            {"normalise_ids": ("phone",)},
            ["+44 7700 900123", "447700900124", "0044 7700-900125"],
            ["+447700900123", "+447700900124", "+447700900125"],
        ),
        (
            {"normalise_ids": ("phone",), "phone_region": "GB"},
            ["07700 900123", "447700900124", "+1 202 555 0100"],
            ["+447700900123", "+447700900124", "+12025550100"],
        ),
    ],
)
def test_rules_for_ids(read, keys, written, compared):
    assert read("\n".join(["id", *written]), **keys).ids("id") == compared


def test_a_national_phone_number_needs_its_region(read):
    with pytest.raises(InputError, match=r"row 2.*phone_region"):
        read("id\n07700 900123\n", normalise_ids=("phone",)).ids("id")


def test_repeated_ids_are_refused_unless_a_rule_picks_the_row(read):
    content, rules = "id,x\na,1\nb,2\nA,3\n", {"normalise_ids": ("case",)}
    with pytest.raises(InputError, match=r"row 4.*repeated_ids"):
        read(content, **rules).ids("id")
    assert read(content, repeated_ids="first", **rules).numbers("x").tolist() == [1, 2]
    assert read(content, repeated_ids="last", **rules).numbers("x").tolist() == [2, 3]


@pytest.mark.parametrize("missing", [(-9999, "unknown"), {"X": ("-9999", "Unknown")}])
def test_values_listed_as_missing(read, missing):
    for cells in (["-9999.0", "5"], ["unknown", "5"]):
        np.testing.assert_array_equal(
            read(column(*cells), missing=missing).numbers("x"), [np.nan, 5]
        )


def test_a_key_that_names_no_column_is_an_error(read):
    with pytest.raises(InputError, match="no column 'xx'; did you mean 'x'"):
        read(column(1), ignore=("xx",))
