"""What members would get alone, or by pooling their text, without privacy."""

from collections.abc import Sequence

import numpy as np

from fedguild.models.keyboard import Keyboard, Recall
from fedguild.models.keyboard_network import Network
from fedguild.models.keyboard_rows import ROW_WORDS, Line, pack_shuffled
from fedguild.models.keyboard_text import SplitLines, pooled
from fedguild.models.keyboard_training import adam, train
from fedguild.wire import Array


def trained_alone(start: Keyboard, lines: list[Line], steps: int, batch_words: int) -> Keyboard:
    rows, count = pack_shuffled(lines, start.vocabulary.start), max(1, batch_words // ROW_WORDS)
    optimiser = adam(start.weights, passes=steps * count / max(1, len(rows)))
    return Keyboard(start.vocabulary, train(start.weights, rows, steps, count, optimiser))


def baselines(
    start: Keyboard, trained: Keyboard, members: Sequence[SplitLines], steps: int, batch_words: int
) -> dict[str, Recall]:
    """Recall on all members' held-out lines.

    Alone, a member serves its own users with its own model, trained on its share of the batch.
    """

    def outcomes(lines: SplitLines, words: int) -> Array:
        keyboard = trained_alone(start, lines.training, steps, words)
        return Network(keyboard.weights).outcomes(lines.held_out)

    everyone, share = pooled(members), batch_words // len(members)
    return {
        "alone": Recall.of(np.sum([outcomes(own, share) for own in members], axis=0)),
        "federated": Recall.of(Network(trained.weights).outcomes(everyone.held_out)),
        "pooled": Recall.of(outcomes(everyone, batch_words)),
    }
