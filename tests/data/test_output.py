import csv

import numpy as np

from fedguild.data.output import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=SUM(A1)", "@x", "-1+2", " =1", "007", "-1", 'a,"b"\n王']
    write_csv(tmp_path / "out.csv", {"=id": ids, "score": np.arange(7) * -0.5})
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "score"]
    assert [row[0] for row in rows] == ["'" + text for text in ids[:4]] + ids[4:]
    assert [float(row[1]) for row in rows] == [i * -0.5 for i in range(7)]
