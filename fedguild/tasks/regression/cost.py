"""A regression's traffic, with its metrics and scores. The factors are fitted to counted bytes."""

import math

from fedguild.clients.vertical.regression.limits import check_size
from fedguild.clients.vertical.regression.table import large_halvings
from fedguild.jobs.cost import JobCost, Sizes, alignment_cost, shared_size, training_rows
from fedguild.jobs.job import Job
from fedguild.mpc.metrics import MOST_SORTED
from fedguild.tasks.regression.messages import RegressionOptions
from fedguild.tasks.regression.shapes import kind_of


def cost(job: Job[RegressionOptions], sizes: Sizes) -> JobCost:
    size, holder = shared_size(job, sizes), str(job.label_holder)
    partner = job.options.computing_partner or next(name for name in job.names if name != holder)
    widths = {name: own.inputs for name, own in sizes.items()}
    rows, kind = training_rows(size, job.options.holdout), kind_of(job.file.task, job.options)
    check_size(rows, widths, (holder, partner), size.outputs)
    width, held_out, bystanders = 1 + size.inputs, size.rows - rows, len(sizes) - 2
    if halved := large_halvings(rows, width, linear=kind == "linear"):
        fit = (700 + 0.3 * width) * rows + 30_000 * width**1.5 + 118 * (rows >> halved) * width
        trips = 1_500 + rows / 400
    elif kind == "linear":
        fit = (380_000 + 46_000 * math.sqrt(width) + 2_200 * math.sqrt(rows) + 6.4 * rows) * width
        trips = 660
    else:
        fit = 1_540 * rows + (2.2e6 + 5_000 * width + 3_200 * math.sqrt(rows) + 14 * rows) * width
        trips = 870 + 60 * max(math.log2(size.rows / 1000), 0)
    outputs = size.outputs if kind == "logistic" else 1
    # Classes share the work on the table, except in a large fit, where the rows' work is most.
    fits = outputs if halved else 1 + 0.4 * (outputs - 1)
    a_row = 350 if kind != "logistic" else 3_700 if held_out <= MOST_SORTED else 1_500
    # Of the pair, who owns a matrix never sends it. A bystander sends its cells.
    cells = size.rows * width * bystanders / len(sizes)
    total = 5.7e6 + 5.1e6 * bool(bystanders) + 540 * cells + fits * (fit + a_row * held_out)
    return alignment_cost([each.rows for each in sizes.values()]) + JobCost(total, trips)
