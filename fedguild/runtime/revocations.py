"""Revocation lists of devices, as a member signs, keeps and applies them.

A list only grows, so one replaces another only if it holds all of its keys. Nobody can then bring
a device back with an old list.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from fedguild import files
from fedguild.errors import InputError
from fedguild.messages.devices import MOST_REVOKED, RevocationList
from fedguild.runtime.home import Home
from fedguild.runtime.policy import Roster

FOLDER = "revoked"

Revoked = frozenset[tuple[str, str]]  # members' names, each with the key of one of its devices


def is_genuine(listed: RevocationList, roster: Roster) -> bool:
    return any(
        member.name == listed.member and member.signed(listed.signature, *listed.statement)
        for member in roster.members
    )


def revoked_by(lists: Iterable[RevocationList]) -> Revoked:
    return frozenset((listed.member, key) for listed in lists for key in listed.keys)


def list_file(home: Home, member: str) -> Path:
    """Named after the key too, as a member's new key starts a new list."""
    return home.path / FOLDER / f"{member}-{home.roster[member].key[:8]}.msgpack"


def held_lists(home: Home) -> tuple[RevocationList, ...]:
    if not (home.path / FOLDER).exists():
        return ()
    held = (_held(home, member.name) for member in home.roster.members)
    return tuple(listed for listed in held if listed)


def keep_list(home: Home, listed: RevocationList) -> bool:
    """Store a genuine list if it adds to the one held. Returns whether its keys are all revoked."""
    if listed.member == home.policy.name:
        # After a restore from a backup, each of two lists may have keys that the other lacks.
        revoke_keys(home, listed.keys)
        return True
    with _lock(home):
        held = _keys(home, listed.member)
        if held < set(listed.keys):
            files.store(list_file(home, listed.member), listed)
        return held <= set(listed.keys) or held >= set(listed.keys)


def revoke_keys(home: Home, keys: Iterable[str]) -> None:
    name = home.policy.name
    with _lock(home):
        held = _keys(home, name)
        if (wanted := held.union(keys)) == held:
            return
        if len(wanted) > MOST_REVOKED:
            raise InputError(f"a member can revoke at most {MOST_REVOKED:,} devices")
        unsigned = RevocationList(name, tuple(sorted(wanted)), b"")
        listed = replace(unsigned, signature=home.identity.sign(*unsigned.statement))
        if not is_genuine(listed, home.roster):
            raise InputError(f"the roster in {home.path} has another key for {name}")
        files.store(list_file(home, name), listed)


def import_list(home: Home, path: Path) -> RevocationList:
    listed = files.load(path, RevocationList)
    if not is_genuine(listed, home.roster):
        raise InputError(f"{path} is not signed by a member on the roster in {home.path}")
    if not keep_list(home, listed):
        raise InputError(
            f"{path} lacks devices that {listed.member} has revoked before. Give it "
            f"{list_file(home, listed.member)} to take in, and ask for its list again"
        )
    return listed


def _keys(home: Home, member: str) -> set[str]:
    listed = _held(home, member)
    return set(listed.keys if listed else ())


def _held(home: Home, member: str) -> RevocationList | None:
    if not (path := list_file(home, member)).exists():
        return None
    listed = files.load(path, RevocationList)
    if listed.member != member or not is_genuine(listed, home.roster):
        raise InputError(f"{path} is not signed by {member}. Replace it with that member's list")
    return listed


def _lock(home: Home) -> FileLock:
    """A running node and the command may both write."""
    return FileLock(home.path / f"{FOLDER}.lock")
