"""A member revokes a device, and the server and the other members leave it out."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from support_devices import DeviceGrid, homes, trained
from typer.testing import CliRunner

from fedguild import files
from fedguild.cli.main import app
from fedguild.clients.devices import committee
from fedguild.errors import FedguildError, InputError
from fedguild.messages.devices import DeviceList, RevocationList, Revocations
from fedguild.runtime import enrol_devices
from fedguild.runtime.device_home import DeviceHome
from fedguild.runtime.home import Home
from fedguild.runtime.revocations import held_lists, list_file, revoke_keys
from fedguild.strategies import Devices, SecureFedAvg
from fedguild.strategies.devices import device_sum

DEVICES, STOLEN, NODE_OF_A = 16, 4, 16  # the stolen one is a device of "a"


class Guild:
    def __init__(self, folder):
        self.folder, self.configs, self.runs = folder, homes(folder, DEVICES, members="abcd"), 0

    def home(self, member):
        return Home(self.folder / "members" / member)

    def key(self, device):
        return DeviceHome(self.folder / "devices" / str(device)).enrolment.certificate.key

    def revoke(self, member, *words):
        words = ["federation", "revoke", *map(str, (self.home(member).path, *words))]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    def left_out(self, offline=(), **more):
        """The devices that are missing from one round's sum."""
        self.runs += 1  # a device sends no answer twice
        grid = DeviceGrid(self.configs, **more)
        grid.offline |= set(offline)
        strategy = SecureFedAvg(devices=Devices(), fraction_evaluate=0)
        trained(strategy, grid, start={"w": np.full(4, float(self.runs))})
        keys = {each.certificate.key for each in grid.requests(DeviceList)[-1].statements}
        return [device for device in range(DEVICES) if self.key(device) not in keys]


@pytest.fixture
def guild(tmp_path):
    return Guild(tmp_path)


def test_a_revoked_device_stays_out_even_while_its_member_is_away(guild):
    assert guild.left_out() == []
    assert "a has revoked 1 device(s)" in guild.revoke("a", STOLEN)
    assert guild.left_out() == [STOLEN]
    assert guild.left_out(offline=[NODE_OF_A]) == [STOLEN]
    with pytest.raises(InputError, match="is revoked"):
        enrol_devices(guild.home("a").path, [guild.folder / "devices" / str(STOLEN)])


def test_one_member_with_the_list_stops_a_server_that_ignores_it(guild, monkeypatch, caplog):
    def withhold(_index, parts, _message):
        parts.discard(Revocations)

    guild.revoke("a", guild.key(STOLEN).upper())
    guild.revoke("b", "--list", list_file(guild.home("a"), "a"))
    monkeypatch.setattr(device_sum, "check_not_revoked", lambda *_: None)
    with pytest.raises(FedguildError, match="no round could be summed"):
        guild.left_out(offline=[NODE_OF_A], meddle=withhold)
    assert "b: a device's certificate is revoked by 'a'" in caplog.text
    monkeypatch.setattr(committee, "check_not_revoked", lambda *_: None)
    assert guild.left_out(offline=[NODE_OF_A], meddle=withhold) == []


def test_nobody_revokes_another_members_device(guild, tmp_path):
    guild.revoke("b", guild.key(STOLEN))
    forged = replace(held_lists(guild.home("b"))[0], member="a")

    def forge(_index, parts, _message):
        if DeviceList in parts:
            parts.put(Revocations((forged,)))

    assert guild.left_out(meddle=forge) == []
    assert held_lists(guild.home("c")) == ()
    files.store(tmp_path / "forged", forged)
    with pytest.raises(InputError, match="not signed by a member on the roster"):
        guild.revoke("c", "--list", tmp_path / "forged")
    shutil.copy(tmp_path / "forged", list_file(guild.home("b"), "a"))
    with pytest.raises(InputError, match="not signed by a"):
        guild.revoke("b")


def test_neither_an_old_list_nor_a_backup_brings_a_device_back(guild, tmp_path):
    own, at_b = list_file(guild.home("a"), "a"), list_file(guild.home("b"), "a")
    guild.revoke("a", 0)
    old = shutil.copy(own, tmp_path / "old")
    guild.revoke("a", 4)
    assert "a has revoked 2 " in guild.revoke("b", "--list", own, "--list", old)
    shutil.copy(old, own)
    guild.revoke("a", 8)
    with pytest.raises(InputError, match="lacks devices that a has revoked before"):
        guild.revoke("b", "--list", own)
    guild.revoke("a", "--list", at_b)
    assert "a has revoked 3 " in guild.revoke("b", "--list", own)


def test_a_device_must_be_named_beyond_doubt(guild, tmp_path):
    enrol_devices(guild.home("a").path, [tmp_path / "other" / "0", tmp_path / "devices" / "4"])
    with pytest.raises(InputError, match="lists no device '1'"):
        guild.revoke("a", 4, 1)
    with pytest.raises(InputError, match="2 devices were enrolled as '0'"):
        guild.revoke("a", 0)
    assert guild.revoke("a") == "No device is revoked.\n"
    guild.revoke("a", "devices/4/")
    revoke_keys(guild.home("a"), [guild.key(4)])
    assert held_lists(guild.home("a"))[0].keys == (guild.key(4),)
    with pytest.raises(ValueError, match="keys in hex"):
        RevocationList("a", (guild.key(4).upper(),), b"")
