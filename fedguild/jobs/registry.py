"""The tasks by name, imported when first used, and the reading of a job file."""

from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from fedguild import files
from fedguild.data.validation import ValidationOptions
from fedguild.errors import InputError
from fedguild.jobs.job import Job, JobFile
from fedguild.jobs.task import Task, Vertical
from fedguild.ledger.records import APP_TASK
from fedguild.privacy.settings import Privacy

# Each task's registration, as "module:name".
TASKS = {
    "keyboard": "fedguild.tasks.keyboard.task:TASK",
    "keras": "fedguild.tasks.keras.task:TASK",
    "align": "fedguild.tasks.align.task:TASK",
    "linear": "fedguild.tasks.regression.task:LINEAR",
    "logistic": "fedguild.tasks.regression.task:LOGISTIC",
    "boost": "fedguild.tasks.boost.task:TASK",
    "scorecard": "fedguild.tasks.scorecard.task:TASK",
    "transfer": "fedguild.tasks.transfer.task:TASK",
    "recommend": "fedguild.tasks.recommend.task:TASK",
}


def check_task(name: str, prefix: str = "") -> None:
    if name not in (*TASKS, APP_TASK):
        raise InputError(f"{prefix}unknown task {name[:40]!r}; {files.nearest(name, TASKS)}")


def load_task(name: str) -> Task[Any]:
    check_task(name)
    task: Task[Any] = resolve_name(TASKS.get(name, "fedguild.jobs.app_task:TASK"))
    return task


def template_of(name: str) -> str:
    """A task that has a template.py beside its registration need not be loaded for it."""
    folder, found, registration = TASKS.get(name, "").partition(".task:")
    if found and find_spec(f"{folder}.template"):
        return str(resolve_name(f"{folder}.template:{registration.replace('TASK', 'TEMPLATE')}"))
    return load_task(name).template


def read_job(path: Path) -> Job[Any]:
    return job_of(path, files.read_toml(path, JobFile))


def job_of(path: Path, file: JobFile) -> Job[Any]:
    check_task(file.task, f"{path}: ")
    task = load_task(file.task)
    options = files.convert(_model_table(file, task), task.options, place=f"{path}, [model]")
    protocol = task.protocol(options)
    noiseless = isinstance(protocol, Vertical) and protocol.noise is None
    if noiseless and (file.privacy or file.compression > 1):
        raise InputError(
            f"{path}: [privacy] and compression apply to members that hold different rows, "
            f"not to this {file.task} job"
        )
    job = Job(path, file, options, None if noiseless else _privacy(file))
    if job.privacy and job.privacy.mechanism == "ftrl" and file.compression > 1:
        raise InputError(f'{path}: mechanism "ftrl" cannot be combined with compression')
    if job.public and not job.public.is_file():
        raise InputError(f"{path}: the public file {job.public} does not exist")
    if task.check:
        task.check(job)
    return job


def _model_table(file: JobFile, task: Task[Any]) -> dict[str, Any]:
    """Where a task takes lists of values, they go under `choices`, and each key gets its first."""
    if not issubclass(task.options, ValidationOptions):
        return file.model
    lists = {key: value for key, value in file.model.items() if isinstance(value, list)}
    single = {key: value for key, value in file.model.items() if key not in lists}
    firsts = {key: values[0] for key, values in lists.items() if values}
    return single | firsts | {"choices": {k: v for k, v in lists.items() if len(v) != 1}}


def _privacy(file: JobFile) -> Privacy | None:
    if isinstance(file.privacy, Privacy):
        return file.privacy
    return None if file.privacy is False else Privacy()
