"""Two toy tasks, one for each engine, so that the engines are tested apart from any real task."""

from dataclasses import dataclass

import numpy as np

from fedguild import files
from fedguild.clients.learner import Learner, Updates
from fedguild.jobs import registry
from fedguild.jobs.task import Relay, Report, Rows, Task
from fedguild.messages.relay import Findings
from fedguild.models.optimisers import Optimiser
from fedguild.privacy.settings import Schedule
from fedguild.strategies.course import Course, Validation

TARGET = np.array([1.0, -2.0, 3.0])


@dataclass(frozen=True)
class Options:
    size: int = 3


class Points(Learner):
    """Each user is a point, and pulls the model towards it."""

    def __init__(self, seat):
        self.points = np.load(seat.data)

    @property
    def users(self):
        return len(self.points)

    def updates(self, lesson, users, per_user):
        yield Updates(self.points[users] - lesson.model["centre"])

    def answer(self, question, per_user):
        yield Updates(np.resize(self.points, (self.users, question.open(Options).size)))

    def finish(self, lesson):
        pass


def find_centre(guild, job):
    def validate(model):
        loss = float(np.sum((model["centre"] - TARGET) ** 2))
        return Validation(loss, loss, "loss")

    course = Course(
        {"centre": np.zeros(3)},
        Optimiser(learning_rate=0.2, momentum=0.3),
        validate,
        gradient=lambda model, _: 2 * (model["centre"] - TARGET),
    )
    model = guild.train(course, job.options)
    tally = guild.tally(job.options, job.options.size, clip=10, share=0.1)
    return Report({"loss": validate(model).loss, "tally": float(tally.vector.sum())})


def schedule(job):
    return Schedule(job.file.rounds or 6, clip=4.0, tally_share=0.1, scored=True)


@dataclass(frozen=True)
class Count:
    value: int
    secret: str = "only for members"


async def count_together(link, seat):
    state = seat.restore(Count) or Count(0)
    for step in range(state.value + 1, 5):
        link.send(link.others[0], Count(step))
        assert await link.receive(link.others[0], Count) == Count(step)
        seat.save(step, Count(step))
    files.store(seat.folder / "part", Count(4))
    return Findings({"resumed_at": state.value}, scores={seat.name: 1.0}, files=("part",))


def register(monkeypatch):
    """The toys take the places of "keras" and "align"."""
    tasks = {
        "keras": Task(Options, "", lambda _: Rows(Points, schedule, find_centre)),
        "align": Task(Options, "", lambda _: Relay(count_together)),
    }

    def import_module(name):
        return type("Module", (), {"TASK": tasks[name.rpartition(".")[2]]})

    monkeypatch.setattr(registry, "import_module", import_module)


def write_job(folder, points, task="keras", caps=None, **keys):
    members = []
    for name, rows in points.items():
        np.save(folder / f"{name}.npy", rows)
        members.append({"name": name, "data": f"{name}.npy", "max_weight": (caps or {}).get(name)})
    files.write_toml(folder / "job.toml", {"task": task, "members": members, **keys})
    return folder / "job.toml"


def around(centre, users, seed=0):
    return centre + np.random.default_rng(seed).normal(size=(users, 3))
