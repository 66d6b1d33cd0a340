import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedguild.ledger import shares
from fedguild.ledger.records import WHOLE, Domain, Outcome, Seat, Terms

NAMES = ("a", "b", "c")
SEATS = tuple(Seat(number, name, "0x0") for number, name in zip((1, 7, 20), NAMES, strict=True))
TERMS = Terms(Domain(1, "0x0", bytes(32)), bytes(32), "keras", SEATS, 2, 3 * WHOLE // 10)


def outcome(*scores, present=NAMES, flagged=False):
    return Outcome({}, present, dict(zip(NAMES, scores, strict=False)), "gradient", flagged)


def marks_after(*outcomes):
    totals = None
    for each in outcomes:
        totals = shares.add_outcome(TERMS, totals, each)
    return shares.pack_marks(TERMS, totals)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        pytest.param([outcome(3, 1, 0)], [0.625, 0.275, 0.1], id="zeros earn only the base"),
        pytest.param([outcome(1, 1, 5), outcome(0, 0, -6)], [0.45, 0.45, 0.1], id="luck cancels"),
        pytest.param(
            [outcome(1, 1, 0), outcome(0, 0, 99, flagged=True)], [0.45, 0.45, 0.1], id="flagged"
        ),
        pytest.param([outcome(), outcome(present=("a",))], [0.5, 0.25, 0.25], id="no scores"),
        pytest.param([outcome(-1, -2, 0, present=("a", "b"))], [0.5, 0.5, 0], id="none positive"),
        pytest.param([outcome(), outcome(1e-300, 0, 0)], [0.8, 0.1, 0.1], id="scores at the end"),
        pytest.param([outcome(present=())], [1 / 3] * 3, id="a skipped round"),
    ],
)
def test_the_rule(outcomes, expected):
    found = shares.named_shares(TERMS, marks_after(*outcomes))
    assert list(found.values()) == pytest.approx(expected, abs=1e-9)


@given(st.lists(st.floats(-1e100, 1e100), min_size=3, max_size=3), st.integers(0, 2**224))
def test_a_split_is_exact_and_within_a_unit_of_each_share(scores, amount):
    marks = marks_after(outcome(*scores))
    parts, billionths = shares.split(amount, marks), shares.split(WHOLE, marks)
    assert sum(parts[seat.number] for seat in SEATS) == sum(parts) == amount
    assert all(abs(p * WHOLE - amount * b) < WHOLE for p, b in zip(parts, billionths, strict=True))
    assert math.fsum(shares.named_shares(TERMS, marks).values()) == pytest.approx(1, abs=1e-15)
