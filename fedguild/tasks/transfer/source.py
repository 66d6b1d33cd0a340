"""The source in transfer learning: the member with labels.

Who learns what: for each target, the source learns the shared ids, the width of its basis, and how
well it predicts the held-out rows. It sees the basis only encrypted, and no prediction.

Findings reach the server and the targets, so their metrics compare a target with the teacher. A
metric on the labels themselves would tell of those labels, and stays in the source's folder.
"""

import json
import logging
from typing import Any

import numpy as np

from fedguild import files
from fedguild.clients.context import MemberContext
from fedguild.clients.product import learn_product
from fedguild.clients.vertical.describe import describe_member
from fedguild.crypto.product_matrix import EncryptedMatrix, Lender
from fedguild.data.shared_rows import SharedRows
from fedguild.errors import ProtocolError
from fedguild.messages.relay import Findings
from fedguild.runtime.link import Link
from fedguild.tasks.transfer.encoder import archive
from fedguild.tasks.transfer.graph import MAX_BASIS_COLUMNS
from fedguild.tasks.transfer.messages import SourceTotals, TransferOptions
from fedguild.tasks.transfer.own_rows import read_all_rows
from fedguild.tasks.transfer.pairs import share_with
from fedguild.tasks.transfer.part import ENCODER_FILE
from fedguild.tasks.transfer.teacher import Teacher
from fedguild.tasks.transfer.validation import FEW_ROWS, Yardstick, pooled, quality_of
from fedguild.wire import Array

SHARED_LABELS_LEAK = "shared-labels"
FEW_ROWS_LEAK = "few-shared-rows"
LABEL_METRICS_FILE = "label_metrics.json"

Metrics = dict[str, float]

log = logging.getLogger(__name__)


async def source_role(
    link: Link, context: MemberContext[TransferOptions], encoder: Any
) -> Findings:
    own, options = read_all_rows(context), context.options
    teacher = Teacher(own, context.label or "", options.label_kind, encoder)
    shared = {target: await share_with(link, context, target, own) for target in link.others}

    for target, rows in shared.items():
        if len(rows.positions[rows.train]) < FEW_ROWS:
            context.require(
                FEW_ROWS_LEAK,
                f"With fewer than {FEW_ROWS} shared training rows, {target} can work out much or "
                f"all of what {link.name}'s model predicts for each shared row.",
            )
    with_any = np.unique(np.concatenate([rows.positions for rows in shared.values()]))
    if teacher.needs_shared_labels(with_any):
        context.require(
            SHARED_LABELS_LEAK,
            f"{link.name} has too few labelled rows that no target has, so each shared row was "
            "taught from the labels of the others. A target may get a hint of a wrong label.",
        )
    link.progress("Training the source's encoder")
    teacher.train(with_any)
    context.tell(describe_member(context, own, own, teacher.features, teacher.labels.classes))
    if teacher.left_out:
        log.warning("%d labels are in a class that the teacher does not learn", teacher.left_out)

    on_teacher, on_labels = {}, {}
    for target, rows in shared.items():
        on_teacher[target], on_labels[target] = await _tutor(link, target, teacher, rows)

    files.write_bytes(context.folder / ENCODER_FILE, archive(teacher.encoder))
    # Not among the findings' files: its hash would give its few figures away.
    private = json.dumps(pooled(on_labels), indent=2)
    files.write_bytes(context.folder / LABEL_METRICS_FILE, private.encode())
    metrics = pooled(on_teacher)
    if metrics:
        context.notes.append(
            f"The metrics take {link.name}'s predictions as the answers. Only {link.name} learns "
            f"those on its labels, in {LABEL_METRICS_FILE}."
        )
    return Findings(
        metrics=metrics,
        quality=quality_of(metrics) if metrics else None,
        files=(ENCODER_FILE,),
        matched_rows=sum(len(rows.ids) for rows in shared.values()),
    )


async def _tutor(
    link: Link, target: str, teacher: Teacher, rows: SharedRows
) -> tuple[Metrics, Metrics]:
    """Teach one target. Returns its metrics on the teacher's predictions, and on the labels."""
    train, held_out = rows.positions[rows.train], rows.positions[rows.held_out]
    totals = await _teach(link, target, teacher, train)
    if not len(held_out):
        return {}, {}
    metrics = await _validate(link, target, teacher, held_out, Yardstick.after(totals, len(train)))
    if len(train) < FEW_ROWS and not rows.test.any():
        await _teach(link, target, teacher, rows.positions)
    return metrics


async def _teach(link: Link, target: str, teacher: Teacher, shared: Array) -> SourceTotals:
    lesson, totals = teacher.lesson(shared)
    bound = (totals.sum_of_squares / len(shared)) ** 0.5 or 1.0  # the totals tell it anyway
    basis = await link.receive(target, EncryptedMatrix)
    with link.blaming(target):
        if max(basis.matrix.shape[1:], default=0) > MAX_BASIS_COLUMNS:
            raise ProtocolError(f"a basis wider than {MAX_BASIS_COLUMNS} columns")
        link.send(target, Lender(basis).multiply(lesson, bound))
    link.send(target, totals)
    return totals


async def _validate(
    link: Link, target: str, teacher: Teacher, held_out: Array, yardstick: Yardstick
) -> tuple[Metrics, Metrics]:
    predicted = teacher.predictions[held_out]
    labels, known = teacher.labels.values[held_out], teacher.labels.known[held_out]
    vectors = [
        yardstick.answer_vector(predicted, np.ones_like(known)),
        yardstick.answer_vector(labels, known),
    ]
    on_teacher, on_labels = (await learn_product(link, target, np.column_stack(vectors), 1))[:, 0]
    return (
        yardstick.metrics(float(on_teacher), predicted),
        yardstick.metrics(float(on_labels), labels[known]),
    )
