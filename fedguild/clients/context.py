"""A member's place in one job: its own data and folder, and what it was told of the job."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from fedguild import files
from fedguild.data.data_set import DataSet
from fedguild.data.reading import Reading
from fedguild.data.tables import NO_HABITS, Habits
from fedguild.errors import RefusalError
from fedguild.privacy.accounting import Release
from fedguild.privacy.settings import Budget
from fedguild.runtime.display import printable
from fedguild.runtime.policy import Policy

if TYPE_CHECKING:
    from fedguild.data.shared_rows import SharedRows

Options = TypeVar("Options")
T = TypeVar("T")

# The entries of `allow` that the run has relied on, one a line.
LEAKS_FILE = "leaks.txt"
READING_FILE = "reading.txt"
# Members are never more than a step or two apart, so all still hold one step in common.
_CHECKPOINTS_KEPT = 4

# What is logged here stays on the member's machine.
reading_log = logging.getLogger("fedguild.reading")


def _no_account(_releases: Sequence[Release]) -> None:
    raise RefusalError("keeps no account of privacy here, so it releases nothing")


@dataclass
class MemberContext(Generic[Options]):
    """`data` and `data_set` come from the member's own policy, never from the server.

    `rounds` is the job's top-level key, if it is set. `budget` is the run's, if it is private.
    A vertical role must `charge` its noisy releases before it sends them.
    """

    policy: Policy
    data: Path
    folder: Path
    members: tuple[str, ...]
    label_holder: str | None
    options: Options
    rounds: int | None = None
    budget: Budget | None = None
    resume_step: int | None = None
    notes: list[str] = field(default_factory=list)
    charge: Callable[[Sequence[Release]], None] = _no_account
    run: bytes = b""
    habits: Habits = NO_HABITS  # of its file, once that has been read
    trial_alignment: "SharedRows | None" = None  # the first trial fit's, for all later fits
    _told: list[str] = field(default_factory=list, init=False)
    _steps: list[int] | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def data_set(self) -> DataSet:
        return self.policy.data_set

    @property
    def id(self) -> str | None:
        return self.data_set.id

    @property
    def label(self) -> str | None:
        return self.data_set.label if self.label_holder in (self.name, None) else None

    @property
    def is_trial(self) -> bool:
        """Whether this fit only tries a setting or a fold, and so ends at its metrics."""
        return False

    @property
    def training_parts(self) -> int:
        """A trial fit leaves out one of so many parts of the training rows. With 1, none."""
        return 1

    @property
    def secret_file(self) -> Path:
        """Holds 32 bytes that all members share, once the server has called `share_secret`."""
        return self.folder / "shared.key"

    def require(self, leak: str, explanation: str | None = None) -> None:
        """Go on only if the policy allows this inherent leak, and state it in the run's summary."""
        self.policy.require(leak)
        if explanation:
            self.notes.append(explanation)
        path = self.folder / LEAKS_FILE
        known = path.read_text().splitlines() if path.exists() else []
        if leak not in known:
            files.write_bytes(path, "\n".join([*known, leak, ""]).encode(), secret=True)

    def tell(self, reading: Reading) -> None:
        """Show the member how its file was read: in short in its log, and in full in its folder."""
        if short := reading.lines(short=True):
            reading_log.info("%s", "\n  ".join(map(printable, [f"{self.name} reads:", *short])))
        for warning in reading.warnings:
            reading_log.warning("%s", printable(f"{self.name}: {warning}"))
        if lines := [*reading.lines(), *(f"Warning: {text}" for text in reading.warnings)]:
            self._told += map(printable, lines)
            content = "\n".join([*self._told, ""]).encode()
            files.write_bytes(self.folder / READING_FILE, content, secret=True)

    def save(self, step: int, state: object) -> None:
        """Checkpoint a dataclass. A job resumes from the last step that every member has saved."""
        files.store(self._checkpoint(step), state, secret=True)
        steps = sorted({*self.saved_steps(), step})
        self._steps = [saved for saved in steps if saved <= step][-_CHECKPOINTS_KEPT:]
        # Later steps belong to an attempt that the other members did not get as far in.
        for stale in set(steps) - set(self._steps):
            self._checkpoint(stale).unlink()

    def restore(self, kind: type[T]) -> T | None:
        """The state to resume from, or None on a fresh start."""
        if self.resume_step is None:
            return None
        remedy = "Delete it and resume, and the job goes on from an earlier step"
        return files.load(self._checkpoint(self.resume_step), kind, remedy=remedy)

    def saved_steps(self) -> list[int]:
        if self._steps is None:
            self._steps = sorted(int(path.stem) for path in self._checkpoints.glob("*.msgpack"))
        return self._steps

    def _checkpoint(self, step: int) -> Path:
        return self._checkpoints / f"{step}.msgpack"

    @cached_property
    def _checkpoints(self) -> Path:
        # Named after the data, so that a changed file starts afresh.
        name = files.file_hash(self.data)[:16] if self.data.is_file() else ""
        return self.folder / "checkpoints" / name
