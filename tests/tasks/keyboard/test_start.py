import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support_keyboard import SENTENCES, TINY, chat, random_head, random_keyboard, write_job

from fedguild.errors import InputError, ProtocolError
from fedguild.jobs.registry import read_job
from fedguild.messages.rounds import RoundInput
from fedguild.models.quiet_tensorflow import keras
from fedguild.runtime.display import Display
from fedguild.tasks.keyboard import cache, pretraining
from fedguild.tasks.keyboard.export import keras_model
from fedguild.tasks.keyboard.keyboard import load_keyboard
from fedguild.tasks.keyboard.messages import KeyboardOptions
from fedguild.tasks.keyboard.own_model import read_own_model
from fedguild.tasks.keyboard.start import prepare
from fedguild.tasks.keyboard.text import PublicText
from fedguild.tasks.keyboard.validation import scored_training
from fedguild.wire import Tagged

LEARNING = TINY | {"pretrain": True}
CHAT = ["we see London today", "the cat likes a dog"] * 60


@pytest.fixture(autouse=True)
def trainings(tmp_path, monkeypatch):
    """A tiny chat and an empty cache. The list grows whenever anything is pre-trained."""
    steps, train = [], pretraining.train
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(pretraining, "chat_lines", lambda: {"sender": CHAT})
    monkeypatch.setattr(pretraining, "_FEWEST_STEPS", 40)
    monkeypatch.setattr(pretraining, "train", lambda *a, **k: steps.append(1) or train(*a, **k))
    return steps


def started(folder, model=LEARNING, public=None):
    job = read_job(write_job(folder, model=model, public=public))
    return prepare(job, PublicText.read(job.public) if public else None, Display()).keyboard


def test_a_start_knows_the_chat_and_the_public_text_unless_it_is_told_otherwise(tmp_path):
    public = ["the cat likes milk"] * 30
    both = started(tmp_path, public=public)
    assert both.suggest("we see")[0] == "London"
    assert both.suggest("", prefix="m") == ["milk"]
    assert "london" not in started(tmp_path, LEARNING | {"chat": False}, public).vocabulary.words
    assert "london" not in started(tmp_path, public=["un deux trois"] * 9).vocabulary.words


def test_the_cache_serves_only_the_same_text_sizes_and_code(tmp_path, trainings, monkeypatch):
    public = ["the cat likes milk"] * 30
    first, again = started(tmp_path, public=public), started(tmp_path, public=public)
    assert len(trainings) == 2
    np.testing.assert_array_equal(first.weights["embedding"], again.weights["embedding"])
    started(tmp_path, public=public * 2)
    assert len(trainings) == 3
    started(tmp_path, LEARNING | {"words": 5})
    assert len(trainings) == 4
    for path in tmp_path.glob("cache/fedguild/keyboard/*"):
        path.write_bytes(path.read_bytes()[:-9])
    started(tmp_path)
    assert len(trainings) == 5
    monkeypatch.setattr(cache, "_recipe", lambda: b"other code")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "job.toml"))  # no folder can be made there
    assert started(tmp_path).suggest("we see")[0] == "London"
    assert len(trainings) == 6


def test_a_model_laid_out_like_an_export_is_taken_over_exactly(tmp_path):
    own = random_keyboard()
    keras_model(own.weights, random_head()).save(tmp_path / "own.keras")
    words = [*own.vocabulary.words, "<unknown>", "<start>"]
    (tmp_path / "vocabulary.txt").write_text("\n".join(words))
    start = started(tmp_path, {"start": "own.keras"})
    assert start.vocabulary == own.vocabulary
    taken_over = read_own_model(tmp_path / "own.keras", tmp_path / "vocabulary.txt")
    np.testing.assert_array_equal(taken_over.language.head.kernel, random_head().kernel)
    for name, array in own.weights.items():
        np.testing.assert_array_equal(start.weights[name], array)
    for lines, problem in [
        (words[1:], "has 41 lines, where the model has 42 ids"),
        (words[:-2], "must end with the lines <unknown> and <start>"),
        (["W1", *words[1:]], "line 2: 'w1' is repeated"),
    ]:
        (tmp_path / "vocabulary.txt").write_text("\n".join(lines))
        with pytest.raises(InputError, match=problem):
            started(tmp_path, {"start": "own.keras"})


@pytest.mark.parametrize("steps", [None, 3])
def test_any_other_next_word_model_teaches_the_start(tmp_path, steps):
    words = ["", "[UNK]", "red", "green", "blue"]
    follower = keras.layers.Embedding(5, 5, weights=[20 * np.eye(5)[[2, 2, 3, 4, 2]]])
    model = keras.Sequential([keras.Input((steps,), dtype="int32"), follower])
    model.save(tmp_path / "own.keras")
    options = TINY | {"start": "own.keras", "start_vocabulary": "words.txt"}
    (tmp_path / "words.txt").write_text("\n".join(words))
    start = started(tmp_path, options)
    assert [start.suggest(text)[0] for text in ("", "red", "red green")] == words[2:]
    (tmp_path / "words.txt").write_text("\n".join([*words, "pink"]))
    with pytest.raises(InputError, match="each of the vocabulary's 6 lines"):
        started(tmp_path, options)


@pytest.mark.parametrize(("logit", "problem"), [(np.nan, "NaN"), (1e3, "no word after ''")])
def test_a_model_that_can_write_nothing_is_refused(tmp_path, logit, problem):
    padder = keras.layers.Embedding(4, 4, weights=[logit * np.eye(4)[[0] * 4]])
    keras.Sequential([keras.Input((None,), dtype="int32"), padder]).save(tmp_path / "own.keras")
    (tmp_path / "vocabulary.txt").write_text("\nred\ngreen\nblue")
    with pytest.raises(InputError, match=problem):
        started(tmp_path, TINY | {"start": "own.keras"})


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        ({"start": "own.keras"}, "not a usable .keras model"),
        ({"never_suggest": "vocabulary.txt"}, "line 2: a keyboard reads 'oh dear'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, model, problem):
    (tmp_path / "own.keras").write_text("no archive")
    (tmp_path / "vocabulary.txt").write_text("oh\noh dear\n")
    with pytest.raises(InputError, match=problem):
        started(tmp_path, model)


def test_a_member_objects_to_a_vocabulary_without_the_public_texts_words(tmp_path, trainings):
    other = random_keyboard()
    (tmp_path / "public.txt").write_text("\n".join(SENTENCES))
    given = RoundInput(1, other.weights, Tagged.of(other.language))
    with pytest.raises(ProtocolError, match="lacks some of the public text's commonest words"):
        scored_training(given, tmp_path / "public.txt", KeyboardOptions(), private=True)
    assert not trainings


def test_the_example_trains_on_devices(tmp_path, monkeypatch, capsys):
    tables = {name: chat(name, users=56, lines=5) for name in ("north", "south", "west")}
    job = write_job(tmp_path, tables, privacy={"epsilon": 12})
    monkeypatch.setattr(sys, "argv", ["devices.py", str(job), str(tmp_path / "run")])
    names = runpy.run_path(str(Path(__file__).parents[3] / "examples/keyboard/devices.py"))
    assert "168 devices, epsilon 12.0" in capsys.readouterr().out
    assert names["after"] > names["before"] + 0.1
    assert len(load_keyboard(tmp_path / "run").suggest("the cat")) == 3
