import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.crypto import shamir

SECRET = bytes(range(32))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.permutations(range(9)), st.integers(2, 9))
def test_any_threshold_of_shares_recovers_the_secret_and_one_fewer_does_not(order, threshold):
    shares = shamir.split(SECRET, threshold, 9)
    assert shamir.combine({at: shares[at] for at in order[:threshold]}) == SECRET
    assert shamir.combine({at: shares[at] for at in order[1:threshold]}) != SECRET


def test_points_of_a_known_parabola_give_its_constant():
    points = {x - 1: (7 + 3 * x + 2 * x * x).to_bytes(32, "little") for x in (2, 4, 5)}
    assert shamir.combine(points) == (7).to_bytes(32, "little")


def test_a_threshold_that_could_never_be_met_is_refused():
    with pytest.raises(ValueError, match="threshold"):
        shamir.split(SECRET, 4, 3)
