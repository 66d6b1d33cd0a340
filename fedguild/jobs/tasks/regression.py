"""What the `linear`, `logistic` and `scorecard` tasks have in common."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fedguild.clients.regression_columns import load_part
from fedguild.clients.regression_label_holder import label_holder
from fedguild.clients.regression_partner import partner
from fedguild.clients.seat import Seat
from fedguild.data.features import Features
from fedguild.data.shared_rows import SharedRows
from fedguild.jobs.compare import check_label_holder, column_baselines, shared_rows_of
from fedguild.jobs.job import Job
from fedguild.jobs.scoring.batch import predict_jointly
from fedguild.jobs.task import Relay, Task
from fedguild.messages.relay import Findings
from fedguild.models.regression import RegressionOptions, Targets, probabilities
from fedguild.models.scorecard import ScorecardOptions
from fedguild.runtime.link import Link
from fedguild.strategies.regression import hold_key
from fedguild.wire import Array

Options = TypeVar("Options", RegressionOptions, ScorecardOptions)
Role = Callable[[Link, Seat[Options]], Coroutine[Any, Any, Findings]]

MEMBERS = """
[[members]]
name = "bank"
data = "bank.csv"  # CSV, TSV, Parquet or xlsx, relative to this file
id = "id"
label = "y"        # exactly one member has the labels

[[members]]        # one partner or more
name = "shop"
data = "shop.csv"
id = "id"
"""

_TEMPLATE = f"""\
# {{summary}}
# Each member gets its own weights in members/NAME.
task = "{{name}}"
{MEMBERS}
[model]              # these are the defaults
penalty = 1.0        # ridge, on standardised columns: scikit-learn's alpha, or 1 / C
coordinator = false  # true: the server holds the key, in place of the label holder
holdout = true       # false: train on all rows, with no metrics or performance shares
"""


_COORDINATOR_NOTE = (
    "The server held the key: had it colluded with a partner, the two could have read other "
    "members' data."
)


def regression_task(name: str, summary: str) -> Task[RegressionOptions]:
    roles = partial(label_holder, task=name), partial(partner, task=name)
    return Task(
        options=RegressionOptions,
        template=_TEMPLATE.format(summary=summary, name=name),
        protocol=lambda options: relay(*roles, options),
        check=check_label_holder,
        predict=partial(predict_jointly, load_part),
        compare=_compare,
    )


def relay(holder: Role[Options], other: Role[Options], options: Options) -> Relay[Options]:
    async def member(link: Link, seat: Seat[Options]) -> Findings:
        if options.coordinator:
            seat.require("coordinator", _COORDINATOR_NOTE)
        return await (holder if seat.name == seat.label_holder else other)(link, seat)

    async def coordinator(link: Link, job: Job[Options]) -> None:
        await hold_key(link, str(job.label_holder))

    return Relay(member, coordinator if options.coordinator else None)


def labelled_rows(job: Job[Any], shared: dict[str, SharedRows]) -> tuple[SharedRows, str]:
    """The label holder's rows, and its label column."""
    return next((shared[each.name], each.label) for each in job.file.members if each.label)


def fit_in_clear(columns: Array, targets: Targets, train: Array, penalty: float) -> Array:
    """scikit-learn's predictions for all rows."""
    from sklearn.linear_model import LogisticRegression, Ridge  # slow to import

    columns = np.column_stack([columns, np.zeros(len(columns))])  # a member may have no column
    if not targets.classes:
        return np.asarray(
            Ridge(penalty).fit(columns[train], targets.labels[train]).predict(columns)
        )
    # The same as a stronger penalty, whose parameter scikit-learn 1.10 renames.
    columns = columns / np.sqrt(penalty)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-8)
    scores = [
        model.fit(columns[train], values[train]).decision_function(columns)
        for values in targets.values.T
    ]
    return probabilities(np.column_stack(scores))


def _compare(job: Job[RegressionOptions], _run: Path) -> dict[str, dict[str, float]]:
    shared = shared_rows_of(job)
    rows, label = labelled_rows(job, shared)
    targets = (Targets.of_amounts if job.file.task == "linear" else Targets.of_classes)(rows, label)
    matrices = {
        name: Features.fit(own.features.take(rows.train)).matrix(own.features)
        for name, own in shared.items()
    }

    def fit(names: Sequence[str]) -> Array:
        columns = np.hstack([matrices[name] for name in names])
        return fit_in_clear(columns, targets, rows.train, job.options.penalty)

    return column_baselines(fit, job.names, str(job.label_holder), targets.labels, rows.held_out)
