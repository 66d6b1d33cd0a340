import json

import eth_account
import pytest

from fedguild.errors import InputError
from fedguild.ledger import accounts
from fedguild.ledger.accounts import create_account, link_account, load_account, parse_address


def test_a_keystore_is_standard_private_and_made_once(tmp_path):
    address = create_account(tmp_path)
    assert create_account(tmp_path) == address != create_account(tmp_path / "other")
    keystore, password = tmp_path / accounts.KEYSTORE, tmp_path / accounts.PASSWORD_FILE
    key = eth_account.Account.decrypt(keystore.read_text(), password.read_text())
    assert eth_account.Account.from_key(key).address == address
    assert key.hex() not in keystore.read_text()
    assert repr(bytes(key)) not in repr(load_account(tmp_path))
    assert [path.stat().st_mode & 0o777 for path in (keystore, password)] == [0o600, 0o600]


def test_a_chosen_password_is_stretched_and_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv(accounts.PASSWORD_VARIABLE, "correct horse")
    create_account(tmp_path)
    crypto = json.loads((tmp_path / accounts.KEYSTORE).read_text())["crypto"]
    assert (crypto["kdf"], crypto["kdfparams"]["n"]) == ("scrypt", 2**18)
    assert not (tmp_path / accounts.PASSWORD_FILE).exists()
    monkeypatch.delenv(accounts.PASSWORD_VARIABLE)
    with pytest.raises(InputError, match=f"set {accounts.PASSWORD_VARIABLE}"):
        load_account(tmp_path)


def test_another_wallets_keystore_opens_with_its_password(tmp_path, monkeypatch):
    theirs = eth_account.Account.create()
    path = tmp_path / "UTC--wallet"
    path.write_text(json.dumps(theirs.encrypt("sesame", kdf="pbkdf2", iterations=2)))
    create_account(tmp_path)  # its password file is not for its neighbour
    monkeypatch.setenv(accounts.PASSWORD_VARIABLE, "sesame")
    assert load_account(path).address == theirs.address
    monkeypatch.setenv(accounts.PASSWORD_VARIABLE, "barley")
    with pytest.raises(InputError, match="password is wrong"):
        load_account(path)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b'{"version": 3}', b"\xff\xfe"])
def test_a_damaged_keystore_is_named_and_never_replaced(tmp_path, content):
    create_account(tmp_path)
    (tmp_path / accounts.KEYSTORE).write_bytes(content)
    with pytest.raises(InputError, match=r"keystore\.json is not a keystore"):
        create_account(tmp_path)
    assert (tmp_path / accounts.KEYSTORE).read_bytes() == content


def test_a_linked_home_signs_with_the_same_key(tmp_path):
    address = create_account(tmp_path / "vault")
    link_account(tmp_path / "vault", tmp_path / "run")
    assert create_account(tmp_path / "run") == address


def test_a_mistyped_address_is_caught():
    address = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"  # a test vector of EIP-55
    assert parse_address(address.lower()) == address
    for wrong in (address[:-1] + "c", address[:-1], address[2:], "bank.eth"):
        with pytest.raises(InputError):
            parse_address(wrong)
