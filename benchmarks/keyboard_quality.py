"""Keyboard recall on the #ubuntu chat logs, measured on the last fifth of each user's lines.

    python benchmarks/keyboard_quality.py DATA OUT full      # 1.4M weights, pooled and int8 too
    python benchmarks/keyboard_quality.py DATA OUT privacy   # a small model at three epsilons

DATA holds ubuntu_irc/messages.tsv. Runs are kept in OUT, and an interrupted one resumes.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from fedguild.data.output import write_csv
from fedguild.data.text import read_user_lines
from fedguild.jobs.runner import run_job
from fedguild.jobs.tasks.keyboard import load_keyboard
from fedguild.messages.keyboard import KeyboardOptions
from fedguild.models.keyboard import Keyboard, Recall
from fedguild.models.keyboard_baselines import trained_alone
from fedguild.models.keyboard_export import exported_files
from fedguild.models.keyboard_network import Network
from fedguild.models.keyboard_rows import Line
from fedguild.models.keyboard_text import SplitLines, pooled, split_user
from fedguild.strategies.keyboard import prepare

MEMBERS = ("north", "south", "west")
FULL_SIZE = {"words": 10_000, "embedding": 96, "units": 670}
FULL_ROUNDS, FULL_BATCH_WORDS = 1000, 4096
SMALL_SIZE = "[model]\nwords = 2000\nembedding = 24\nunits = 64\n"

Users = list[list[str]]


def federated(folder: Path, users: Users, public: list[str], settings: str) -> Keyboard:
    write_csv(folder / "public.csv", {"text": public})
    job = f'task = "keyboard"\npublic = "public.csv"\n{settings}'
    for first, name in enumerate(MEMBERS):
        own = range(first, len(users), len(MEMBERS))
        names = [user for user in own for _ in users[user]]
        lines = [line for user in own for line in users[user]]
        write_csv(folder / f"{name}.csv", {"user": names, "text": lines})
        job += f'[[members]]\nname = "{name}"\ndata = "{name}.csv"\n'
    (folder / "job.toml").write_text(job)
    run_job(folder / "job.toml", folder / "run", resume=True)
    return load_keyboard(folder / "run")


def show(name: str, outcomes: np.ndarray) -> None:
    recall = Recall.of(outcomes)
    print(
        f"{name:22} top-1 {recall.top1:.2%}  top-3 {recall.top3:.2%}  "
        f"unknown {recall.unknown:.2%} of {outcomes.sum():,.0f} words  "
        f"({time.process_time():.0f} CPU s so far)",
        flush=True,
    )


def measure(name: str, keyboard: Keyboard, users: Users) -> SplitLines:
    lines = pooled(split_user(own, keyboard.vocabulary) for own in users)
    show(name, Network(keyboard.weights).outcomes(lines.held_out))
    return lines


def litert_outcomes(content: bytes, keyboard: Keyboard, lines: list[Line]) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    step = Interpreter(model_content=content).get_signature_runner()
    outcomes, vocabulary = np.zeros(4), keyboard.vocabulary
    for line in lines:
        cell, output = (np.zeros((1, n), np.float32) for n in keyboard.weights["projection"].shape)
        for word, target in zip([vocabulary.start, *line], line, strict=False):
            result = step(word=np.array([word], np.int32), output=output, cell=cell)
            logits, output, cell = result["logits"][0], result["next_output"], result["next_cell"]
            if target == vocabulary.unknown:
                outcomes[3] += 1
            else:
                better = np.count_nonzero(logits >= logits[target]) - 1
                outcomes[0 if better == 0 else 1 if better < 3 else 2] += 1
    return outcomes


def full(users: Users, out: Path) -> None:
    # These logs are public, so their training lines may give the vocabulary, as in the trigram
    # model that this is compared with. Nothing is pre-trained on them.
    public = [line for own in users for line in own[: len(own) - len(own) // 5]]
    sizes = "".join(f"{name} = {value}\n" for name, value in FULL_SIZE.items())
    settings = f"rounds = {FULL_ROUNDS}\n[model]\npretrain = false\n{sizes}"
    keyboard = federated(out, users, public, f"{settings}batch_words = {FULL_BATCH_WORDS}\n")
    lines = measure("federated", keyboard, users)

    files = exported_files(keyboard)
    print({name: len(content) for name, content in files.items()})
    show("federated, int8", litert_outcomes(files["keyboard.tflite"], keyboard, lines.held_out))

    options = KeyboardOptions(**FULL_SIZE, pretrain=False)
    start = prepare(out / "public.csv", options, private=False).keyboard
    measure("pooled", trained_alone(start, lines.training, FULL_ROUNDS, FULL_BATCH_WORDS), users)


def privacy(users: Users, out: Path) -> None:
    public = [line for own in users[::20] for line in own]
    users = [own for number, own in enumerate(users) if number % 20]
    none = federated(out / "none", users, public, f"rounds = 1000\n{SMALL_SIZE}")
    start = prepare(out / "none" / "public.csv", KeyboardOptions(2000, 24, 64), private=False)
    measure("public text only", start.keyboard, users)
    measure("no privacy", none, users)
    for epsilon in (8, 2):
        settings = f"rounds = 120\n{SMALL_SIZE}[privacy]\nepsilon = {epsilon}\nsample_rate = 0.2\n"
        measure(f"epsilon {epsilon}", federated(out / str(epsilon), users, public, settings), users)


def main() -> None:
    parts = {"full": full, "privacy": privacy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    users = read_user_lines(arguments.data / "ubuntu_irc" / "messages.tsv")
    parts[arguments.part](list(users.values()), arguments.out / arguments.part)


if __name__ == "__main__":
    main()
