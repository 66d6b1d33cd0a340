import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error
from support_ratings import split_of, taste_table

from fedguild.tasks.recommend.factors import Objective
from fedguild.tasks.recommend.fit import SharedUsers, train_shared_users
from fedguild.tasks.recommend.quality import quality


def trained(tmp_path, implicit):
    split = split_of(taste_table(), tmp_path, holdout=0.1, implicit=implicit)
    fit = SharedUsers(split, (), Objective(4, 3, implicit))
    (rows,) = train_shared_users([fit], 8)
    held = split.held_out
    pairs = [held.users[n] for n in held.user], [held.items[n] for n in held.item]
    metrics = quality([fit.marks(rows)], implicit=implicit)
    return metrics, fit.recommender(rows, split.train), *pairs, held.value


def test_rmse_is_that_of_the_held_out_predictions(tmp_path):
    metrics, model, users, items, values = trained(tmp_path, implicit=False)
    predictions = model.predict(model.users.rows_of(users), model.items.rows_of(items))
    assert metrics["rmse"] == pytest.approx(root_mean_squared_error(values, predictions))
    assert metrics["rmse"] < 0.5 * metrics["mean_rating_rmse"]


def test_recall_is_the_mean_over_users_of_their_hits(tmp_path):
    metrics, model, users, items, _ = trained(tmp_path, implicit=True)
    best, _ = model.best(users, model.users.rows_of(users), 10)
    hits = np.array([model.items.names.index(i) in top for i, top in zip(items, best, strict=True)])
    by_user = [hits[np.array(users) == user].mean() for user in set(users)]
    assert metrics["recall_at_10"] == pytest.approx(np.mean(by_user))
