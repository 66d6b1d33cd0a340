"""Ledger settings under which the nodes will sign, found before anything is trained or spent."""

import os
from collections.abc import Collection
from pathlib import Path

from fedguild.errors import InputError
from fedguild.ledger.records import Domain, LedgerSettings
from fedguild.ledger.writer import LEDGER_FOLDER, MANIFEST_FILE, LedgerWriter
from fedguild.messages.session import Card
from fedguild.runtime.channel import Channel
from fedguild.runtime.federation import DEFAULT_FOLDER, FEDERATION_FILE, Federation
from fedguild.runtime.policy import majority_of

FEDERATION_VARIABLE = "FEDGUILD_FEDERATION"


def signable_settings(
    settings: LedgerSettings, channel: Channel, seats: Collection[str], folder: Path
) -> LedgerSettings:
    """Members of a federation sign under its contract alone, so none is deployed for them."""
    cards = [card for name, card in sorted(channel.cards.items()) if name in seats]
    pinned = next((card.contract for card in cards if card.contract), None)
    if pinned and settings.contract is None:
        settings = _in_federation(settings, pinned)
    domain = _domain(settings, folder) if pinned else None
    refusals = [text for card in cards if (text := _refusal(card, domain, settings.base_share))]
    if refusals and len(seats) - len(refusals) < (settings.quorum or majority_of(len(seats))):
        raise InputError("\n".join(["too few members would sign this run's rounds:", *refusals]))
    for refusal in refusals:
        channel.warn(refusal)
    return settings


def _in_federation(settings: LedgerSettings, pinned: Domain) -> LedgerSettings:
    folder = Path(os.environ.get(FEDERATION_VARIABLE, DEFAULT_FOLDER))
    if not (folder / FEDERATION_FILE).is_file():
        raise InputError(
            f"the members sign only under their federation's contract {pinned.contract[:42]!r}, "
            f"and {folder.resolve()} holds no federation: "
            f"set {FEDERATION_VARIABLE} to the operator's folder where the server starts"
        )
    return Federation.read(folder).ledger_for(settings, folder)


def _domain(settings: LedgerSettings, folder: Path) -> Domain:
    """A run that has begun needs no chain to go on."""
    if (folder / LEDGER_FOLDER / MANIFEST_FILE).exists():
        return LedgerWriter(folder).terms.domain
    from fedguild.ledger.chain import Chain  # slow to import
    from fedguild.ledger.guild import Guild

    return Guild.at(Chain(str(settings.url)), str(settings.contract)).domain


def _refusal(card: Card, domain: Domain | None, base_share: float) -> str | None:
    if card.contract and card.contract != domain:
        return (
            f"{card.name} signs only under contract {card.contract.contract[:42]!r} on chain "
            f"{card.contract.chain_id}: set {FEDERATION_VARIABLE} to the folder of that federation"
        )
    if card.base_share not in (None, base_share):
        return f"{card.name} signs only with LedgerSettings(base_share={card.base_share:g})"
    return None
