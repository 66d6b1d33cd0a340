"""Paying for a run's model, and withdrawing what a member has earned."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import eth_abi.abi as codec
from eth_abi.exceptions import DecodingError
from web3.types import LogReceipt

from fedguild.errors import ChainError, InputError, RevertError
from fedguild.ledger.accounts import Account, parse_address
from fedguild.ledger.chain import Chain
from fedguild.ledger.guild import BATCH, Guild, call_data
from fedguild.ledger.history import History
from fedguild.ledger.progress import ScanProgress
from fedguild.ledger.records import plain_text

NO_TOKEN = "0x" + "0" * 40  # the contract's name for ether
MAX_DECIMALS = 60

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asset:
    """Ether or an ERC-20 token. Amounts are whole numbers of its smallest unit."""

    token: str
    name: str
    decimals: int

    def parse(self, text: str) -> int:
        match = re.fullmatch(r"([0-9]{0,60})(?:\.([0-9]{1,60}))?", text.strip())
        if not match or not any(match.groups()):
            raise InputError(f"{text[:40]!r} is not an amount: write it like 1500 or 0.25")
        fraction = (match[2] or "").rstrip("0")
        if len(fraction) > self.decimals:
            raise InputError(f"{self.name} has {self.decimals} decimal places, {text} has more")
        return int(f"0{match[1]}{fraction.ljust(self.decimals, '0')}")

    def format(self, amount: int, places: int | None = None) -> str:
        """Exact, or cut to `places` decimals; a cut never turns something into nothing."""
        whole, rest = divmod(amount, 10**self.decimals)
        digits = f"{rest:0{self.decimals}}"
        if whole or digits[:places].strip("0"):
            digits = digits[:places]
        return f"{whole}.{digits}".rstrip("0").rstrip(".")


ETHER = Asset(NO_TOKEN, "ETH", 18)


def asset_at(chain: Chain, token: str | None) -> Asset:
    """Describe a token. Its name shows its address, since any token can call itself anything."""
    if token is None or token == NO_TOKEN:
        return ETHER
    token = parse_address(token)
    symbol, decimals = _ask(chain, token, "symbol()", "bytes"), _ask(chain, token, "decimals()")
    name = f"{plain_text(symbol[:12]) if isinstance(symbol, bytes) else 'token'} {token[:10]}"
    if not isinstance(decimals, int) or decimals > MAX_DECIMALS:
        return Asset(token, name, 0)
    return Asset(token, name, decimals)


def describe_asset(chain: Chain, token: str) -> Asset:
    """As `asset_at`, for display: a token that anyone may have deposited cannot stop a report."""
    try:
        return asset_at(chain, token)
    except ChainError:
        return Asset(token, f"units of {token[:10]}", 0)


def _ask(chain: Chain, token: str, signature: str, kind: str = "uint256", *of: str) -> object:
    try:
        return codec.decode([kind], chain.call(token, call_data(signature, *of)))[0]
    except (RevertError, DecodingError, OverflowError):
        return None


def deposit(
    guild: Guild,
    payer: Account,
    run: bytes,
    amount: int,
    asset: Asset = ETHER,
    *,
    nonce: int | None = None,
) -> int:
    """Pay for a run. Returns what arrived, which is less where a token takes a fee.

    A caller that gives the `nonce` sees to it itself that no repeat pays twice.
    """
    if not 0 < amount < 2**224:
        raise InputError("a deposit must be more than zero, and below 2**224 units")
    payment = guild.payment(payer, run, asset.token, amount, amount if asset == ETHER else 0)
    if nonce is not None:
        payment = replace(payment, is_payment=False, only_nonce=nonce)
    if payment.earlier_receipt():
        logger.warning("This deposit was sent before and has been mined. It is not paid again")
    elif (balance := balance_of(guild.chain, payer.address, asset)) < amount:
        raise InputError(f"{payer.address} holds only {asset.format(balance)} {asset.name}")
    elif asset != ETHER:
        approve(guild, payer, asset, amount)
    return _total(guild, payment.send()["logs"], "Deposited")


def approve(guild: Guild, payer: Account, asset: Asset, amount: int) -> None:
    question = "allowance(address,address)", "uint256", payer.address, guild.address
    if (allowance := _ask(guild.chain, asset.token, *question)) == amount:
        return
    # Some tokens change an allowance only from zero.
    for allowed in (0, amount) if allowance else (amount,):
        approval = call_data("approve(address,uint256)", guild.address, allowed)
        guild.chain.send(payer, asset.token, approval)


def balance_of(chain: Chain, address: str, asset: Asset = ETHER) -> int:
    if asset == ETHER:
        return chain.balance(address)
    balance = _ask(chain, asset.token, "balanceOf(address)", "uint256", address)
    if not isinstance(balance, int):
        raise InputError(f"there is no ERC-20 token at {asset.token} on {chain.label}")
    return balance


@dataclass(frozen=True)
class Earnings:
    """What a seat can claim: by token, the amount from each deposit."""

    seat: int
    by_token: dict[str, dict[int, int]]


def earnings_of(guild: Guild, account: str) -> Earnings:
    seat = guild.read("seat_plus_one", account) - 1
    if seat < 0:
        raise InputError(f"the account {account} has no seat in this contract")
    owed = _owed_by_logs if guild.chain.is_embedded else _owed_by_state
    by_token: dict[str, dict[int, int]] = {}
    for number, token, amount in owed(guild, seat):
        by_token.setdefault(token, {})[number] = amount
    return Earnings(seat, by_token)


def _owed_by_logs(guild: Guild, seat: int) -> Iterator[tuple[int, str, int]]:
    """The embedded chain keeps all logs, and takes milliseconds to answer each call."""
    for paid in History(guild).deposits:
        if paid.part(seat) and seat not in paid.claimed:
            yield paid.number, paid.token, paid.part(seat)


def _owed_by_state(guild: Guild, seat: int) -> Iterator[tuple[int, str, int]]:
    """From the contract's present state alone, which every node has."""
    count = guild.read("deposit_count")
    progress = ScanProgress("Looking for earnings", count, "deposits")
    for number in range(count):
        if amount := guild.read("claimable", number, seat):
            _run, token, *_ = guild.read("deposits", number)
            yield number, parse_address(token), amount
        progress.advance()


def claim(
    guild: Guild,
    member: Account,
    payee: str | None = None,
    asset: Asset = ETHER,
    earnings: Earnings | None = None,
) -> int:
    """Withdraw all that a member has earned in one asset, from every run. Returns the amount."""
    earnings = earnings or earnings_of(guild, member.address)
    numbers = list(earnings.by_token.get(asset.token, {}))
    payee, total = parse_address(payee or member.address), 0
    for start in range(0, len(numbers), BATCH):
        receipt = guild.send(member, "claim", asset.token, numbers[start : start + BATCH], payee)
        total += _total(guild, receipt["logs"], "Claimed")
    return total


def _total(guild: Guild, logs: list[LogReceipt], event: str) -> int:
    return sum(fields["amount"] for name, fields in guild.events(logs) if name == event)
