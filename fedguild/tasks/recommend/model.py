"""A member's finished recommender: scores for pairs, and the best items for a user."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedguild.data.tables import positions
from fedguild.models.moments import Scale
from fedguild.tasks.recommend.factors import observe, pair_scores, with_blank
from fedguild.tasks.recommend.ratings import RatingColumns
from fedguild.wire import Array, tagged

RECOMMENDER_FILE = "recommender.bin"
_FIRST_LOOK = 256
_BATCH_USERS = 128


@dataclass(frozen=True)
class Embeddings:
    """Users or items. An unknown name has no bias and no factors."""

    names: tuple[str, ...]
    rows: Array

    def knows(self, names: list[str]) -> Array:
        return positions(names, self.names) < len(self.names)

    def rows_of(self, names: list[str]) -> Array:
        return with_blank(self.rows)[positions(names, self.names)]


@tagged("Recommender")
class Recommender:
    """Ratings are fitted in units of `scale`, so one penalty suits five stars and ten alike.

    `seen` lists the (user, item) places that were rated, which are not recommended again.
    `salt` keeps the file's hash on the ledger from confirming a guess at someone's ratings.
    """

    users: Embeddings
    items: Embeddings
    scale: Scale
    seen: Array
    columns: RatingColumns
    shares_users: bool
    salt: bytes = b""

    def predict(self, user_rows: Array, item_rows: Array) -> Array:
        return self.scale.restore(pair_scores(user_rows, item_rows))

    def best(self, users: list[str], user_rows: Array, count: int) -> tuple[Array, Array]:
        """For each user, the places of the best items not rated yet and their predictions."""
        places, scores = best_items(user_rows, self.items.rows, self.seen_by(users), count)
        return places, self.scale.restore(scores)

    def seen_by(self, users: list[str]) -> sparse.csr_array:
        shape = (len(self.users.names) + 1, len(self.items.names))
        seen = observe(self.seen[:, 0], self.seen[:, 1], np.ones(len(self.seen)), shape)
        return seen[positions(users, self.users.names)]


def best_items(
    users: Array, items: Array, seen: sparse.csr_array, count: int
) -> tuple[Array, Array]:
    """Exact top items and scores, best first; the score is -inf where too few are unseen.

    A first look at the likeliest items sets a floor, and by Cauchy-Schwarz most of a long tail
    cannot reach it.
    """
    count = min(count, len(items))
    user_norms, item_norms = (np.linalg.norm(rows[:, 1:], axis=1) for rows in (users, items))
    places, scores = np.empty((len(users), count), np.intp), np.empty((len(users), count))
    by_norm = np.argsort(user_norms)
    for start in range(0, len(users) if count else 0, _BATCH_USERS):
        batch = by_norm[start : start + _BATCH_USERS]
        ceilings = items[:, 0] + user_norms[batch].max() * item_norms
        first = min(count + _FIRST_LOOK, len(items))
        likely = np.argpartition(-ceilings, first - 1)[:first]
        floor = _top(users[batch], items, seen[batch], likely, count)[1].min()
        possible = np.flatnonzero(ceilings >= floor - 1e-9)
        places[batch], scores[batch] = _top(users[batch], items, seen[batch], possible, count)
    return places, scores + users[:, :1]


def _top(
    users: Array, items: Array, seen: sparse.csr_array, among: Array, count: int
) -> tuple[Array, Array]:
    scores = users[:, 1:] @ items[among, 1:].T + items[among, 0]
    known = seen[:, among].tocoo()
    scores[known.row, known.col] = -np.inf
    best = np.sort(np.argpartition(-scores, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable")
    best = np.take_along_axis(best, order, 1)
    return among[best], np.take_along_axis(scores, best, 1)
