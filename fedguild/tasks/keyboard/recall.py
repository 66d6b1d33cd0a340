"""How well a keyboard would have helped to type some lines. Only words count, and no marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from fedguild.crypto.parallel import one_blas_thread
from fedguild.tasks.keyboard.keyboard import BARRED, Keyboard
from fedguild.tasks.keyboard.text import Tokens
from fedguild.tasks.keyboard.tokens import is_word
from fedguild.wire import Array

OUTCOMES = FIRST, RUNNER_UP, MISSED, UNKNOWN, KEYS, KEYS_SAVED = range(6)

_OFFERED = 3
_LONGEST_PREFIX = 16
# Keys are counted in eights, so that under privacy they take no more of the clip than words do.
_KEYS_IN_A_COUNT = 8


@dataclass(frozen=True)
class Recall:
    """Shares of all words, where an unknown word is a miss, and of all keystrokes."""

    top1: float
    top3: float
    unknown: float
    keystrokes_saved: float

    @staticmethod
    def of(outcomes: Array) -> "Recall":
        counts = np.maximum(outcomes, 0)  # privacy noise can make one negative
        first, runner_up, _, unknown = (counts[:KEYS] / max(words_in(counts), 1)).tolist()
        saved = min(1.0, float(counts[KEYS_SAVED] / max(counts[KEYS], 1e-9)))
        return Recall(first, first + runner_up, unknown, saved)


def words_in(outcomes: Array) -> float:
    return float(outcomes[:KEYS].sum())


def recall_on(keyboard: Keyboard, lines: Sequence[Tokens]) -> Recall:
    return Recall.of(line_outcomes(keyboard, lines).sum(axis=0))


def line_outcomes(keyboard: Keyboard, lines: Sequence[Tokens]) -> Array:
    """For each line, its OUTCOMES.

    A word takes a key for each letter and one for a space. The typist stops as soon as the word is
    among three suggestions, and takes it with one key.
    """
    vocabulary = keyboard.vocabulary
    encoded = [vocabulary.encode(line) for line in lines]
    targets = np.fromiter(chain.from_iterable(encoded), np.int64)
    places, typed = np.full((2, len(targets)), _LONGEST_PREFIX + 1)
    letters = np.array(vocabulary.words, f"U{_LONGEST_PREFIX}")[:, None].view(np.uint32)
    marks = np.flatnonzero(vocabulary.is_mark)
    with one_blas_thread():
        for block, scores in keyboard.scores(list(filter(None, encoded))):
            places[block], typed[block] = _offers(scores, targets[block], marks, letters)

    is_counted = ~vocabulary.is_mark[targets]
    lengths = np.fromiter((len(word) for line in lines for word in line if is_word(word)), np.int64)
    places, typed, targets = places[is_counted], typed[is_counted], targets[is_counted]
    kinds = np.select(
        [targets == vocabulary.unknown, places == 0, typed == 0],
        [UNKNOWN, FIRST, RUNNER_UP],
        MISSED,
    )
    by_word = np.eye(len(OUTCOMES))[kinds]
    by_word[:, KEYS] = (lengths + 1) / _KEYS_IN_A_COUNT
    saved = np.where(typed > _LONGEST_PREFIX, 0, np.maximum(lengths - typed, 0))
    by_word[:, KEYS_SAVED] = saved / _KEYS_IN_A_COUNT
    owners = np.repeat(np.arange(len(lines)), [len(line) for line in encoded])[is_counted]
    outcomes = np.zeros((len(lines), len(OUTCOMES)))
    np.add.at(outcomes, owners, by_word)
    return outcomes


def _offers(scores: Array, targets: Array, marks: Array, letters: Array) -> tuple[Array, Array]:
    """Each target's place among the words, and how many of its letters bring it up.

    Both are beyond the longest prefix for one that never comes up. Ties count against it.
    """
    rows, size = np.arange(len(scores)), scores.shape[1]
    best_mark = scores[:, marks].max(axis=1, initial=BARRED)
    scores[:, marks] = BARRED
    offered = _OFFERED - (best_mark > scores.max(axis=1))
    own = scores[rows, np.minimum(targets, size - 1)]
    own[(targets >= size) | (own == BARRED)] = np.inf
    row, rival = np.divmod(np.flatnonzero(scores >= own[:, None]), size)
    never = _LONGEST_PREFIX + 1
    places = np.bincount(row, minlength=len(rows)) - 1
    places[places < 0] = never
    waits = (places >= offered) & (own < np.inf)
    typed = np.where(own < np.inf, 0, never)
    for letter in range(_LONGEST_PREFIX):
        typed += waits
        alike = waits[row] & (letters[rival, letter] == letters[targets[row], letter])
        row, rival = row[alike], rival[alike]
        waits = np.bincount(row, minlength=len(rows)) > _OFFERED
        if not waits.any():
            break
    return places, typed + waits
