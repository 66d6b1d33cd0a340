from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fedguild import wire
from fedguild.crypto import union
from fedguild.errors import ProtocolError

SECRET = bytes(range(32))
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=40)


def opened_sums(members, fewest, secret=SECRET):
    parts = [(list(counts), np.array(list(counts.values()), int)) for counts in members]
    size = union.table_size(sum(map(len, members)))
    table = sum(union.fill_table(names, users, secret, size) for names, users in parts)
    listing = union.list_frequent(table, fewest)
    return table, listing, sum(union.spell(names, users, secret, listing) for names, users in parts)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.dictionaries(NAMES, st.integers(1, 4) | st.just(2**28)), min_size=1, max_size=4))
def test_exactly_the_frequent_names_come_out_with_their_counts(members):
    _, listing, spelling = opened_sums(members, 3)
    counts = sum(map(Counter, members), Counter())
    assert union.read_spelling(spelling, listing) == {k: n for k, n in counts.items() if n >= 3}
    assert spelling.max(initial=0) < 2**47


def test_a_full_table_of_distinct_names_is_listed():
    members = [{f"{member}-{n}": 1 + n % 2 for n in range(8000)} for member in range(3)]
    _, listing, spelling = opened_sums(members, 2)
    assert len(union.read_spelling(spelling, listing)) == 12_000


def test_the_sums_say_nothing_of_a_rare_name_without_the_secret():
    table, _, spelling = opened_sums([{"common": 5, "rare": 1}], 3)
    assert np.array_equal(spelling, opened_sums([{"common": 5, "other": 1}], 3)[2])
    guessed = opened_sums([{"common": 5, "rare": 1}], 3, secret=bytes(32))[0]
    assert not np.any((table != 0) & (guessed != 0))


def test_a_damaged_table_is_an_error_and_never_a_shorter_list():
    table, _, _ = opened_sums([{"a": 5, "b": 5}], 1)
    table[table.nonzero()[0][1]] += 1
    with pytest.raises(ProtocolError, match="cannot be listed"):
        union.list_frequent(table, 1)


def test_a_listing_past_the_limits_is_refused():
    fields = {"fingerprints": np.zeros(1, np.uint64), "blocks": np.array([10**12])}
    with pytest.raises(ProtocolError, match="too long"):
        wire.decode(wire.encode(fields), union.Listing)


def test_votes_spell_frequent_names_through_noise_and_bound_each_user():
    names = ["no", "sí", "rare", *(f"own-{n}" for n in range(50))]
    held = np.zeros((400, len(names)))
    held[:200, 0] = held[150:, 1] = held[0, 2] = held[1, 3:] = 1
    held, noise = sparse.csr_array(held), np.random.default_rng(0).normal

    votes = union.bucket_votes(names, held)
    buckets = np.flatnonzero(votes.sum(axis=0) + noise(0, 2, union.BUCKETS) > 8)
    letters = union.letter_votes(names, held, buckets)
    found = union.read_votes(letters.sum(axis=0) + noise(0, 2, letters.shape[1]), buckets, 2)

    assert len(buckets) > 2
    assert sorted(filter(None, found)) == ["no", "sí"]
    assert max(sparse.linalg.norm(rows, axis=1).max() for rows in (votes, letters)) < 1 + 1e-12
