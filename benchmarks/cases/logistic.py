"""Logistic regression on the credit default table, against spu's two-party protocol."""

from pathlib import Path

import numpy as np
import pandas as pd
from case import Case, DisagreementError, Environment, Setting, Side
from every_fifth import with_split
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SPU = Environment("spu", "3.11", ("spu==0.9.5",))
MEMBERS = ("guest", "host")
LOG_LOSS_TOLERANCE = 0.002

JOB = """\
task = "logistic"
members = [
    { name = "guest", data = "split_guest.csv", id = "id", label = "y", split = "sample" },
    { name = "host", data = "host.csv", id = "id" },
]
"""
WEIGHTS_JOB = """\
task = "logistic"
members = [
    { name = "guest", data = "training_guest.csv", id = "id", label = "y" },
    { name = "host", data = "host.csv", id = "id" },
]
model = { holdout = false, coefficients = false }
"""


def prepare(setting: Setting) -> str:
    """Always the whole table, since spu's numbers of passes are the least that do on it."""
    for member in MEMBERS:
        table = pd.read_csv(setting.data / "default_credit" / f"default_credit_hetero_{member}.csv")
        table.sort_values("id").to_csv(setting.folder / f"{member}.csv", index=False)
    with_split(setting.folder / "guest.csv", "id", setting.folder)
    guest = pd.read_csv(setting.folder / "split_guest.csv")
    guest[guest.pop("sample") == "train"].to_csv(setting.folder / "training_guest.csv", index=False)
    (setting.folder / "job.toml").write_text(JOB)
    (setting.folder / "weights.toml").write_text(WEIGHTS_JOB)
    return f"{len(table):,} rows, 23 columns"


def check(folder: Path, _ours: list[float], theirs: list[float]) -> str:
    """On the held-out rows, against scikit-learn on the pooled table."""
    table = pd.concat([pd.read_csv(folder / f"{m}.csv", index_col="id") for m in MEMBERS], axis=1)
    labels, columns = table.pop("y").to_numpy(), table.to_numpy()
    test = np.arange(len(table)) % 5 == 4
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000))
    pooled = model.fit(columns[~test], labels[~test]).predict_proba(columns[test])[:, 1]
    loss, auc = (
        metric(labels[test], np.array(theirs)[test]) - metric(labels[test], pooled)
        for metric in (log_loss, roc_auc_score)
    )
    if abs(loss) > LOG_LOSS_TOLERANCE:
        raise DisagreementError(f"log-loss {loss:+.4f} from scikit-learn's")
    return f"log-loss {loss:+z.4f} and AUC {auc:+z.4f} from pooled"


CASES = [
    Case(
        name="logistic",
        title="Logistic regression",
        prepare=prepare,
        ours=Side("fedguild, a whole job", "logistic_fedguild.py", ("job.toml",)),
        peers=(
            Side("spu Cheetah, the same fit, weights only", "logistic_spu.py", ("converged",), SPU),
            Side("spu Cheetah, a rough fit, weights only", "logistic_spu.py", ("rough",), SPU),
            Side(
                "fedguild, weights only", "logistic_fedguild.py", ("weights.toml",), compiled=True
            ),
        ),
        check=check,
    )
]
