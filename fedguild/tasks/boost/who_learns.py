"""What each party learns from boosting, under either protocol."""

from fedguild.jobs.job import Job
from fedguild.jobs.who_learns import EVERY_MEMBER, Learned, from_alignment, from_shares
from fedguild.mpc.outputs import Audience
from fedguild.tasks.boost.boosting import BoostOptions
from fedguild.tasks.boost.outputs import FURTHER_OUTPUTS, OUTPUTS

_SHAPES = "The number of classes, and each member's numbers of columns and of possible splits"


def who_learns(job: Job[BoostOptions]) -> list[Learned]:
    if job.options.protocol == "shares":
        return from_shares(job, (*OUTPUTS, *FURTHER_OUTPUTS), _SHAPES)
    holder = str(job.label_holder)
    return [
        *from_alignment(),
        Learned(EVERY_MEMBER, _SHAPES),
        Learned(EVERY_MEMBER, "Which member splits each node, and its own splits"),
        Learned(EVERY_MEMBER, "When to stop, and its own splits' shares of the gain"),
        *(
            Learned(holder if each.audience is Audience.LABEL_HOLDER else EVERY_MEMBER, each.name)
            for each in FURTHER_OUTPUTS
        ),
        Learned(holder, "The leaf values, and which rows go left at each split"),
        Learned(holder, "Each held-out row's side at every split", leak="secureboost"),
        Learned(
            holder,
            "The row count and gradient sums of each possible split, "
            "which give the order of the rows in the partners' columns",
            leak="secureboost",
        ),
        Learned(
            "Each partner",
            "Which rows share each inner node, which gives much of the labels",
            leak="secureboost",
        ),
    ]
