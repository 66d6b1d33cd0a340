"""What each party learns from transfer learning."""

from fedguild.jobs.job import Job
from fedguild.jobs.who_learns import EVERYONE, Learned
from fedguild.tasks.transfer.messages import TransferOptions


def who_learns(job: Job[TransferOptions]) -> list[Learned]:
    source, target = str(job.label_holder), "Each target"
    targets = tuple(name for name in job.names if name != source)
    encoders = (job.options.source_encoder, (source,)), (job.options.target_encoder, targets)
    return [
        Learned(EVERYONE, "How many ids each member has, and how many are shared"),
        Learned(source, "The ids that it shares with each target, and the width of each basis"),
        Learned(source, "The metrics on its labels"),
        Learned(target, "The ids that it shares with the source, and the class names"),
        Learned(target, "Sums of the source's predictions for the shared rows: up to 96 a class"),
        Learned(target, 'Each of those predictions; only if "few-shared-rows" is allowed'),
        Learned(target, 'A hint of which labels are wrong; only if "shared-labels" is allowed'),
        *(
            Learned(", ".join(users), f"Its own {file}, which it loads", f"encoder:{file}", users)
            for file, users in encoders
            if file
        ),
    ]
