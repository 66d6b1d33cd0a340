"""Each split model's page in Chromium, and the stability of the rows that it scores."""

import numpy as np
import pandas as pd
import pytest
from support_browser import CUT_OFF, chromium
from support_ledger import fedguild
from support_regression import fit, held_out, two_members

from fedguild.data.stability import score_shifts
from fedguild.data.tables import read_table
from fedguild.errors import InputError

LONG = "<img src=x>" + "W" * 50
MODELS = {"logistic": {}, "scorecard": {}, "boost": {"trees": 1, "depth": 2}}
SHOWN = {
    "logistic": ["(intercept)", "1 / (1 + exp(−score))"],
    "scorecard": ["base points", "too weak", "At most 0.8"],
    "boost": ["The columns of bank", "At least 10 rows"],
}


@pytest.fixture(scope="module", params=MODELS)
def run(request, tmp_path_factory):
    folder, (tables, labels) = tmp_path_factory.mktemp(request.param), two_members()
    tables["bank"] = tables["bank"].rename(columns={"debt": LONG})
    fit(folder, request.param, tables, np.where(labels, "late", "paid"), MODELS[request.param])
    return request.param, folder


def test_a_page_names_its_run_and_shows_whole_on_a_phone_and_in_print(run, tmp_path):
    task, folder = run
    page = (folder / "run/members/bank/report.html").read_text()
    with chromium(tmp_path / "profile") as browser:
        for width, media in [(320, "screen"), (718, "print")]:
            browser.show(page, width=width, media=media)
            assert browser.value(CUT_OFF) == []
            text = " ".join(browser.value("document.body.innerText").split())
            for expected in ["Run run", "Positive class late", LONG, *SHOWN[task]]:
                assert expected in text
        assert browser.value("document.images.length") == 0


def test_stability_finds_the_column_and_the_score_that_moved(run, tmp_path):
    _, folder = run
    for name in ("bank", "shop"):
        table = pd.read_csv(folder / f"{name}.csv").sort_values("id")[~held_out(300)]
        table.to_csv(tmp_path / f"old_{name}.csv", index=False)
        moved = table.assign(age=table["age"] + 1.5) if name == "shop" else table
        moved.to_csv(tmp_path / f"new_{name}.csv", index=False)
    for when in ("old", "new"):
        data = [f"--data={name}={tmp_path}/{when}_{name}.csv" for name in ("bank", "shop")]
        fedguild("predict", folder / "run", *data, "--out", tmp_path / f"{when}.csv")

    scores = "--scores", tmp_path / "old.csv", tmp_path / "new.csv"
    lines = fedguild("stability", folder / "run", data[1], *scores).splitlines()

    found = {tuple(line.split()[:2]): line.split(maxsplit=4)[2:] for line in lines[1:]}
    edges = np.quantile(table["age"], np.linspace(0.1, 0.9, 9))
    after = np.bincount(np.searchsorted(edges, moved["age"]), minlength=10).clip(0.5) / len(table)
    index, _, verdict = found.pop(("shop", "age"))
    assert float(index) == pytest.approx((after - 0.1) @ np.log(after / 0.1), rel=0.05)
    assert verdict.strip() == "large shift"
    moved = [member for (member, _), (index, *_) in found.items() if float(index) > 0]
    assert moved == ["(score)"]
    with pytest.raises(InputError, match=r"old_bank\.csv holds no predictions"):
        score_shifts(read_table(tmp_path / "old_bank.csv"), read_table(tmp_path / "new.csv"))
