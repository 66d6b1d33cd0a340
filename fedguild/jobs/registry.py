"""The tasks by name, imported when first used, and the reading of a job file."""

from importlib import import_module
from pathlib import Path
from typing import Any

from fedguild import files
from fedguild.errors import InputError
from fedguild.jobs.job import Job, JobFile
from fedguild.jobs.task import Relay, Task

TASKS = (
    "keyboard",
    "keras",
    "align",
    "linear",
    "logistic",
    "boost",
    "scorecard",
    "transfer",
    "recommend",
)


def load_task(name: str) -> Task[Any]:
    if name not in TASKS:
        raise InputError(f"unknown task {name[:40]!r}; {files.nearest(name, TASKS)}")
    task: Task[Any] = import_module(f"fedguild.jobs.tasks.{name}").TASK
    return task


def read_job(path: Path) -> Job[Any]:
    file = files.read_toml(path, JobFile)
    if file.task not in TASKS:
        raise InputError(f"{path}: unknown task {file.task!r}; {files.nearest(file.task, TASKS)}")
    task = load_task(file.task)
    job = Job(path, file, files.convert(file.model, task.options, place=f"{path}, [model]"))
    if isinstance(task.protocol(job.options), Relay) and (file.privacy or file.compression > 1):
        raise InputError(
            f"{path}: [privacy] and compression apply to members that hold different rows, "
            f"not to this {file.task} job"
        )
    if file.privacy and file.privacy.mechanism == "ftrl" and file.compression > 1:
        raise InputError(f'{path}: mechanism "ftrl" cannot be combined with compression')
    if job.public and not job.public.is_file():
        raise InputError(f"{path}: the public file {job.public} does not exist")
    if task.check:
        task.check(job)
    return job
