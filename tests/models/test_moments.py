import numpy as np
import pytest
from scipy import sparse

from fedguild.models.moments import Scale, exact_scale, exact_sums, magnitude_votes, voted_scale


@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (-3e-9, 1e-12), (1.7e12, 40), (0, 1e99)])
def test_summed_parts_give_the_pooled_scale(mean, spread):
    values = np.sort(np.random.default_rng(0).normal(mean, spread, 300))
    total = sum(exact_sums(part) for part in np.split(values, [0, 10, 200]))
    scale = exact_scale(total)
    assert scale.mean == pytest.approx(values.mean(), rel=1e-12, abs=spread * 1e-12)
    assert scale.spread == pytest.approx(values.std(), rel=1e-6)


def test_constant_and_empty_columns_have_no_spread():
    assert exact_scale(exact_sums(np.full(7, 0.1)) + exact_sums(np.full(3, 0.1))) == Scale(0.1, 0)
    assert exact_scale(exact_sums(np.empty(0))) == Scale()


@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (7.3, 1.9), (-5e6, 3e6), (0, 1e-4)])
def test_noisy_votes_give_a_rough_scale(mean, spread):
    generator = np.random.default_rng(0)
    values = generator.normal(mean, spread, 1000)
    total = magnitude_votes([(np.arange(1000), values)], 1000).sum(axis=0)
    scale = voted_scale(total + generator.normal(0, 3, len(total)), 3)
    assert abs(scale.mean - mean) < 0.2 * spread
    assert 0.7 < scale.spread / spread < 1.4


def test_one_user_is_bounded_and_alone_says_nothing():
    values = np.concatenate([np.full(1000, 1e100), [0, -1e-300, 3]])
    votes = magnitude_votes([(np.zeros(len(values), int), values)] * 2, 1)
    assert sparse.linalg.norm(votes) <= 1
    total = votes.sum(axis=0)[: votes.shape[1] // 2]
    assert voted_scale(total + np.random.default_rng(0).normal(0, 1, len(total)), 1) == Scale()
