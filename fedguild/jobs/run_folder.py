"""Starting a run folder, or returning to it, without ever overwriting another run."""

import dataclasses
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedguild.crypto.randomness import digest
from fedguild.errors import InputError
from fedguild.jobs.job import Job
from fedguild.messages.session import RUN_ID_BYTES
from fedguild.runtime.journal import Journal

STATE_FOLDER = "state"


@dataclasses.dataclass(frozen=True)
class RunCover:
    run: bytes
    job: bytes


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path
    run: bytes
    journal: Journal

    @property
    def started(self) -> bool:
        """Whether members have joined. Until then nothing is lost by starting again."""
        return (self.path / "ledger" / "cover").exists()


@contextmanager
def open_run(job: Job[Any], out: Path, *, resume: bool) -> Iterator[RunFolder]:
    journal = Journal(out / STATE_FOLDER)
    if out.exists() and not journal.folder.is_dir() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty and holds no run: choose another --out")
    journal.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(journal.folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another fedguild is running in {out}") from error
    with lock:
        cover = journal.find("run", RunCover)
        if cover and RunFolder(out, cover.run, journal).started:
            if not resume:
                raise InputError(
                    f"{out} already holds a run: add --resume, or choose another --out"
                )
            if cover.job != _fingerprint(job):
                raise InputError(f"{job.path} has changed since the run in {out} began")
        else:
            cover = RunCover(secrets.token_bytes(RUN_ID_BYTES), _fingerprint(job))
            journal.put("run", cover)
        yield RunFolder(out, cover.run, journal)


def _fingerprint(job: Job[Any]) -> bytes:
    """All that decides the result. Paths, timeout, cipher and the way to the chain may change."""
    members = sorted(
        (m.name, m.id or "", m.label or "", m.max_weight or 0) for m in job.file.members
    )
    file = job.file
    settings = file.task, file.rounds, file.compression, file.privacy, file.public is None
    return digest(settings, members, job.options)
