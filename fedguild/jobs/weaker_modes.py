"""What a summary says of the weaker modes in which a horizontal job has run."""

from collections.abc import Iterator
from typing import Any

from fedguild.jobs.job import Job
from fedguild.ledger.records import APP_TASK
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.settlement import GRADIENT, PRIVATE_GRADIENT
from fedguild.runtime.policy import majority_of

NO_PRIVACY_NOTE = (
    "This run had no differential privacy: its sums and its model can give away any one {unit}."
)


def weaker_mode_notes(job: Job[Any], writer: LedgerWriter, unit: str) -> Iterator[str]:
    """From the signed rounds, so that those before a resume count too."""
    outcomes = [writer.stored(index + 1).outcome for index in range(writer.count())]
    methods = {outcome.method for outcome in outcomes}
    members = len(job.names)
    fewest = min(
        (len(each.participants) for each in outcomes if each.participants), default=members
    )
    if fewest == 2:
        yield "With two members, each can work out the other's part of every sum."
    if fewest < majority_of(members):
        yield f"A sum held only {fewest} of the {members} members, which hides each of them less."
    if job.file.task == APP_TASK and methods & {GRADIENT, PRIVATE_GRADIENT}:
        yield "Nobody could check the direction of the scores, so the server could steer the pay."
    if GRADIENT in methods:
        yield "The scores showed all parties one projection of each member's update in each round."
    if job.privacy is None:
        yield NO_PRIVACY_NOTE.format(unit=unit)
