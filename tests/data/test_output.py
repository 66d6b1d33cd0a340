import csv

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.data.output import write_csv
from fedguild.data.texts import Texts


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=SUM(A1)", "@x", "-1+2", " =1", "007", "-1", 'a,"b"\n王']
    write_csv(tmp_path / "out.csv", {"=id": ids, "score": np.arange(7) * -0.5})
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "score"]
    assert [row[0] for row in rows] == ["'" + text for text in ids[:4]] + ids[4:]
    assert [float(row[1]) for row in rows] == [i * -0.5 for i in range(7)]


def test_ids_that_differ_stay_apart(tmp_path):
    ids = ["=1+1", "'=1+1", "''=1+1", "-1", "'-1", "'t Hooft"]
    write_csv(tmp_path / "out.csv", {"id": ids})
    written = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert written == ["'=1+1", "''=1+1", "'''=1+1", *ids[3:]]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.text('a7=- ,"\n\r\uff1d', max_size=3) | st.text("ab7", min_size=1), max_size=3))
def test_packed_text_is_written_like_any_other(tmp_path_factory, cells):
    packed, listed = (tmp_path_factory.getbasetemp() / name for name in ("packed", "listed"))
    write_csv(packed, {"=id": Texts.of(cells)})
    write_csv(listed, {"=id": cells})
    assert packed.read_bytes() == listed.read_bytes()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.text('a,"\r\n', max_size=2), st.floats(), st.floats()), max_size=3))
def test_floats_are_read_back_exactly(tmp_path_factory, rows):
    path, ids = tmp_path_factory.getbasetemp() / "floats", [row[0] for row in rows]
    numbers = np.array([row[1:] for row in rows]).reshape(-1, 2)
    write_csv(path, {"id": ids, "a": numbers[:, 0], "b": numbers[:, 1]})
    with path.open(newline="") as file:
        _, *found = csv.reader(file)
    assert [row[0].lstrip("'") for row in found] == ids
    np.testing.assert_array_equal(
        np.array([row[1:] for row in found], float).reshape(-1, 2), numbers
    )
