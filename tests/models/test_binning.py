import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.models.binning import bin_edges


def sizes(values, edges):
    return np.bincount(np.searchsorted(edges, values[~np.isnan(values)]), minlength=len(edges) + 1)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    cells=st.lists(st.floats(-1e100, 1e100) | st.sampled_from([0.0, 1.0, np.nan]), max_size=80),
    bins=st.integers(2, 12),
    least=st.integers(1, 6),
)
def test_no_bin_is_small_and_there_are_never_too_many(cells, bins, least):
    values = np.array(cells, float)
    edges = bin_edges(values, bins, least)
    assert len(edges) < bins
    assert not len(edges) or sizes(values, edges).min() >= least


def test_distinct_values_get_equal_bins():
    values = np.random.default_rng(0).normal(size=1000)
    assert sizes(values, bin_edges(values, 10, 5)).tolist() == [100] * 10


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    values = np.r_[np.zeros(900), np.arange(1.0, 91)]
    assert sizes(values, bin_edges(values, 10, 5)).tolist() == [900] + [10] * 9


def test_few_values_each_keep_a_bin():
    values = np.repeat([1.0, 2, 3, 4], [6, 1000, 7, 8])
    assert bin_edges(values, 32, 5).tolist() == [1.5, 2.5, 3.5]


def test_neighbouring_floats_are_told_apart():
    values = np.repeat([1 + 2**-52, 1 + 2**-51], 5)
    assert sizes(values, bin_edges(values, 2, 5)).tolist() == [5, 5]
