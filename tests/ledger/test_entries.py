import dataclasses

import eth_account
from hypothesis import given, settings
from hypothesis import strategies as st

from fedguild.ledger import entries
from fedguild.ledger.records import MAX_SEATS, Domain, Outcome, Proposal, Seat, Terms

DOMAIN = Domain(31337, "0x" + "12" * 20, b"s" * 32)
FIELDS = {
    "run": "bytes32",
    "index": "uint256",
    "previous": "bytes32",
    "model": "bytes32",
    "flagged": "bool",
    "marks": "bytes",
    "details": "bytes",
}


def first_entry(outcome, names):
    seats = tuple(Seat(number, name, hex(number)) for number, name in enumerate(names))
    terms = Terms(DOMAIN, bytes(32), "keras", seats, len(seats), 0)
    return terms, entries.entry_of(terms, entries.next_round(terms, Proposal(outcome, None)))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 2**255))
def test_signatures_are_what_an_eip_712_wallet_makes(number):
    key = number.to_bytes(32)
    _, entry = first_entry(Outcome({"m": "00"}, ("a",), {"b": 0.5}, "gradient", True), "ab")
    domain = {"name": "fedguild", "version": "1", "chainId": 31337, "salt": DOMAIN.salt}
    theirs = eth_account.Account.sign_typed_data(
        key,
        domain | {"verifyingContract": DOMAIN.contract},
        {"Round": [{"name": name, "type": kind} for name, kind in FIELDS.items()]},
        dataclasses.asdict(entry),
    )
    ours = entries.sign(key, entry.digest(DOMAIN))
    assert ours == theirs.r.to_bytes(32) + ((theirs.v - 27) << 255 | theirs.s).to_bytes(32)
    address = eth_account.Account.from_key(key).address
    assert entries.signer(entry.digest(DOMAIN), ours) == address.lower()


@given(st.lists(st.tuples(st.booleans(), st.floats(-1e9, 1e9)), min_size=1, max_size=20))
def test_an_outcome_reads_back_from_its_entry(members):
    scores = {f"m{n}": score for n, (_, score) in enumerate(members)}
    present = tuple(f"m{n}" for n, (there, _) in enumerate(members) if there)
    outcome = Outcome({}, present, scores, "shapley", False, 1.5, None)
    assert entries.outcome_of(*first_entry(outcome, scores)) == outcome


def test_the_largest_details_fit_the_contract():
    scores = {f"m{n}": 0.1 for n in range(MAX_SEATS)}
    outcome = Outcome({}, tuple(scores), scores, "x" * entries.MAX_METHOD_BYTES, True, 0.1, 0.1)
    assert len(first_entry(outcome, scores)[1].details) <= 9728
