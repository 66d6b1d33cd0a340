"""A member's side of a run on devices. It holds one share of every report, and signs the rounds.

It learns which devices were in each sum, and how much privacy each has spent. It sees no vector,
masked or not, and its own data takes no part.
"""

from datetime import date

import numpy as np

from fedguild.clients.node import Node, Steps
from fedguild.clients.settlement import SETTLEMENT_STEPS, sign
from fedguild.crypto.sums.committee import committee_share
from fedguild.errors import RefusalError
from fedguild.ledger import entries
from fedguild.ledger.device_tallies import DEVICES, check_round
from fedguild.messages.devices import CommitteeShare, DeviceEvidence, DeviceList, Revocations
from fedguild.messages.session import Hello
from fedguild.messages.settlement import Settle, Signature
from fedguild.privacy.mechanism import EXTRA_VALUES
from fedguild.privacy.noise import discrete_gaussian
from fedguild.runtime.device_lists import check_list, check_not_revoked, check_plan, tally_of, today
from fedguild.runtime.revocations import Revoked, held_lists, is_genuine, keep_list, revoked_by
from fedguild.wire import Array, tagged


@tagged("OpenedList")
class _OpenedList:
    """This session's keys have been used. Each sum has a session of its own."""


def _open_sum(node: Node, survivors: DeviceList) -> CommitteeShare:
    from fedguild.ledger.accounts import load_account

    session, home, plan = node.session, node.at_home, survivors.plan
    # A second list would give away its difference from the first, or average the noise out.
    if _OpenedList in node.state:
        raise RefusalError("opens one list of devices for each sum")
    node.state.put(_OpenedList())
    own = node.policy.name, session.identity.public
    if own not in [(card.name, card.keys) for card in plan.committee]:
        raise RefusalError("refuses a committee that lacks it")
    if (plan.run, plan.budget) != (session.run, session.budget):
        raise RefusalError("refuses a sum of another run, or under another budget")
    check_plan(plan, survivors.spec, node.policy, home.roster)
    check_list(survivors, home.roster, today())
    revoked = _revoked(node)
    for statement in survivors.statements:
        check_not_revoked(statement, revoked)
    terms = survivors.terms
    senders = ((each.mask_key, each.label(terms)) for each in survivors.statements)
    share = committee_share(session.identity, senders, survivors.sent.layout, _noise(survivors))
    tally = tally_of(survivors, home.roster)
    return CommitteeShare(share, entries.sign(load_account(home.path).key, tally.digest))


def _show_revocations(node: Node, _hello: Hello) -> Revocations | None:
    """So that the server leaves those devices out, and passes the lists on to the other members."""
    lists = held_lists(node.home) if node.home else ()
    return Revocations(lists) if lists else None


def _revoked(node: Node) -> Revoked:
    """It keeps the lists that it is passed, for rounds in which their members are away."""
    home, passed = node.at_home, node.received.find(Revocations)
    lists = [each for each in (passed.lists if passed else ()) if is_genuine(each, home.roster)]
    for listed in lists:
        keep_list(home, listed)
    return revoked_by([*lists, *held_lists(home)])


def _noise(survivors: DeviceList) -> Array:
    """Enough even if one member of the committee adds none, whichever devices are on the list."""
    size, mechanism = survivors.sent.layout.size, survivors.spec.mechanism
    if mechanism is None:
        return np.zeros(size, np.int64)
    stddev = mechanism.share_stddev(size - EXTRA_VALUES, len(survivors.plan.committee))
    return discrete_gaussian(stddev, size)


def _sign_round(node: Node, settle: Settle) -> object:
    if settle.terms.task != DEVICES:
        return SETTLEMENT_STEPS[Settle](node, settle)
    return _sign_device_round(node, settle, node.received.find(DeviceEvidence))


def _sign_device_round(node: Node, settle: Settle, evidence: DeviceEvidence | None) -> Signature:
    session, roster, proposal = node.session, node.at_home.roster, settle.proposal
    signed, epsilon = evidence.signed if evidence else None, proposal.outcome.epsilon
    check_round(settle.terms, session.run, proposal.index, proposal.outcome, signed)
    if evidence:
        survivors, tally = evidence.survivors, evidence.signed.tally
        if tally != tally_of(survivors, roster) or survivors.plan.budget != session.budget:
            raise RefusalError("refuses to sign: the tally is not that of the devices' statements")
        # On the committee, it has checked them before it signed the tally.
        if node.policy.name not in tally.committee:
            check_plan(survivors.plan, survivors.spec, node.policy, roster)
            check_list(survivors, roster, date.min)
    before = (proposal.parent.outcome.epsilon if proposal.parent else None) or 0.0
    if (epsilon is None) != (session.budget is None) or (
        session.budget and not before <= (epsilon or 0.0) <= session.budget.epsilon
    ):
        raise RefusalError(f"refuses to sign: the run cannot have spent epsilon {epsilon}")
    return sign(node, settle, on_devices=True)


COMMITTEE_STEPS: Steps = {Hello: _show_revocations, Settle: _sign_round, DeviceList: _open_sum}
