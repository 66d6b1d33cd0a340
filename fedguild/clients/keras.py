"""A member of a Keras job.

Who learns what: the server learns the member's column names and which of them hold text. All else
leaves through the secure sum: the survey of categories and scales, updates, and held-out marks.
The member builds a model only if it holds no code, or if its owner approved that very model.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedguild import files
from fedguild.clients import survey
from fedguild.clients.learner import Lesson, Updates
from fedguild.clients.seat import Seat
from fedguild.data.features import SMALLEST_BUCKET, Labels
from fedguild.errors import InputError, ProtocolError
from fedguild.messages.keras import (
    KERAS_FILE,
    PART_FILE,
    KerasExam,
    KerasOptions,
    KerasPart,
    KerasSetup,
    TableSurvey,
)
from fedguild.messages.rounds import Model
from fedguild.models.keras_encoding import Encoding
from fedguild.models.keras_rows import Examples, Schema, read_member_rows
from fedguild.wire import Array, Tagged

if TYPE_CHECKING:
    from fedguild.models.keras_network import Network


class TableLearner:
    def __init__(self, seat: Seat[KerasOptions]) -> None:
        if seat.policy.label is None:
            raise InputError(f"{seat.name} names no `label` column")
        if seat.options.has_small_batches and not seat.budget:
            seat.policy.require("small-batches")
        self._seat, self._options = seat, seat.options
        self._rows = read_member_rows(
            seat.data, seat.id, seat.policy.label, seat.options.held_share
        )
        # Under privacy, failing would tell the server that some row has another label.
        if (listed := tuple(map(str, seat.options.classes))) and not seat.budget:
            Labels(seat.policy.label, listed).encode(self._rows.table)  # raises on another label
        self._last: tuple[Encoding, Examples] | None = None

    @property
    def users(self) -> int:
        return len(self._rows.table)

    def facts(self) -> Schema:
        stated = self._options.classes or self._options.label_kind != "auto"
        return replace(self._rows.schema, label_is_quantity=False) if stated else self._rows.schema

    def answer(self, question: Tagged, per_user: bool) -> Iterator[Updates]:
        match question.open(TableSurvey, KerasExam):
            case TableSurvey(schema, inner):
                holdings = survey.Holdings(*self._rows.holdings(schema))
                yield survey.answer(
                    holdings, inner.open(*survey.QUESTIONS), self._seat, per_user=per_user
                )
            case KerasExam(setup, model):
                network, weights, examples = self._open(setup, model)
                inputs, targets = examples.chosen(examples.held_out)
                if len(targets) >= (1 if per_user else SMALLEST_BUCKET):
                    predictions = network.predict(weights, inputs, one_by_one=per_user)
                    yield Updates(setup.encoding.marks(targets, predictions, private=per_user))

    def updates(self, lesson: Lesson, users: Array, per_user: bool) -> Iterator[Updates]:
        setup = lesson.setup.open(KerasSetup)
        network, weights, examples = self._open(setup, lesson.model)
        shared = len(weights) - len(setup.frozen)
        if per_user:
            done = 0
            for rows in network.row_gradients(weights, *examples.chosen(users), lesson.round):
                counted = examples.training[users[done : done + len(rows)]]
                done += len(rows)
                yield Updates(np.where(counted[:, None], -rows[:, :shared], np.float32(0)))
        elif examples.training.any():
            plan = self._options.local_steps(lesson.round, self._seat.rounds)
            trained = network.train(weights, *examples.chosen(examples.training), plan)
            yield Updates((trained - weights)[None, :shared], examples.training.sum(keepdims=True))

    def finish(self, lesson: Lesson) -> None:
        network, weights, _ = self._open(lesson.setup.open(KerasSetup), lesson.model)
        files.store(self._seat.folder / PART_FILE, KerasPart(self._rows.id_column))
        files.write_bytes(self._seat.folder / KERAS_FILE, network.saved(weights))

    def _open(self, setup: KerasSetup, model: Model) -> tuple["Network", Array, Examples]:
        network, weights = setup.network(self._seat.policy.allow), setup.weights(model)
        if len(weights) != sum(network.sizes):
            raise ProtocolError("the weights do not fit the model")
        if self._last is None or self._last[0] != setup.encoding:
            self._last = setup.encoding, self._rows.examples(setup.encoding)
        return network, weights, self._last[1]
