"""Deposits and claims, with awkward tokens and payees."""

import struct
from dataclasses import replace

import eth_abi
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support_ledger import ETH, Consortium

from fedguild.errors import InputError, RevertError
from fedguild.ledger.guild import call_data
from fedguild.ledger.payouts import (
    ETHER,
    NO_TOKEN,
    Asset,
    asset_at,
    balance_of,
    claim,
    deposit,
    earnings_of,
)
from fedguild.ledger.records import WHOLE

SCORES = {"ant": 3.0, "bee": 1.0, "cat": -2.0}


def claims(trio, asset=ETHER):
    return [claim(trio.guild, account, asset=asset) for account in trio.accounts.values()]


def test_members_withdraw_their_shares_once(tmp_path, url):
    trio = Consortium(tmp_path, url, base_share=0.3)
    trio.play(SCORES)
    deposit(trio.guild, trio.payer, trio.key, 1000)
    payee = "0x" + "12" * 20
    before = trio.guild.chain.balance(payee)
    assert claim(trio.guild, trio.accounts["ant"], payee) == 625
    assert trio.guild.chain.balance(payee) - before == 625
    trio.guild.send(trio.accounts["ant"], "claim", NO_TOKEN, [0, 0], payee)
    assert claims(trio) == [0, 275, 100]
    assert trio.guild.chain.balance(trio.guild.address) == 0


def test_each_deposit_is_split_by_the_shares_of_its_time(trio):
    trio.play(present=["ant", "bee"])
    deposit(trio.guild, trio.payer, trio.key, 100)
    newcomers = [trio.new_account() for _ in range(6)]  # the last begins a second word of marks
    voters = [*trio.accounts.values(), *newcomers]
    for seat, newcomer in enumerate(newcomers, 3):
        for voter in voters[: seat // 2 + 1]:
            trio.guild.send(voter, "vote_to_enrol", newcomer.address, f"new{seat}")
    marks = struct.pack(">16I", *[WHOLE // 4] * 8, *[WHOLE] * 8)
    trio.force(replace(trio.next_entry(), marks=marks))
    deposit(trio.guild, trio.payer, trio.key, 1000)
    assert claims(trio) == [50 + 250, 50, 0]
    assert claim(trio.guild, newcomers[-1]) == 750
    assert trio.guild.read("claimable", 0, 8) == 0


def test_logs_and_state_show_the_same_earnings(local, monkeypatch):
    for scores, amount in ((SCORES, 1001), ({"ant": 1.0, "bee": 2.0, "cat": 0.0}, 7), (None, 1)):
        local.play(scores)
        deposit(local.guild, local.payer, local.key, amount)
    local.guild.send(local.accounts["ant"], "claim", NO_TOKEN, [1], local.payer.address)
    by_logs = [earnings_of(local.guild, address) for address in local.addresses.values()]
    monkeypatch.setattr(local.guild.chain, "is_embedded", False)
    assert by_logs == [earnings_of(local.guild, address) for address in local.addresses.values()]
    assert {0, 1} & by_logs[0].by_token[NO_TOKEN].keys() == {0}


def test_a_cheap_run_dilutes_nothing(trio, tmp_path):
    trio.play(present=["ant", "bee"])
    solo = Consortium(tmp_path / "solo", names=["cat"], like=trio)
    solo.play({"cat": 1e9})
    deposit(trio.guild, trio.payer, trio.key, 100)
    assert claims(trio) == [50, 50, 0]


def test_no_deposit_without_shares_to_split_it(trio):
    with pytest.raises(RevertError, match="no recorded round"):
        deposit(trio.guild, trio.payer, trio.key, 100)
    trio.play()
    with pytest.raises(RevertError, match="not the amount"):
        trio.guild.send(trio.payer, "deposit", trio.key, NO_TOKEN, 100, value=1)
    with pytest.raises(RevertError):
        trio.guild.chain.send(trio.payer, trio.guild.address, b"", value=1)


def test_a_contract_is_paid_and_one_that_refuses_blocks_nobody(trio, deploy):
    trio.play()
    deposit(trio.guild, trio.payer, trio.key, 3 * ETH)
    wallet, refuser = deploy(trio, "Wallet", 0), deploy(trio, "Wallet", 1)
    with pytest.raises(RevertError, match="payee refused"):
        claim(trio.guild, trio.accounts["ant"], refuser)
    paid = [claim(trio.guild, trio.accounts[name], wallet) for name in ("bee", "cat", "ant")]
    assert trio.guild.chain.balance(wallet) == sum(paid) == 3 * ETH


def test_a_payee_that_calls_back_in_gets_no_more(trio, deploy):
    trio.play(present=["ant", "bee"])
    deposit(trio.guild, trio.payer, trio.key, 100)
    wallet, chain = deploy(trio, "Wallet", 2), trio.guild.chain
    trio.guild.send(trio.accounts["ant"], "rotate", wallet)
    inner = call_data("claim(address,uint256[],address)", NO_TOKEN, [0], wallet)
    chain.send(trio.payer, wallet, call_data("forward(address,bytes)", trio.guild.address, inner))
    assert chain.balance(wallet) == 50
    assert eth_abi.decode(["bool"], chain.call(wallet, call_data("reentered()"))) == (False,)
    assert claim(trio.guild, trio.accounts["bee"]) == 50


def test_only_what_a_fee_token_delivers_is_shared(trio, deploy):
    trio.play(present=["ant", "bee"])
    chain = trio.guild.chain
    token = asset_at(chain, deploy(trio, "Token", 10))
    chain.send(
        trio.payer, token.token, call_data("approve(address,uint256)", trio.guild.address, 1)
    )
    assert deposit(trio.guild, trio.payer, trio.key, 1001, token) == 901
    deposit(trio.guild, trio.payer, trio.key, ETH)
    with pytest.raises(RevertError, match="another token"):
        trio.guild.send(trio.accounts["ant"], "claim", NO_TOKEN, [0], trio.payer.address)
    assert claims(trio, token) == [450, 451, 0]
    assert balance_of(chain, trio.guild.address, token) == 0


def test_tokens_sent_directly_go_where_a_majority_says(trio, deploy):
    trio.play(present=["ant", "bee"])
    (ant, bee, _), chain = trio.accounts.values(), trio.guild.chain
    token = asset_at(chain, deploy(trio, "Token", 0))
    deposit(trio.guild, trio.payer, trio.key, 10, token)
    gift = call_data("transfer(address,uint256)", trio.guild.address, 500)
    for expected in ([255, 255, 0], [250, 250, 0]):
        chain.send(trio.payer, token.token, gift)
        count = trio.guild.read("deposit_count")
        trio.guild.send(ant, "vote_to_allot", trio.key, token.token)
        assert trio.guild.read("deposit_count") == count  # the last gift's votes are spent
        trio.guild.send(bee, "vote_to_allot", trio.key, token.token)
        assert claims(trio, token) == expected
    assert balance_of(chain, trio.guild.address, token) == 0


def test_a_payer_without_the_money_or_a_token_that_is_none_is_told(local):
    local.play()
    with pytest.raises(InputError, match="holds only 0 ETH"):
        deposit(local.guild, local.accounts["ant"], local.key, 1)
    nothing = asset_at(local.guild.chain, local.payer.address)
    with pytest.raises(InputError, match="no ERC-20 token"):
        deposit(local.guild, local.payer, local.key, 1, nothing)


@given(st.integers(0, 10**50), st.integers(0, 30))
def test_amounts_survive_being_written_out(amount, decimals):
    asset = Asset(NO_TOKEN, "coin", decimals)
    assert asset.parse(asset.format(amount)) == amount


def test_amounts_are_exact_and_never_guessed():
    assert ETHER.parse("0.1") == 10**17
    assert (ETHER.format(10**18 + 1, places=4), ETHER.format(1, places=4)) == ("1", f"0.{1:018}")
    for text in ("1,500", "-1", "1e3", "nan", "", ".", "0.0000000000000000001"):
        with pytest.raises(InputError):
            ETHER.parse(text)
