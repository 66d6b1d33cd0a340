"""A user's own Keras model and vocabulary, as the start of a job.

A model laid out like an export is taken over as it is. Any other next-word model writes text, from
which a keyboard model learns, so that members run no code but fedguild's.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedguild import files
from fedguild.data.text_files import read_text
from fedguild.errors import InputError, ProtocolError
from fedguild.models.numpy_layers import softmax
from fedguild.models.quiet_tensorflow import keras
from fedguild.tasks.keyboard.export import HEAD_LAYER, LAST_WORDS, LAYERS
from fedguild.tasks.keyboard.head import Head
from fedguild.tasks.keyboard.keyboard import Keyboard, plain_language
from fedguild.tasks.keyboard.model import checked
from fedguild.tasks.keyboard.pretraining import GeneralText
from fedguild.tasks.keyboard.tokens import is_token
from fedguild.tasks.keyboard.vocabulary import Vocabulary
from fedguild.wire import Array

_LINES_AT_ONCE, _LINE_LENGTH = 256, 16
_LINES_A_WORD, _MOST_LINES = 16, 32_768


def read_own_model(path: Path, vocabulary_path: Path) -> Keyboard | GeneralText:
    words = [line.strip() for line in read_text(vocabulary_path).rstrip().splitlines()]
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras, h5py and zipfile raise many kinds at a damaged file
        raise InputError(f"{path} is not a usable .keras model: {error}") from error
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in model.get_weights()):
        raise InputError(f"{path} has weights that are NaN, as after training that diverged.")
    if {layer.name for layer in model.layers} >= LAYERS.keys() and len(model.inputs) == 3:
        return _taken_over(model, words, vocabulary_path)
    key = files.file_hash(path), words
    return GeneralText(path.name, key, lambda: _written_lines(model, words, path))


def _taken_over(model: Any, words: list[str], path: Path) -> Keyboard:
    tokens = [word.lower() for word in words[:-2]]
    if tuple(words[-2:]) != LAST_WORDS:
        raise InputError(f"{path} must end with the lines {' and '.join(LAST_WORDS)}.")
    seen = set()
    for number, token in enumerate(tokens, 1):
        if token in seen or not is_token(token):
            raise InputError(f"{path}, line {number}: {token!r} is repeated, or is not one word.")
        seen.add(token)
    weights = {
        name: array
        for layer, names in LAYERS.items()
        for name, array in zip(names, model.get_layer(layer).get_weights(), strict=False)
    }
    weights["word_bias"] = weights["word_bias"].ravel()
    vocabulary = Vocabulary(tuple(tokens))
    try:
        language = plain_language(vocabulary, checked(weights, vocabulary))
        heads = (Head(*layer.get_weights()) for layer in model.layers if layer.name == HEAD_LAYER)
        return Keyboard(replace(language, head=next(heads, None)), weights)
    except (ProtocolError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} has {len(words):,} lines, where the model has "
            f"{len(weights['embedding']):,} ids, or the model's layers have other shapes than an "
            "export's."
        ) from error


def _written_lines(model: Any, words: list[str], path: Path) -> Iterator[str]:
    """Lines drawn from the model. Each begins after `<start>`, or else after id 0, for padding."""
    generator = np.random.default_rng(0)
    start = words.index(LAST_WORDS[1]) if LAST_WORDS[1] in words else 0
    is_writable = np.array([is_token(word.lower()) for word in words])
    if is_writable.sum() < 3:
        raise InputError(f"the vocabulary of {path} needs a word on each line, and three at least.")
    for _ in range(0, min(_LINES_A_WORD * len(words), _MOST_LINES), _LINES_AT_ONCE):
        ids = np.full((_LINES_AT_ONCE, 1), start, np.int32)
        for _ in range(_LINE_LENGTH):
            totals = (_next_chances(model, ids, len(words), path) * is_writable).cumsum(axis=1)
            if ids.shape[1] == 1 and not totals.any():
                raise InputError(
                    f"{path} predicts no word after {words[start]!r}, with which a line begins. "
                    f"Name the id that begins a line {LAST_WORDS[1]} in its vocabulary."
                )
            drawn = np.sum(totals < generator.random((len(ids), 1)) * totals[:, -1:], axis=1)
            ids = np.column_stack([ids, drawn.astype(np.int32)])
        yield from (" ".join(words[number] for number in line[1:]) for line in ids)


def _next_chances(model: Any, ids: Array, size: int, path: Path) -> Array:
    """A model of a fixed length gets its last ids, and as many more first ones as it lacks."""
    try:
        if window := model.inputs[0].shape[1]:
            ids = np.pad(ids, [(0, 0), (window, 0)], mode="edge")[:, -window:]
        output = np.array(model(ids, training=False), np.float32)
    except Exception as error:  # a layer may raise any
        raise InputError(f"{path} does not take ids of shape (lines, steps): {error}") from error
    last: Array = output[:, -1] if output.ndim == 3 else output
    if last.shape != (len(ids), size) or not np.isfinite(last).all():
        raise InputError(
            f"{path} must give a finite score for each of the vocabulary's {size:,} lines, "
            f"but gives an array of shape {output.shape[1:]}."
        )
    are_chances = last.min() >= 0 and np.allclose(last.sum(axis=1), 1, atol=1e-3)
    return last if are_chances else softmax(last)
