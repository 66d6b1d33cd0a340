import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

from fedguild.jobs.compare import column_baselines

COLUMNS = dict(zip(["bank", "shop"], np.random.default_rng(0).normal(size=(2, 1000)), strict=True))
VALIDATION = np.arange(1000) % 5 == 4


def baselines(model, method, labels):
    def fit(names):
        table = np.column_stack([COLUMNS[name] for name in names])
        return getattr(model.fit(table[~VALIDATION], labels[~VALIDATION]), method)(table)

    return column_baselines(fit, ["shop", "bank"], "bank", labels, VALIDATION)


def test_a_blend_recovers_a_sum():
    found = baselines(LinearRegression(), "predict", COLUMNS["bank"] + 2 * COLUMNS["shop"])
    assert found["alone"]["rmse"] > 1.5
    assert found["blended"]["rmse"] < 0.01
    assert found["pooled"]["rmse"] < 0.01


def test_only_pooling_recovers_an_interaction():
    labels = (COLUMNS["bank"] * COLUMNS["shop"] > 0).astype(int)
    tree = DecisionTreeClassifier(min_samples_leaf=10, random_state=0)
    found = baselines(tree, "predict_proba", labels)
    assert max(found["alone"]["auc"], found["blended"]["auc"]) < 0.6
    assert found["pooled"]["auc"] > 0.95
