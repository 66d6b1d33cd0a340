"""What each party learns from a job. A task declares it, and a member reads it before approving."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fedguild.jobs.job import Job
from fedguild.mpc.outputs import Audience, Output

SERVER = "The server"
EVERY_MEMBER = "Every member"
EVERYONE = "The server and every member"
EACH_OF_ITS_OWN = "Each member, of its own columns"


@dataclass(frozen=True)
class Learned:
    """`leak` is the entry of `allow` without which the members in `consenting`, or all, refuse."""

    who: str
    what: str
    leak: str | None = None
    consenting: tuple[str, ...] | None = None

    def needs_consent_of(self, member: str) -> bool:
        return self.leak is not None and (self.consenting is None or member in self.consenting)


IN_ANY_JOB = (
    Learned(SERVER, "Who writes to whom, when and how much"),
    Learned(SERVER, "On a resume, also after the end: whether a member's data has changed"),
    Learned(EVERYONE, "The summary's metrics, and each member's score and share"),
    Learned(
        "Whoever reads the chain",
        "The members' names, and each round's shares, scores, epsilon, quality and model hash",
    ),
)


def from_alignment(*, count_only: bool = False) -> list[Learned]:
    counts = Learned(EVERYONE, "How many ids each member has, and how many all of them hold")
    return [counts] if count_only else [counts, Learned(EVERY_MEMBER, "The ids that all hold")]


def from_shares(job: Job[Any], outputs: Iterable[Output], shapes: str) -> list[Learned]:
    """For a task that aligns its rows and then opens these outputs, knowing these shapes."""
    from fedguild.clients.vertical.pair import pair_among

    pair = pair_among(job.names, str(job.label_holder), job.options.computing_partner)
    audiences = {
        Audience.EVERY_MEMBER: EVERY_MEMBER,
        Audience.LABEL_HOLDER: pair[0],
        Audience.COMPUTING_PAIR: " and ".join(pair),
        Audience.OWNER: EACH_OF_ITS_OWN,
    }
    learned = [*from_alignment(), Learned(EVERY_MEMBER, shapes)]
    learned += [Learned(audiences[output.audience], output.name) for output in outputs]
    if others := [name for name in job.names if name not in pair]:
        colluding = f"{' and '.join(pair)}, if they collude"
        learned.append(Learned(colluding, f"The columns of {', '.join(others)}"))
    return learned


def from_sums(*, members: int, private: bool, sums: str, without_noise: str) -> list[Learned]:
    """For training through the secure sum. `without_noise` says what exact sums give away."""
    learned = [
        Learned(SERVER, f"Sums over the members, {'with' if private else 'without'} noise: {sums}"),
        Learned(EVERYONE, "Each round's model"),
        Learned(EVERY_MEMBER, "If the job is scored, each round's sum and any public file"),
    ]
    if not private:
        projection = "If the job is scored, one projection of each member's update in each round"
        learned += [Learned(EVERYONE, without_noise), Learned(EVERYONE, projection)]
    if members == 2:
        learned.append(Learned(EVERY_MEMBER, "The other's part of every sum"))
    return learned
