"""Showing a submitted job on the terminal, from the files that its coordinator writes."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from fedguild.cli.console import live_display, stderr
from fedguild.errors import FedguildError
from fedguild.jobs.queued_run import INTERRUPTED
from fedguild.runtime.display import printable
from fedguild.runtime.job_queue import QueuedJob

_LOOK_SECONDS = 0.2
# Flower colours its log even in a file, and `printable` would leave "[92m" of that.
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class _Tail:
    """Passes on each line that a file gains."""

    def __init__(self, path: Path, show: Callable[[str], object]) -> None:
        self._path, self._show = path, show
        self._position = path.stat().st_size if path.exists() else 0

    def catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._position)
            lines = [line for line in file if line.endswith(b"\n")]
        self._position += sum(map(len, lines))
        for line in lines:
            self._show(printable(_COLOUR.sub("", line[:-1].decode(errors="replace"))))


def launch_and_follow(job: QueuedJob) -> None:
    """Return once the job has finished, or raise what has ended it."""
    tails = [
        _Tail(job.stderr, lambda line: stderr.print(line, soft_wrap=True)),
        _Tail(job.stdout, lambda line: print(line, flush=True)),
    ]
    job.launch()
    parting = (
        f"Job {job.name} goes on. The same command with --resume follows it again, "
        f"and `fedguild cancel {job.queue.folder} {job.name}` stops it."
    )
    with live_display(parting) as display:
        coordinated = True
        while coordinated:
            time.sleep(_LOOK_SECONDS)
            coordinated = job.has_coordinator
            for tail in tails:
                tail.catch_up()
            if progress := job.notice.progress:
                display.progress(progress.text, progress.done, progress.total)
    notice = job.notice
    if notice.is_open:
        raise FedguildError(f"job {job.name} was interrupted. {INTERRUPTED}")
    if notice.state != "finished":
        raise FedguildError(notice.problem or f"job {job.name} is {notice.state}")
