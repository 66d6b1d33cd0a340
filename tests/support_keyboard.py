"""Small keyboard jobs on made-up sentences, in which each subject has its own verb and object."""

import random

import numpy as np
import pandas as pd
import tomli_w

from fedguild.models.keyboard import Keyboard, initial_weights
from fedguild.models.vocabulary import Vocabulary

SENTENCES = [
    "the cat drinks warm milk",
    "a dog chases red balls",
    "my café serves crème brûlée",
    "我 喜 欢 喝 茶",
]
TINY = {"embedding": 8, "units": 12, "pretrain": False}


def chat(member, users=12, lines=10, sentences=SENTENCES):
    generator = random.Random(member)
    rows = [
        (f"{member}-user-{user}", generator.choice(sentences))
        for user in range(users)
        for _ in range(lines)
    ]
    return pd.DataFrame(rows, columns=["user", "text"])


def write_job(folder, tables=None, model=TINY, public=SENTENCES * 15, **keys):
    """Three members by default. `public=None` leaves the key out."""
    folder.mkdir(exist_ok=True)
    tables = tables or {name: chat(name) for name in ("north", "south", "west")}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    if public is not None:
        (folder / "public.txt").write_text("\n".join(public))
        keys["public"] = "public.txt"
    members = [{"name": name, "data": f"{name}.csv"} for name in tables]
    job = {"task": "keyboard", "rounds": 4, **keys, "members": members, "model": model}
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    return folder / "job.toml"


def random_keyboard(words=40, embedding=8, units=12):
    """Every weight is random, the biases too."""
    generator = np.random.default_rng(1)
    weights = {
        name: array + generator.normal(0, 0.4, array.shape).astype(np.float32)
        for name, array in initial_weights(np.ones(words), embedding, units).items()
    }
    return Keyboard(Vocabulary(tuple(f"w{number}" for number in range(words))), weights)
