import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.ledger.shapley import shapley_scores, shapley_values


def linear_game(effects, labels):
    return lambda known: (labels - sum(effects[name] for name in sorted(known))) ** 2


@settings(max_examples=20, derandomize=True, deadline=None)
@given(members=st.integers(1, 5), seed=st.integers(0, 1000))
def test_values_equal_the_mean_over_all_orders_of_joining(members, seed):
    generator = np.random.default_rng(seed)
    effects = {f"m{i}": generator.normal(size=7) for i in range(members)}
    losses = linear_game(effects, generator.normal(size=7))
    values = shapley_values(reversed(effects), losses)
    for name in effects:
        arrivals = [order[: order.index(name)] for order in itertools.permutations(effects)]
        gains = [losses(before) - losses((*before, name)) for before in arrivals]
        assert values[name] == pytest.approx(np.mean(gains, axis=0))


def test_many_members_are_sampled_and_share_the_whole_gain():
    generator = np.random.default_rng(0)
    effects = {f"m{i:02}": (i + 1) * generator.normal(size=20_000) for i in range(12)}
    losses = linear_game(effects, sum(effects.values()))
    scores = shapley_scores(effects, losses)
    assert sum(v.mean() for v in shapley_values(effects, losses).values()) == pytest.approx(
        losses(()).mean()
    )
    assert scores["m11"] == pytest.approx(12**2, rel=0.1)


def test_luck_earns_nothing():
    generator = np.random.default_rng(3)
    signal, luck, error = generator.normal(size=(3, 500))
    luck *= 0.01 * np.sign(luck @ (error + signal / 2))
    losses = linear_game({"bank": signal, "noise": luck}, signal + error)
    assert shapley_values(["bank", "noise"], losses)["noise"].mean() > 0
    scores = shapley_scores(["bank", "noise"], losses)
    assert scores["noise"] == 0
    assert scores["bank"] == pytest.approx(1, rel=0.3)
