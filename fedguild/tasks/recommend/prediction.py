"""Using a trained recommender: scores for pairs, and each user's best items."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedguild import files
from fedguild.data.id_rules import normalise_id
from fedguild.data.new_rows import MANY_ROWS, Finding, logger, report_findings
from fedguild.data.tables import Table, positions
from fedguild.errors import InputError
from fedguild.jobs.own_folder import own_folder
from fedguild.tasks.recommend.model import RECOMMENDER_FILE, Recommender
from fedguild.tasks.recommend.ratings import read_pairs, users_in
from fedguild.wire import Array


def predict(run: Path, data: Mapping[str, Path], insist: bool = False) -> dict[str, Array]:
    """Each file's pairs, in order. Of members given the same file, the best informed answers."""
    members_by_file: dict[Path, list[str]] = {}
    for name, path in data.items():
        members_by_file.setdefault(path.resolve(), []).append(name)
    blocks = [
        _score(run, sorted(names), data[names[0]], insist) for names in members_by_file.values()
    ]
    columns = map(np.concatenate, zip(*blocks, strict=True))
    return dict(zip(("user", "item", "prediction"), columns, strict=True))


def top_items(
    run: Path, member: str | None, users: Sequence[str] | None, count: int
) -> dict[str, Array]:
    folder = own_folder(run, member, RECOMMENDER_FILE)
    model = files.load(folder / RECOMMENDER_FILE, Recommender)
    names = [_as_stored(user, model) for user in users] if users else sorted(model.users.names)
    rows = _user_rows(run, model, names)
    if (is_new := ~_is_known(model, names, rows)).any():
        new = names[is_new.argmax()][:60]
        logger.warning("%r is no user of this model, and gets the items that suit anyone", new)
    places, scores = model.best(names, rows, count)
    user, rank = np.isfinite(scores).nonzero()
    return {
        "user": np.array(names, object)[user],
        "rank": rank + 1,
        "item": np.array(model.items.names, object)[places[user, rank]],
        "prediction": scores[user, rank],
    }


def _as_stored(user: str, model: Recommender) -> str:
    keys = model.columns.data_set
    try:
        return normalise_id(user, keys) if keys.normalise_ids else user
    except ValueError as problem:
        raise InputError(f"the user {user[:60]!r} {problem}") from None


def _score(run: Path, members: list[str], path: Path, insist: bool) -> tuple[Array, Array, Array]:
    folders = [own_folder(run, name, RECOMMENDER_FILE) for name in members]
    models = [files.load(folder / RECOMMENDER_FILE, Recommender) for folder in folders]
    columns = models[0].columns
    table = read_pairs(path, columns)
    # Names repeat many times in a large file, so each is looked up once.
    (user_of, users), (item_of, items) = map(
        _distinct, (users_in(table, columns), table.keys(columns.item))
    )
    user_rows = [_user_rows(run, model, users) for model in models]
    known_users = [_is_known(m, users, rows) for m, rows in zip(models, user_rows, strict=True)]
    known = {columns.user: known_users, columns.item: [m.items.knows(items) for m in models]}
    unseen = [name for name, by_model in known.items() if not np.any(by_model)]
    report_findings([_all_unseen(table, name) for name in unseen], table, insist=insist)
    scores = np.array(
        [
            m.predict(rows[user_of], m.items.rows_of(items)[item_of])
            for m, rows in zip(models, user_rows, strict=True)
        ]
    )
    informed = [2 * m.items.knows(items)[item_of] + m.users.knows(users)[user_of] for m in models]
    best = scores[np.argmax(informed, axis=0), np.arange(len(table))]
    return np.array(table.keys(columns.user), object), np.array(items, object)[item_of], best


def _is_known(model: Recommender, users: list[str], rows: Array) -> Array:
    """To the member, or to a partner that gave the user's row."""
    return np.asarray(model.users.knows(users) | rows.any(axis=1))


def _distinct(names: list[str]) -> tuple[Array, list[str]]:
    """Each name's place among the different ones, and those."""
    different = list(dict.fromkeys(names))
    return positions(names, different), different


def _all_unseen(table: Table, name: str) -> Finding:
    """A few rows may well all be newcomers. Many are likelier to be written another way."""
    text = f"no value of {name!r}, such as {table.written(name)[0][:40]!r}, was seen in training"
    return Finding(text, stops=len(table) >= MANY_ROWS)


def _user_rows(run: Path, model: Recommender, users: list[str]) -> Array:
    """A user who is new to the member gets the mean of the partners' rows on this machine."""
    rows, new = model.users.rows_of(users), ~model.users.knows(users)
    if model.shares_users and new.any():
        sides = [
            files.load(path, Recommender).users
            for path in sorted(run.glob(f"members/*/{RECOMMENDER_FILE}"))
        ]
        holders = sum((side.knows(users) for side in sides), np.zeros(len(users)))
        total = sum((side.rows_of(users) for side in sides), np.zeros_like(rows))
        rows[new] = (total / np.maximum(holders, 1)[:, None])[new]
    return rows
