"""Atomic, versioned files, and settings read from TOML."""

import dataclasses
import difflib
import hashlib
import os
import re
import secrets
import tomllib
import typing
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli_w

from fedguild import wire
from fedguild.errors import InputError, ProtocolError

T = TypeVar("T")

MAX_SETTINGS_BYTES = 2**20
# A drive, a backslash, or what TOML makes of one, as in "data\new.csv".
_WINDOWS_PATH = re.compile(r"^[A-Za-z]:/|[\\\b\t\n\f\r]")
_BACKSLASH_HINT = (
    '. If that is a Windows path, write it as on this machine, with / as in "data/bank.csv": '
    "between double quotes, a backslash starts an escape"
)
_MISPLACED_HINT = "it belongs at the top of the file, above the first line in square brackets"


def write_bytes(path: Path, data: bytes, *, secret: bool = False) -> None:
    """Replace a file durably: after a crash or a full disk it holds the old or the new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    mode = 0o600 if secret else 0o666
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # the user knows no draft, and a full disk names no file
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class _Stored:
    format: str
    version: int
    body: bytes
    checksum: int | msgspec.UnsetType = msgspec.UNSET  # 0.1.0 wrote none


def _checksum(format: str, version: int, body: bytes) -> int:
    """Against a faulty disk or copy. Whoever can edit the file can also mend its checksum."""
    return zlib.crc32(body, zlib.crc32(wire.encode((format, version))))


def stored_bytes(value: object, *, version: int = 1, checksum: bool = True) -> bytes:
    """What `store` writes. The dataclass's tag is the format's name."""
    content = wire.tag_of(type(value)), version, wire.encode(value)
    return wire.encode(_Stored(*content, _checksum(*content) if checksum else msgspec.UNSET))


def store(path: Path, value: object, *, version: int = 1, secret: bool = False) -> None:
    write_bytes(path, stored_bytes(value, version=version), secret=secret)


def load(path: Path, *kinds: type[T], version: int = 1, remedy: str = "Put back a copy of it") -> T:
    """The file must hold one of these dataclasses. `remedy` says what to do if it is damaged."""
    try:
        stored = wire.decode(path.read_bytes(), _Stored)
        expected = _checksum(stored.format, stored.version, stored.body)
        if stored.checksum not in (expected, msgspec.UNSET):
            raise ProtocolError("its content does not match its checksum")
        kind = next((each for each in kinds if wire.tag_of(each) == stored.format), kinds[0])
        if (stored.format, stored.version) != (wire.tag_of(kind), version):
            raise InputError(
                f"{path} holds {stored.format} version {stored.version}, "
                f"but this fedguild reads {wire.tag_of(kind)} version {version}"
            )
        return wire.decode(stored.body, kind)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ProtocolError as error:
        raise InputError(f"{path} is damaged: {error}. {remedy}") from error


def read_toml(path: Path, kind: type[T]) -> T:
    """Read a settings file into a dataclass; errors name the file and the key."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise InputError(f"{path} is over 1 MiB, too large for a settings file")
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}{_backslash_hint(text, error)}"
        ) from error
    return convert(table, kind, place=str(path))


def resolve(settings: Path, named: str) -> Path:
    """The path that a settings file names, which is relative to that file."""
    path = settings.parent / Path(named).expanduser()
    if _WINDOWS_PATH.search(named) and not path.exists():
        raise InputError(f"{settings}: there is no file {named!r}{_BACKSLASH_HINT}")
    return path


def write_toml(path: Path, settings: object, *, secret: bool = False) -> None:
    """Write a dataclass as `read_toml` reads it. TOML has no None, so such keys are left out."""
    table = _without_blanks(msgspec.to_builtins(settings))
    write_bytes(path, tomli_w.dumps(table).encode(), secret=secret)


def convert(table: Mapping[str, Any], kind: type[T], *, place: str) -> T:
    """Turn a TOML table into a dataclass. Its `__post_init__` may raise ValueError."""
    _refuse_unknown_keys(table, kind, place)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise InputError(f"{place}: {problem}{_value_hint(problem, kind)}") from error


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to follow "unknown ...": the closest known word, or else all of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(choices)}"


def refuse_home(folder: Path) -> None:
    """Where a run's folder is wanted: a member's home is easily given in its place."""
    if runs := sorted(folder.glob("runs/*/receipts"), key=lambda path: -path.stat().st_mtime):
        latest = ", ".join(str(path.parent) for path in runs[:3])
        raise InputError(f"{folder} is a member's home. Name one of its runs, such as {latest}")


def _backslash_hint(text: str, error: Exception) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    return _BACKSLASH_HINT if "\\" in line else ""


def _value_hint(problem: str, kind: type) -> str:
    if re.match(r"Expected `[^`]*array[^`]*`, got `(?!object)", problem):
        return ": write a list, in square brackets"
    if unknown := re.match(r"Invalid enum value '(.*)' - at `.*?(\w+)(\[\d+\])?`$", problem):
        return f"; {nearest(unknown[1], set(_choices(kind, unknown[2])))}"
    return ""


def _choices(kind: Any, key: str, *, inside: bool = False) -> Iterator[str]:
    """The words that a key takes, at any depth of `kind`."""
    if dataclasses.is_dataclass(kind):
        for name, hint in typing.get_type_hints(kind).items():
            yield from _choices(hint, key, inside=name == key)
    elif inside and isinstance(kind, str):
        yield kind
    for argument in typing.get_args(kind):
        yield from _choices(argument, key, inside=inside)


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_blanks(item) for key, item in value.items() if item is not None}
    return [*map(_without_blanks, value)] if isinstance(value, list | tuple) else value


def _refuse_unknown_keys(value: object, kind: Any, place: str, outer: Collection[str] = ()) -> None:
    if isinstance(value, Mapping) and isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for key, item in value.items():
            if key not in hints:
                hint = _MISPLACED_HINT if key in outer else nearest(key, hints)
                raise InputError(f"{place}: unknown key {key!r}; {hint}")
            _refuse_unknown_keys(item, hints[key], f"{place}, [{key}]", outer or hints)
        return
    for argument in typing.get_args(kind):
        for item in value if isinstance(value, list) else [value]:
            _refuse_unknown_keys(item, argument, place, outer)
