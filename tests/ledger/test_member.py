"""What a member refuses to sign, whatever the coordinator asks."""

from dataclasses import replace

import pytest

from fedguild import wire
from fedguild.errors import ProtocolError, RefusalError
from fedguild.ledger.records import Pin, Proposal, Totals


def test_a_member_may_miss_rounds_and_sign_again_after_a_crash(local):
    local.play(present=["ant", "bee"])
    local.seal({"ant": 5.0})  # signed, then lost in a crash
    local.play({"bee": 1.0}, present=["ant", "bee"])
    local.play()
    assert set(local.latest.signatures) == {"ant", "bee", "cat"}
    assert local.recorded() == 3


def test_a_proposal_survives_the_wire(local):
    local.play({"ant": 1}, epsilon=2)
    proposal = local.propose({"bee": 2}, quality=float("nan"))
    received = wire.decode(wire.encode(proposal), Proposal)
    assert local.sign("ant", received) == local.sign("ant", proposal)


def test_forged_totals_are_refused_by_those_present_and_absent(local):
    first = local.play({"ant": 1.0}, present=["ant", "bee"])
    forged = replace(first.round, totals=Totals((1, 1, 0), (1.0, 99.0, 0.0)))
    proposal = replace(local.propose(), parent=replace(first, round=forged))
    for name in ("ant", "cat"):
        with pytest.raises(RefusalError, match="neither this member nor a quorum signed round 1"):
            local.sign(name, proposal)


def test_settled_rounds_are_not_signed_again(local):
    rival = local.seal({"cat": 9.0})
    local.play()
    local.play()
    with pytest.raises(RefusalError, match="round 1 after round 2"):
        local.sign("ant", replace(local.propose(), parent=None))
    with pytest.raises(RefusalError, match="round 1 has changed"):
        local.sign("ant", replace(local.propose(), parent=rival))


def test_bad_outcomes_and_terms_are_refused(local):
    for scores in ({"dog": 1.0}, {"ant": float("nan")}, {"ant": float("inf")}):
        with pytest.raises(ProtocolError):
            local.sign("ant", local.propose(scores))
    ant, bee, cat = local.terms.seats
    for change in ({"quorum": 1}, {"seats": (bee, ant, cat)}, {"seats": ()}, {"run_id": b""}):
        with pytest.raises(ProtocolError, match="malformed"):
            local.sign("ant", local.propose(), replace(local.terms, **change))
    stolen = replace(local.terms, seats=(replace(ant, account=local.payer.address), bee, cat))
    with pytest.raises(RefusalError, match="its own account"):
        local.sign("ant", local.propose(), stolen)


def test_a_pin_fixes_the_contract_the_roster_and_the_base_share(local):
    pin, proposal = Pin(local.terms.domain, local.addresses), local.propose()
    assert local.sign("ant", proposal, pin=pin) == local.sign("ant", proposal)
    for change, reason in [
        ({"domain": replace(pin.domain, chain_id=1)}, "another contract or chain"),
        ({"accounts": local.addresses | {"cat": local.payer.address}}, "roster"),
        ({"base_share": 0.5}, "base share"),
    ]:
        with pytest.raises(RefusalError, match=reason):
            local.sign("ant", proposal, pin=replace(pin, **change))
