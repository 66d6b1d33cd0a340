"""A device's folder, and how a member enrols and revokes one."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from flwr.app import UserConfig

from fedguild import files
from fedguild.crypto.identity import Identity
from fedguild.errors import InputError
from fedguild.messages.devices import DEVICE_KEY, FEWEST_DEVICES, DeviceCertificate
from fedguild.privacy.settings import Budget
from fedguild.runtime.device_lists import today
from fedguild.runtime.home import NODE_CONFIG_KEY, POLICY_FILE, Home
from fedguild.runtime.policy import NO_PRIVACY, SMALLEST_SAFE_COHORT, Policy, Roster
from fedguild.runtime.revocations import held_lists, revoke_keys, revoked_by

DEVICE_FILE = "device.toml"
REGISTER_FILE = "devices.csv"
CERTIFICATE_DAYS = 365
_MOST_DAYS = 3650


@dataclass(frozen=True, kw_only=True)
class Enrolment:
    """A device's device.toml. `key` is its secret, in hex.

    budget, allow: as in a member's policy, for this device's own data.
    times: how often it trains in one run, whatever the run asks.
    fewest_devices: how many a sum must hold beside those of any one member.
    smallest_committee: the fewest members that it shares an update among. It also wants a majority.
    """

    key: str = field(repr=False)
    allow: tuple[str, ...] = ()
    times: int | None = None
    fewest_devices: int = FEWEST_DEVICES
    smallest_committee: int = SMALLEST_SAFE_COHORT
    version: int = 1
    budget: Budget | None = None
    certificate: DeviceCertificate
    roster: Roster

    def __post_init__(self) -> None:
        if len(bytes.fromhex(self.key)) != 32:
            raise ValueError("key must be 64 hex digits")
        if self.times is not None and self.times < 1:
            raise ValueError("times must be at least 1")
        if min(self.fewest_devices, self.smallest_committee) < 2:
            raise ValueError("fewest_devices and smallest_committee must be at least 2")
        if self.version != 1:
            raise ValueError(f"this fedguild reads version 1, not {self.version}")


class DeviceHome(Home):
    """It keeps its spending, promises and log as a member does, and all else in one file."""

    @staticmethod
    def of(node_config: UserConfig) -> "DeviceHome | None":
        home = Home.of(node_config)
        return DeviceHome(home.path) if home and (home.path / DEVICE_FILE).exists() else None

    @cached_property
    def enrolment(self) -> Enrolment:
        return files.read_toml(self.path / DEVICE_FILE, Enrolment)

    @cached_property
    def policy(self) -> Policy:
        own = self.enrolment
        return Policy(
            f"device of {own.certificate.member}".encode()[:64].decode(errors="ignore").strip(),
            smallest_cohort=own.smallest_committee,
            allow=own.allow,
            budget=own.budget,
        )

    @cached_property
    def roster(self) -> Roster:
        return self.enrolment.roster

    @cached_property
    def identity(self) -> Identity:
        return Identity(bytes.fromhex(self.enrolment.key))


def enrol_devices(
    home: Path | str,
    folders: Sequence[Path | str],
    *,
    times: int | None = None,
    days: int = CERTIFICATE_DAYS,
) -> list[UserConfig]:
    """As the member in `home`, vouch for a device in each folder. Returns their node configs.

    A new device gets a key, and the member's budget and consent to runs without privacy. One that
    is enrolled already keeps those and what it has spent, and gets a new certificate and roster.
    times: how often each trains in one run, at most.
    """
    if isinstance(folders, str | Path):
        raise InputError(f"folders takes a list, such as [{str(folders)!r}]")
    if not 1 <= days <= _MOST_DAYS or (times is not None and times < 1):
        raise InputError(f"days must be from 1 to {_MOST_DAYS:,}, and times at least 1")
    member, paths = Home(Path(home)), [Path(folder).resolve() for folder in folders]
    if member.roster[member.policy.name].key != member.identity.public.verify_key.hex():
        raise InputError(f"the roster in {home} has another key for {member.policy.name}")
    enrolments = {path: _enrolment(member, path, times, days) for path in paths}
    revoked = revoked_by(held_lists(member))
    for path, enrolment in enrolments.items():
        if (member.policy.name, enrolment.certificate.key) in revoked:
            raise InputError(f"{path} is revoked. Enrol its device in a new folder")
    # First, so that no certificate exists that the member could not revoke by its folder's name.
    with (member.path / REGISTER_FILE).open("a", encoding="utf-8", newline="") as register:
        csv.writer(register).writerows(
            (path.name, each.certificate.key, each.certificate.until)
            for path, each in enrolments.items()
        )
    for path, enrolment in enrolments.items():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write_toml(path / DEVICE_FILE, enrolment, secret=True)
    return [{NODE_CONFIG_KEY: str(path)} for path in paths]


def revoke_devices(home: Home, devices: Sequence[str]) -> list[str]:
    """Add devices to the member's revocation list, by folder name or key. Returns their keys."""
    path, keys_of = home.path / REGISTER_FILE, defaultdict[str, set[str]](set)
    if path.exists():
        with path.open(encoding="utf-8", errors="replace", newline="") as register:
            for row in csv.reader(register):
                keys_of["".join(row[:1])].update(filter(DEVICE_KEY.fullmatch, row[1:2]))
    keys: list[str] = []
    for device in devices:
        is_key = DEVICE_KEY.fullmatch(device.lower()) and not keys_of[device]
        found = {device.lower()} if is_key else keys_of[Path(device).name]
        if not found:
            raise InputError(
                f"{path} lists no device {device!r}: give its folder's name or its key"
            )
        if len(found) > 1:
            raise InputError(
                f"{len(found)} devices were enrolled as {device!r}: give one's key, from {path}"
            )
        keys += found
    revoke_keys(home, keys)
    return keys


def simulate_devices(
    folder: Path | str, members: Sequence[UserConfig], count: int, *, times: int | None = None
) -> list[UserConfig]:
    """Enrol `count` devices in `folder`, with the members from `simulate_homes` in turn."""
    if count < 1 or not members:
        raise InputError("simulate_devices needs the members' node configs, and a count from 1")
    folders = [Path(folder).resolve() / str(number) for number in range(count)]
    for first, member in enumerate(members):
        enrol_devices(str(member[NODE_CONFIG_KEY]), folders[first :: len(members)], times=times)
    return [{NODE_CONFIG_KEY: str(path)} for path in folders]


def _enrolment(member: Home, path: Path, times: int | None, days: int) -> Enrolment:
    policy = member.policy
    if (path / POLICY_FILE).exists():
        raise InputError(f"{path} is a member's home, so it cannot be a device's")
    former = DeviceHome(path).enrolment if (path / DEVICE_FILE).exists() else None
    if former and former.certificate.member != policy.name:
        raise InputError(f"{path} is a device of {former.certificate.member}, not of {policy.name}")
    device = Identity(bytes.fromhex(former.key)) if former else Identity()
    key, until = device.public.verify_key.hex(), today() + timedelta(days)
    unsigned = DeviceCertificate(policy.name, key, until, "00")
    certificate = replace(unsigned, signature=member.identity.sign(*unsigned.statement).hex())
    if former:
        times = times or former.times
        return replace(former, times=times, certificate=certificate, roster=member.roster)
    return Enrolment(
        key=device.seed.hex(),
        allow=(NO_PRIVACY,) if NO_PRIVACY in policy.allow else (),
        times=times,
        smallest_committee=policy.smallest_cohort,
        budget=policy.budget,
        certificate=certificate,
        roster=member.roster,
    )
