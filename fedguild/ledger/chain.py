"""Transactions, calls and logs on any chain: a JSON-RPC node, or the embedded one."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import eth_account
from eth_abi.exceptions import DecodingError
from web3 import Web3
from web3.exceptions import ContractLogicError, TimeExhausted, Web3Exception, Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware
from web3.providers import BaseProvider, HTTPProvider
from web3.types import LogReceipt, TxData, TxParams, TxReceipt

from fedguild.errors import FedguildError, InputError
from fedguild.ledger.accounts import Account
from fedguild.ledger.records import is_url, plain_text

REQUEST_SECONDS = 30
MINING_SECONDS = 180


class ChainError(FedguildError):
    """The chain did not answer, or would not take a transaction. A later try may work."""


class RevertError(ChainError):
    """A contract said no."""


class Chain:
    def __init__(self, url: str, *, patron: str | None = None) -> None:
        """Connect. With a `patron`, a missing embedded chain is created and funds that account."""
        self.url = url
        # The rest of a node's URL often holds an access key, which no message or page may show.
        self.label = urlsplit(url).netloc.rpartition("@")[2] if is_url(url) else url
        with self.asking():
            self.web3 = Web3(_provider(url, patron), middleware=[ExtraDataToPOAMiddleware])

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Turn whatever goes wrong in a request into a ChainError."""
        try:
            yield
        except ContractLogicError as error:
            raise self._answer(str(error.message)) from error
        except Web3RPCError as error:
            answer = (error.rpc_response or {}).get("error")
            text = answer.get("message") if isinstance(answer, dict) else answer
            raise self._answer(str(text)) from error
        except (OSError, ValueError, Web3Exception, DecodingError) as error:
            cause = type(error).__name__ if is_url(self.url) else error
            raise ChainError(f"cannot use the chain at {self.label} ({cause})") from error

    def _answer(self, text: str) -> ChainError:
        _, reverted, reason = plain_text(text[:300].encode()).partition("execution reverted")
        if reverted:
            return RevertError(f"the contract refused: {reason.strip(': ') or 'no reason given'}")
        return ChainError(f"the chain at {self.label} answered: {text!r:.300}")

    @functools.cached_property
    def id(self) -> int:
        with self.asking():
            return self.web3.eth.chain_id

    def latest_block(self) -> int:
        with self.asking():
            return self.web3.eth.block_number

    def balance(self, address: str) -> int:
        with self.asking():
            return self.web3.eth.get_balance(Web3.to_checksum_address(address))

    def creation_code(self, contract: str, block: int) -> bytes:
        """The data of the transaction in `block` that created a contract; empty if none did."""
        if block > self.latest_block():
            return b""
        with self.asking():
            eth = self.web3.eth
            for sent in cast(list[TxData], eth.get_block(block, True)["transactions"]):
                if not sent.get("to"):
                    created = eth.get_transaction_receipt(sent["hash"])["contractAddress"]
                    if created == contract:
                        return sent["input"]
        return b""

    def call(self, to: str, data: bytes, block: int | None = None) -> bytes:
        with self.asking():
            # Off-chain lookups would let a contract choose a URL for this machine to fetch.
            return self.web3.eth.call(
                cast(TxParams, {"to": to, "data": data}),
                "latest" if block is None else block,
                ccip_read_enabled=False,
            )

    def send(self, account: Account, to: str | None, data: bytes, value: int = 0) -> TxReceipt:
        """Send a transaction, and wait until it is in a block."""
        eth, sender = self.web3.eth, Web3.to_checksum_address(account.address)
        fields: dict[str, Any] = {"data": data, "value": value} | ({"to": to} if to else {})
        with account.lock(), self.asking():
            fees = self._fees()
            if any(fees.values()) and not eth.get_balance(sender):
                raise ChainError(f"{sender} has no ether on {self.label}: send it some for gas")
            fields |= {
                "gas": eth.estimate_gas(cast(TxParams, {"from": sender, **fields})) * 5 // 4,
                "nonce": eth.get_transaction_count(sender),
                "chainId": self.id,
                **fees,
            }
            signed = eth_account.Account.sign_transaction(fields, account.key)
            sent = eth.send_raw_transaction(signed.raw_transaction)
            try:
                receipt = eth.wait_for_transaction_receipt(sent, MINING_SECONDS)
            except (TimeExhausted, OSError, Web3RPCError) as error:
                raise ChainError(
                    f"transaction {sent.to_0x_hex()} was sent to {self.label}, but is not "
                    "confirmed: look it up before paying again"
                ) from error
        if not receipt["status"]:
            raise RevertError(f"transaction {sent.to_0x_hex()} was mined, but failed")
        return receipt

    def _fees(self) -> dict[str, int]:
        """Tip just what the node suggests: on a quiet chain, any more would compound."""
        eth = self.web3.eth
        if (base := eth.get_block("latest").get("baseFeePerGas")) is None:
            return {"gasPrice": eth.gas_price}
        tip = eth.max_priority_fee
        return {"maxPriorityFeePerGas": tip, "maxFeePerGas": 2 * base + tip}

    def logs(self, contract: str, first: int, last: int) -> Iterator[LogReceipt]:
        """A contract's logs in a span of blocks, in pages as large as the node allows."""
        address, page = Web3.to_checksum_address(contract), last - first + 1
        while first <= last:
            end = min(last, first + page - 1)
            try:
                with self.asking():
                    found = self.web3.eth.get_logs(
                        {"address": [address], "fromBlock": first, "toBlock": end}
                    )
            except ChainError:
                # Nodes word their limits in many ways, and some answer with an HTTP error.
                self.latest_block()
                if page == 1:
                    raise
                page //= 2
            else:
                yield from found
                first = end + 1


def _provider(url: str, patron: str | None) -> BaseProvider:
    if not is_url(url):
        from fedguild.ledger.embedded import EmbeddedProvider

        return EmbeddedProvider(Path(url), patron=patron)
    if urlsplit(url).scheme not in ("http", "https"):
        raise InputError("a node's URL starts with http:// or https://")
    # No silent retries: a transaction that is sent twice could pay twice.
    return HTTPProvider(url, {"timeout": REQUEST_SECONDS}, exception_retry_configuration=None)
