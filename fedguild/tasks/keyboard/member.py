"""A member of a keyboard job.

It learns the keyboard's language and each round's model. It gives votes on its users' words and
phrases, updates on their lines, and counts of how a keyboard does on their held-out lines. All
leave only through the secure sum. Under privacy each vector depends on one user's lines alone.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np

from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal import schema
from fedguild.clients.horizontal.learner import Learner, RoundInput, Updates
from fedguild.data.rows_alone import check_rows_alone
from fedguild.data.text import lines_by_user, read_typed_text
from fedguild.errors import InputError, ProtocolError, RefusalError
from fedguild.tasks.keyboard import head, votes
from fedguild.tasks.keyboard.budget import MEASURED_WORDS
from fedguild.tasks.keyboard.keyboard import Keyboard
from fedguild.tasks.keyboard.language import Language
from fedguild.tasks.keyboard.messages import (
    CapitalsVote,
    HeadGradient,
    HeadTrial,
    KeyboardEvaluation,
    KeyboardOptions,
    NewWordQuestion,
    NgramVote,
    TextCensus,
    WordVote,
)
from fedguild.tasks.keyboard.model import checked
from fedguild.tasks.keyboard.recall import OUTCOMES, line_outcomes
from fedguild.tasks.keyboard.rows import ROW_WORDS, Line, pack_shuffled
from fedguild.tasks.keyboard.text import Tokens, split_user, training_cut
from fedguild.tasks.keyboard.tokens import is_word
from fedguild.tasks.keyboard.training import member_update, user_directions
from fedguild.tasks.keyboard.vocabulary import Vocabulary
from fedguild.wire import Array, Tagged

T = TypeVar("T")

_QUESTIONS = (
    TextCensus,
    WordVote,
    NewWordQuestion,
    CapitalsVote,
    NgramVote,
    HeadGradient,
    HeadTrial,
    KeyboardEvaluation,
)
# The most tokens of a user from which the head is fitted, and on which it is tried.
_FITTED_TOKENS, _TRIED_TOKENS = 1024, 16
_USERS_AT_ONCE = 64


class KeyboardLearner(Learner):
    def __init__(self, context: MemberContext[KeyboardOptions]) -> None:
        self._context = context
        user_column = context.id or "user"
        table = read_typed_text(context.data, user_column, context.data_set)
        self._lines = list(lines_by_user(table, user_column).values())
        if context.budget:
            check_rows_alone(table, [user_column, "text"])
        self._users = [split_user(lines) for lines in self._lines]
        self._training = [user.training for user in self._users]
        lines = (line for user in self._users for line in chain(user.training, user.held_out))
        if not any(map(is_word, chain.from_iterable(lines))):
            raise InputError(f"{context.data}: the column 'text' holds no word.")
        self._text: _EncodedText | None = None

    @property
    def users(self) -> int:
        return len(self._lines)

    def updates(self, round_input: RoundInput, users: Array, per_user: bool) -> Iterator[Updates]:
        language = round_input.setup.open(Language)
        text = self._encoded(language.vocabulary)
        model = checked(round_input.model, text.vocabulary)
        if language.head and len(language.head.kernel) != len(model["projection"]):
            raise ProtocolError("the head does not fit the network")
        options, number = self._context.options, round_input.round
        if per_user:
            turns = [_turn(text.user_rows[user], options.user_rows, number) for user in users]
            directions = user_directions(model, turns, options.local_steps, language.head)
            yield from map(Updates, directions)
        elif len(text.rows):
            # Users are sampled only for privacy. Weighted by words, the members' mean gradient
            # estimates that of the pooled text.
            count = options.member_rows(len(self._context.members))
            update = member_update(model, text.rows, count, number - 1, options.local_steps)
            yield Updates(update[None], weights=np.array([len(text.rows) * ROW_WORDS]))

    def answer(self, question: Tagged, per_user: bool) -> Iterator[Updates]:
        asked: Any = question.open(*_QUESTIONS)
        options = self._context.options
        match asked:
            case TextCensus():
                words = np.array([[sum(map(len, lines))] for lines in self._training], np.float64)
                yield Updates(np.sign(words) if per_user else words)
            case KeyboardEvaluation(keyboard):
                yield Updates(self._outcomes(keyboard, briefly=per_user))
            case WordVote(tokens) if options.new_words and per_user:
                yield Updates(votes.word_votes(self._training, tokens))
            case NewWordQuestion(known, inner) if options.new_words:
                holdings, about = (
                    votes.other_words(self._training, known),
                    inner.open(*schema.QUESTIONS),
                )
                yield schema.answer(holdings, about, self._context, per_user=per_user)
            case CapitalsVote(new_words) if options.new_words:
                typed = (lines[: training_cut(len(lines))] for lines in self._lines)
                yield Updates(votes.capitals_votes(typed, new_words))
            case NgramVote(vocabulary, grams) if options.counts_ngrams(per_user):
                lines = self._encoded(vocabulary).users
                yield Updates(votes.ngram_votes(lines, grams, vocabulary.unknown))
            case HeadGradient(keyboard, whitening) if per_user and options.counts_ngrams(per_user):
                model = checked(keyboard.weights, keyboard.vocabulary), keyboard.language.head
                for users in self._latest(keyboard.vocabulary, _FITTED_TOKENS):
                    yield Updates(head.gradient_votes(*model, whitening, users))
            case HeadTrial(keyboard, change) if per_user and options.counts_ngrams(per_user):
                model = checked(keyboard.weights, keyboard.vocabulary), keyboard.language.head
                for users in self._latest(keyboard.vocabulary, _TRIED_TOKENS):
                    yield Updates(head.step_votes(*model, change, users))
            case _:
                raise RefusalError("refuses a vote that the job's options rule out")

    def finish(self, round_input: RoundInput) -> None:
        """The shared model is all there is to keep."""

    def _outcomes(self, keyboard: Keyboard, *, briefly: bool) -> Array:
        checked(keyboard.weights, keyboard.vocabulary)
        lines = [
            _enough(user.held_out, MEASURED_WORDS) if briefly else user.held_out
            for user in self._users
        ]
        owners = np.repeat(np.arange(len(lines)), [len(own) for own in lines])
        by_user = np.zeros((len(lines), len(OUTCOMES)))
        np.add.at(by_user, owners, line_outcomes(keyboard, [*chain.from_iterable(lines)]))
        return by_user

    def _latest(self, vocabulary: Vocabulary, tokens: int) -> Iterator[list[list[Line]]]:
        """About so many tokens of each user's last training lines, some users at a time."""
        users = self._encoded(vocabulary).users
        for first in range(0, len(users), _USERS_AT_ONCE):
            some = users[first : first + _USERS_AT_ONCE]
            yield [[line[: 2 * tokens] for line in _enough(own[::-1], tokens)] for own in some]

    def _encoded(self, vocabulary: Vocabulary) -> "_EncodedText":
        if self._text is None or self._text.vocabulary != vocabulary:
            self._text = _EncodedText(self._training, vocabulary)
        return self._text


class _EncodedText:
    def __init__(self, lines_by_user: list[list[Tokens]], vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.users = [vocabulary.encode_lines(lines) for lines in lines_by_user]

    @cached_property
    def rows(self) -> Array:
        return pack_shuffled([*chain.from_iterable(self.users)], self.vocabulary.start)

    @cached_property
    def user_rows(self) -> list[Array]:
        return [pack_shuffled(lines, self.vocabulary.start) for lines in self.users]


def _enough(lines: list[list[T]], most: int) -> list[list[T]]:
    """The first lines, as many as hold `most` tokens."""
    before = accumulate(map(len, lines), initial=0)
    return [line for line, tokens in zip(lines, before, strict=False) if tokens < most]


def _turn(rows: Array, count: int, round_number: int) -> Array:
    """The next `count` of a user's rows, or all of them if it has no more."""
    if len(rows) <= count:
        return rows
    return rows.take(round_number * count + np.arange(count), axis=0, mode="wrap")
