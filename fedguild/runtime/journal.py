"""The server's durable notes on a run, from which it resumes."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from fedguild import files
from fedguild.errors import InputError
from fedguild.messages.session import RUN_ID_BYTES
from fedguild.wire import tagged

T = TypeVar("T")

STATE_FOLDER = "state"
# Deleting a note could lose the account of the privacy spent.
_REMEDY = "Put back a copy of it, or run the job again in a new folder"


@tagged("RunCover")
class RunManifest:
    """The run's id, and the hash of the settings that decide its result, and its task's version."""

    run: bytes
    job: bytes
    version: int = 1


@dataclass(frozen=True)
class Journal:
    """`folder` lies directly in the run's folder."""

    folder: Path

    @property
    def run_folder(self) -> Path:
        return self.folder.parent

    @property
    def manifest(self) -> RunManifest:
        return files.load(self.folder / "run.msgpack", RunManifest, remedy=_REMEDY)

    @property
    def started(self) -> bool:
        """Whether a round is finished or privacy is spent. Until then a rerun loses nothing."""
        return any(self.has(name) for name in ("checkpoint", "started")) or self._has_spent

    @property
    def private(self) -> bool:
        """Whether the run has spent privacy, or its members keep that account themselves."""
        return self._has_spent or self.has("members-add-noise")

    @property
    def _has_spent(self) -> bool:
        """Also in an attempt under an older protocol."""
        return self.has("privacy") or self.has("earlier-privacy")

    def locked(self) -> AbstractContextManager[object]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"another fedguild is running in {self.run_folder}") from error

    def begin(self, settings_hash: bytes, version: int = 1, run: bytes | None = None) -> None:
        """Start a run under a new id. Of an earlier attempt, only the privacy it spent is kept."""
        if self.has("privacy"):
            (self.folder / "privacy.msgpack").replace(self.folder / "earlier-privacy.msgpack")
        for path in self.folder.glob("*.msgpack"):
            if path.stem not in ("run", "earlier-privacy"):
                path.unlink()
        self.put(
            "run", RunManifest(run or secrets.token_bytes(RUN_ID_BYTES), settings_hash, version)
        )

    def find(self, name: str, kind: type[T]) -> T | None:
        path = self.folder / f"{name}.msgpack"
        return files.load(path, kind, remedy=_REMEDY) if path.exists() else None

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.msgpack").exists()

    def put(self, name: str, value: object) -> None:
        files.store(self.folder / f"{name}.msgpack", value)

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.msgpack").unlink(missing_ok=True)

    def once(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """The dataclass that `compute` gave the first time, also after a resume."""
        value = self.find(name, kind)
        if value is None:
            value = compute()
            self.put(name, value)
        return value
