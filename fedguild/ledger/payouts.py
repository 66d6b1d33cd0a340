"""Paying for a run's model, and withdrawing what a member has earned."""

import re
from dataclasses import dataclass

import eth_abi.abi as codec
from eth_abi.exceptions import DecodingError
from web3.types import LogReceipt

from fedguild.errors import InputError
from fedguild.ledger.accounts import Account, parse_address
from fedguild.ledger.chain import Chain, ChainError, RevertError
from fedguild.ledger.guild import BATCH, Guild, call_data
from fedguild.ledger.history import History
from fedguild.ledger.records import plain_text

NO_TOKEN = "0x" + "0" * 40  # the contract's name for ether
MAX_DECIMALS = 60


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


def deposit(guild: Guild, payer: Account, run: bytes, amount: int, asset: Asset = ETHER) -> int:
    """Pay for a run. Returns what arrived, which is less where a token takes a fee."""
    if not 0 < amount < 2**224:
        raise InputError("a deposit must be more than zero, and below 2**224 units")
    if (balance := balance_of(guild.chain, payer.address, asset)) < amount:
        raise InputError(f"{payer.address} holds only {asset.format(balance)} {asset.name}")
    if asset != ETHER:
        allowance = "allowance(address,address)"
        # Some tokens change an allowance only from zero.
        reset = _ask(guild.chain, asset.token, allowance, "uint256", payer.address, guild.address)
        for allowed in (0, amount) if reset else (amount,):
            approval = call_data("approve(address,uint256)", guild.address, allowed)
            guild.chain.send(payer, asset.token, approval)
    ether = amount if asset == ETHER else 0
    receipt = guild.send(payer, "deposit", run, asset.token, amount, value=ether)
    return _total(guild, receipt["logs"], "Deposited")


def balance_of(chain: Chain, address: str, asset: Asset = ETHER) -> int:
    if asset == ETHER:
        return chain.balance(address)
    balance = _ask(chain, asset.token, "balanceOf(address)", "uint256", address)
    if not isinstance(balance, int):
        raise InputError(f"there is no ERC-20 token at {asset.token} on {chain.label}")
    return balance


def waiting(history: History, seat: int) -> dict[str, dict[int, int]]:
    """What a seat can claim: by token, the amount from each deposit."""
    found: dict[str, dict[int, int]] = {}
    for paid in history.deposits:
        if paid.part(seat) and seat not in paid.claimed:
            found.setdefault(paid.token, {})[paid.number] = paid.part(seat)
    return found


def claim(history: History, member: Account, payee: str | None = None, asset: Asset = ETHER) -> int:
    """Withdraw all that a member has earned in one asset, from every run. Returns the amount."""
    numbers = list(waiting(history, history.holder(member.address).seat).get(asset.token, {}))
    guild, payee, total = history.guild, parse_address(payee or member.address), 0
    for start in range(0, len(numbers), BATCH):
        receipt = guild.send(member, "claim", asset.token, numbers[start : start + BATCH], payee)
        total += _total(guild, receipt["logs"], "Claimed")
    return total


def _total(guild: Guild, logs: list[LogReceipt], event: str) -> int:
    return sum(fields["amount"] for name, fields in guild.events(logs) if name == event)
