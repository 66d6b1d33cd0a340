"""A member of a Keras job.

Who learns what: the server learns the member's column names, the kinds that its keys declare, and
whether it has weights. All else leaves through the secure sum, clipped for each row and with noise:
votes on kinds, categories, classes, weights and scales, updates, and held-out marks. Without
privacy the sums are exact, and the member states its columns' kinds.
The member builds a model only if it holds no code, or if its owner approved that very model.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedguild import files
from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal import schema as discovery
from fedguild.clients.horizontal.learner import RoundInput, Updates
from fedguild.data.class_weights import check_class_names
from fedguild.data.features import SMALLEST_BUCKET
from fedguild.data.reading import Reading
from fedguild.errors import ProtocolError, RefusalError
from fedguild.messages.rounds import Model
from fedguild.models.moments import magnitude_votes
from fedguild.tasks.keras.cellwise import CellwiseTable
from fedguild.tasks.keras.describe import agreement_warnings
from fedguild.tasks.keras.encoding import Encoding
from fedguild.tasks.keras.examples import Examples, effective_rows
from fedguild.tasks.keras.kinds import kind_votes
from fedguild.tasks.keras.member_file import check_classes, read_own_rows
from fedguild.tasks.keras.messages import (
    KERAS_FILE,
    PART_FILE,
    ClassCount,
    KerasEvaluation,
    KerasOptions,
    KerasPart,
    KerasSetup,
    KindVote,
    TableQuery,
    WeightVote,
)
from fedguild.tasks.keras.prediction import SEEN_FILE, SeenValues
from fedguild.tasks.keras.schema import Schema
from fedguild.wire import Array, Tagged

if TYPE_CHECKING:
    from fedguild.tasks.keras.network import KerasNetwork


class TableLearner:
    def __init__(self, context: MemberContext[KerasOptions]) -> None:
        self._context, self._options = context, context.options
        self._rows = rows = read_own_rows(context)
        self._has_few_rows = not context.budget and self._check_batches(
            rows.weights[~rows.held_out]
        )
        self._last: tuple[Encoding, Examples] | None = None

    @property
    def users(self) -> int:
        return len(self._rows.table)

    def facts(self) -> Schema:
        if self._context.budget:
            return self._rows.stated(self._context.name)
        schema = self._rows.judged(self._context.name)
        is_quantity = self._options.label_is_quantity(schema.label_is_quantity)
        return replace(schema, label_is_quantity=is_quantity, has_few_rows=self._has_few_rows)

    def answer(self, question: Tagged, per_user: bool) -> Iterator[Updates]:
        rows, context = self._rows, self._context
        match question.open(KindVote, WeightVote, ClassCount, TableQuery, KerasEvaluation):
            case KindVote(columns) if isinstance(rows.table, CellwiseTable):
                yield Updates(kind_votes(rows.table, columns, rows.label))
            case WeightVote() if per_user:
                votes = magnitude_votes([(np.arange(self.users), rows.weights)], self.users)
                yield Updates(discovery.in_own_block(votes, context))
            case KindVote() | WeightVote():
                raise ProtocolError("a vote is for runs with differential privacy")
            case ClassCount() if not per_user and self.facts().label_is_quantity:
                raise RefusalError("its label is a quantity, so it lists no classes")
            case ClassCount(classes) as count:
                counted = classes.counted(rows.table, rows.label)
                if not per_user:  # only whether it holds each class
                    discovery.check_asked_once(count, context)
                    counted = np.append(counted[:, :-1].any(axis=0), 0.0)[None]
                yield Updates(discovery.in_own_block(counted, context))
            case TableQuery(schema, inner, part):
                asked = inner.open(*discovery.QUESTIONS)
                yield discovery.answer(
                    rows.holdings(schema, part), asked, context, per_user=per_user
                )
            case KerasEvaluation(setup, model):
                network, weights, examples = self._open(setup, model)
                inputs, targets = examples.chosen(examples.held_out)
                if len(targets) >= (1 if per_user else SMALLEST_BUCKET):
                    predictions = network.predict(weights, inputs, one_by_one=per_user)
                    yield Updates(setup.encoding.marks(targets, predictions, private=per_user))

    def updates(self, round_input: RoundInput, users: Array, per_user: bool) -> Iterator[Updates]:
        setup = round_input.setup.open(KerasSetup)
        network, weights, examples = self._open(setup, round_input.model)
        shared = len(weights) - len(setup.frozen)
        if per_user:
            done = 0
            for rows in network.row_gradients(weights, *examples.chosen(users), round_input.round):
                own = users[done : done + len(rows)]
                done += len(rows)
                steps = np.where(examples.training[own, None], -rows[:, :shared], np.float32(0))
                yield Updates(self._weighted(steps, own, setup))
        elif examples.training.any():
            # The server chooses the classes, and with them which rows are trained on.
            self._check_batches(examples.weights[examples.training])
            plan = self._options.local_steps(round_input.round, self._context.rounds)
            plan = replace(plan, chances=examples.chances)
            trained = network.train(weights, *examples.chosen(examples.training), plan)
            yield Updates((trained - weights)[None, :shared], examples.training.sum(keepdims=True))

    def finish(self, round_input: RoundInput) -> tuple[str, ...]:
        setup, table, folder = (
            round_input.setup.open(KerasSetup),
            self._rows.table,
            self._context.folder,
        )
        network, weights, _ = self._open(setup, round_input.model)
        keys = replace(table.data_set, data=None)
        files.store(folder / PART_FILE, KerasPart(keys.id, keys, table.habits))
        files.write_bytes(folder / KERAS_FILE, network.saved(weights))
        # Not among the receipt's files: its hash could confirm a guess at the member's values.
        files.store(folder / SEEN_FILE, SeenValues.of(setup.encoding, table), secret=True)
        return PART_FILE, KERAS_FILE

    def _weighted(self, steps: Array, rows: Array, setup: KerasSetup) -> Array:
        """A weight only ever shortens its own row's clipped gradient, so the bound still holds."""
        if not self._context.data_set.is_weighted:
            return steps
        cap = setup.encoding.weight_caps.get(self._context.name, 0.0)
        if not (cap > 0 and setup.clip > 0):
            raise ProtocolError("the model lacks a cap for this member's weights")
        clipping = setup.clip / np.maximum(np.linalg.norm(steps, axis=1), setup.clip)
        factors = clipping * np.minimum(self._rows.weights[rows] / cap, 1)
        return np.asarray(steps * factors[:, None].astype(np.float32))

    def _check_batches(self, weights: Array) -> bool:
        """Whether updates would come from few of these weighted rows: the policy must allow it."""
        small = self._options.has_small_batches(effective_rows(weights))
        if small:
            self._context.require("small-batches")
        return small

    def _examples(self, encoding: Encoding) -> Examples:
        if self._context.data_set.positive is not None and len(encoding.classes) != 2:
            raise RefusalError("names a `positive` class, but the label is not one of two classes")
        factors = self._context.data_set.class_weight
        # By `positive`, the classes may have another member's spelling.
        if isinstance(factors, dict) and not encoding.by_positive:
            check_class_names(factors, encoding.classes)
        if encoding.by_positive and not self._context.budget:
            check_classes(self._rows, encoding.agreed_classes)
        self._context.tell(Reading({}, warnings=tuple(agreement_warnings(self._rows, encoding))))
        return self._rows.examples(encoding)

    def _open(self, setup: KerasSetup, model: Model) -> tuple["KerasNetwork", Array, Examples]:
        network, weights = setup.opened(model, self._context.policy.allow)
        if self._last is None or self._last[0] != setup.encoding:
            self._last = setup.encoding, self._examples(setup.encoding)
        return network, weights, self._last[1]
