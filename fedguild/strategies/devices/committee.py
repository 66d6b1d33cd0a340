"""How the server finds the members' nodes among the devices, and keeps up with both."""

import time
from collections.abc import Iterable
from logging import INFO

from flwr.common import log

from fedguild.errors import InputError
from fedguild.messages.devices import Revocations
from fedguild.messages.session import Card
from fedguild.runtime.channel import Channel
from fedguild.runtime.local_grid import LocalGrid
from fedguild.runtime.message_parts import MessageParts
from fedguild.runtime.policy import Roster, majority_of
from fedguild.runtime.revocations import is_genuine
from fedguild.runtime.rosters import commonest_roster
from fedguild.strategies.horizontal.cohorts import TooFewMembersError


def find_members(channel: Channel) -> None:
    """Greet every node once, and those that connect later until most of the roster is in."""
    deadline = time.monotonic() + (0 if isinstance(channel.grid, LocalGrid) else channel.timeout)
    while True:
        _, failures = _greet(
            channel, set(channel.grid.get_node_ids()) - set(channel.nodes.values())
        )
        if channel.cards:
            if channel.roster is None:
                channel.roster = commonest_roster(channel)
                # From now on cards are checked against it, these too.
                channel.cards.clear()
                channel.nodes.clear()
                continue
            if len(channel.cards) >= majority_of(len(channel.roster.members)):
                return
        if time.monotonic() >= deadline:
            raise _too_few(channel, failures)
        log(INFO, "Waiting for the members' own nodes: %s are connected", len(channel.cards))
        time.sleep(1)


def check_caps(roster: Roster) -> None:
    if uncapped := [member.name for member in roster.members if member.max_weight is None]:
        raise InputError(
            f"{uncapped[0]} has no max_weight on the roster. A ledger on devices needs one for "
            "each member: the most devices that it is paid for in a round. Give it to "
            "`fedguild federation init` as --max-weight, or to simulate_homes"
        )


def convene(channel: Channel, smallest: int) -> tuple[tuple[Card, ...], Revocations]:
    """The members that answer now, each with keys that are new for one sum, and their lists."""
    assert channel.roster
    connected, seats = set(channel.grid.get_node_ids()), channel.seats or channel.roster.members
    known = {channel.nodes[m.name] for m in channel.roster.members if m.name in channel.nodes}
    channel.cards.clear()
    replies, failures = _greet(channel, known & connected)
    if len(channel.cards) < len(seats):
        # A member that comes back may have a new node id. Only new nodes are asked.
        more, refusals = _greet(channel, connected - known)
        replies, failures = replies | more, failures + refusals
    if len(channel.cards) < max(smallest, majority_of(len(channel.roster.members))):
        raise _too_few(channel, failures, smallest)
    shown, _ = channel.collect(replies, Revocations)
    lists = dict.fromkeys(listed for each in shown.values() for listed in each.lists)
    genuine = Revocations(tuple(each for each in lists if is_genuine(each, channel.roster)))
    return tuple(card for _, card in sorted(channel.cards.items())), genuine


def _greet(channel: Channel, nodes: Iterable[int]) -> tuple[dict[str, MessageParts], list[str]]:
    """Members' replies, and the reasons of those that are neither devices nor members."""
    replies, failures = channel.greet(nodes)
    homeless = [name for name, card in channel.cards.items() if not card.roster_hash]
    for name in homeless:
        del channel.cards[name], channel.nodes[name]
    reasons = (f'{name}: has no "home" in its node_config' for name in homeless)
    return replies, [*failures.values(), *reasons]


def _too_few(channel: Channel, failures: list[str], smallest: int = 0) -> TooFewMembersError:
    needed = "most"
    if channel.roster:
        needed = str(max(smallest, majority_of(len(channel.roster.members))))
    return TooFewMembersError(
        f"a sum over devices needs {needed} of the members' own nodes, and {len(channel.cards)} "
        "can take part" + "".join(f"\n  {reason}" for reason in sorted(set(failures))[:10])
    )
