"""The contract under which a run is recorded, new or named, and the run's terms there."""

from collections.abc import Mapping
from pathlib import Path

from fedguild.errors import InputError
from fedguild.ledger.accounts import create_account, load_account
from fedguild.ledger.chain import Chain
from fedguild.ledger.guild import Guild
from fedguild.ledger.history import History
from fedguild.ledger.records import (
    MAX_QUORUM,
    MAX_SEATS,
    WHOLE,
    LedgerSettings,
    Seat,
    Terms,
    is_url,
)


def found_guild(url: str, account: Path, members: Mapping[str, str]) -> Guild:
    """Deploy a contract for many runs. A missing embedded chain is created, and so is its payer."""
    if not is_url(url):
        create_account(account)
    payer = load_account(account)
    return Guild.deploy(Chain(url, patron=payer.address), payer, members)


def guild_and_terms(
    url: str,
    payer_home: Path,
    settings: LedgerSettings,
    identifier: bytes,
    task: str,
    accounts: dict[str, str],
) -> tuple[Guild, Terms]:
    majority = len(accounts) // 2 + 1
    quorum = majority if settings.quorum is None else settings.quorum
    most = min(len(accounts), MAX_QUORUM)
    if len(accounts) <= MAX_SEATS and not majority <= quorum <= most:
        raise InputError(f"[ledger] quorum must be a majority: from {majority} to {most}")
    if settings.contract is None:
        guild = found_guild(url, payer_home, accounts)
        seats = [Seat(number, name, accounts[name]) for number, name in enumerate(sorted(accounts))]
    else:
        guild = Guild.at(Chain(url), settings.contract)
        seats = _enrolled_seats(History(guild), accounts)
    terms = Terms(
        guild.domain, identifier, task, tuple(seats), quorum, round(settings.base_share * WHOLE)
    )
    return guild, terms


def _enrolled_seats(history: History, accounts: dict[str, str]) -> list[Seat]:
    seats = []
    for name, account in accounts.items():
        member = history.member(name)
        if member.account != account:
            raise InputError(f"{name} is enrolled as {member.account}, but signs as {account}")
        if not member.active:
            raise InputError(f"{name} has left the guild")
        seats.append(Seat(member.seat, name, account))
    return sorted(seats, key=lambda seat: seat.number)
