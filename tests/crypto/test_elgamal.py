import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.crypto import elgamal
from fedguild.errors import ProtocolError


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(-50, 50), min_size=3, max_size=3), max_size=5))
def test_sums_of_lookups_decrypt_to_the_plain_sums(tables):
    secret, public = elgamal.new_keys()
    indices = np.random.default_rng(0).integers(0, 3, (12, len(tables)))

    sums = elgamal.sum_lookups(public, [elgamal.encrypt(public, t) for t in tables], indices)

    expected = [sum(table[i] for table, i in zip(tables, row, strict=True)) for row in indices]
    assert elgamal.decrypt(secret, sums, 250).tolist() == expected


def test_the_key_holder_cannot_recognise_the_entry_that_was_looked_up():
    _, public = elgamal.new_keys()
    table = elgamal.encrypt(public, [7])
    sums = elgamal.sum_lookups(public, [table], np.zeros((3, 1), int))
    assert len(np.unique(np.vstack([table, sums]).reshape(-1, 32), axis=0)) == 8


def test_a_foreign_or_malformed_sum_is_an_error_and_never_a_score():
    secret, public = elgamal.new_keys()
    for rows in (
        elgamal.encrypt(elgamal.new_keys()[1], [1]),
        elgamal.encrypt(public, [11]),
        np.full((1, 64), 255, np.uint8),
        np.zeros((1, 1)),
    ):
        with pytest.raises(ProtocolError):
            elgamal.decrypt(secret, rows, 10)
