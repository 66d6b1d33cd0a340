"""Held-out public lines, on which each round is watched and the members are scored."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from fedguild.crypto.parallel import one_blas_thread, parallel_map
from fedguild.errors import ProtocolError
from fedguild.messages.rounds import RoundInput
from fedguild.models.flat import sizes_of
from fedguild.models.numpy_layers import softmax
from fedguild.strategies.horizontal.spec import TrainingSpec, Validation
from fedguild.tasks.keyboard.language import Language
from fedguild.tasks.keyboard.messages import KeyboardOptions
from fedguild.tasks.keyboard.model import Weights, next_token_logits
from fedguild.tasks.keyboard.pretraining import essential_tokens
from fedguild.tasks.keyboard.rows import Line
from fedguild.tasks.keyboard.text import PublicText
from fedguild.tasks.keyboard.training import ScoringGradient
from fedguild.wire import Array

# Tokens times weights that each party spends on checking a round: large models are checked rarely.
_VALIDATION_WORK = 5 * 10**8
_FEWEST_TOKENS, _MOST_TOKENS, _MOST_TOKENS_WITHOUT_PRIVACY = 512, 8192, 2048
_LINES_AT_ONCE = 256


def validated(
    training: TrainingSpec, language: Language, public: PublicText, private: bool
) -> TrainingSpec:
    vocabulary = language.vocabulary
    lines = vocabulary.encode_lines(public.lines.held_out)
    most = _MOST_TOKENS if private else _MOST_TOKENS_WITHOUT_PRIVACY
    tokens = int(np.clip(_VALIDATION_WORK // sum(sizes_of(training.model)), _FEWEST_TOKENS, most))
    return replace(
        training,
        validate=lambda weights: _validation(weights, language, lines),
        validate_every=-(-sum(map(len, lines)) // tokens),
        gradient=ScoringGradient(lines, vocabulary.start, tokens, language.head),
        users_score_alike=True,
    )


def scored_training(
    given: RoundInput, public: Path, options: KeyboardOptions, private: bool
) -> TrainingSpec:
    """The spec that the server trains by, for a member that repeats its rounds.

    The rest of the vocabulary comes from chat and from votes, or from the job's own `start`.
    """
    text, language = PublicText.read(public), given.setup.open(Language)
    essential = () if options.start else essential_tokens(text.lexicon, options.words)
    if not language.vocabulary.ids.keys() >= set(essential):
        raise ProtocolError("the vocabulary lacks some of the public text's commonest words")
    return validated(TrainingSpec(given.model), language, text, private)


def _validation(weights: Weights, language: Language, lines: list[Line]) -> Validation:
    """Without the counts of phrases, which do not change from round to round."""
    ordered = sorted(lines, key=len)  # so that those of a batch end together
    batches = [ordered[n : n + _LINES_AT_ONCE] for n in range(0, len(lines), _LINES_AT_ONCE)]
    with one_blas_thread():
        totals = sum(parallel_map(partial(_totals, weights, language), batches), np.zeros(4))
    loss, tokens, hits, words = totals.tolist()
    return Validation(loss / max(1, tokens), hits / max(1, words), "top-1 recall")


def _totals(weights: Weights, language: Language, lines: list[Line]) -> Array:
    """The loss and the known tokens, then the hits and the words."""
    vocabulary = language.vocabulary
    targets = np.fromiter(chain.from_iterable(lines), np.int64)
    loss, hits, marks = 0.0, 0, np.flatnonzero(vocabulary.is_mark)
    for places, logits in next_token_logits(weights, lines, language.head):
        chances, own = softmax(logits), targets[places]
        known = np.flatnonzero(own != vocabulary.unknown)
        loss -= float(np.log(chances[known, own[known]] + 1e-30).sum())
        chances[:, marks] = -1
        hits += int(np.count_nonzero(chances.argmax(axis=1) == own))
    tokens, words = np.sum(targets != vocabulary.unknown), np.sum(~vocabulary.is_mark[targets])
    return np.array([loss, tokens, hits, words])
