"""What each party learns from a keyboard job."""

from typing import Any

from fedguild.jobs.job import Job
from fedguild.jobs.who_learns import EVERYONE, SERVER, Learned, from_sums


def who_learns(job: Job[Any]) -> list[Learned]:
    private, options = job.privacy is not None, job.options
    sums = [f"each round's update, the number of {'users' if private else 'words'}"]
    outputs = ["The vocabulary"]
    if options.new_words:
        sums.append("votes on new words" if private else "the users of each new word")
        sums.append("votes on their capitals")
        outputs.append("the new words that many users type")
    if options.counts_ngrams(private):
        sums.append("votes on runs of up to three words")
        outputs.append("the counts of common phrases")
        if private and job.file.public:
            sums.append("votes on the head's weights")
    learned = [
        Learned(EVERYONE, ", and ".join(outputs)),
        *from_sums(
            members=len(job.names),
            private=private,
            sums=f"{', '.join(sums)}, and hits on held-out lines",
            without_noise="Which words each round's batch holds, and any memorised lines",
        ),
    ]
    if options.new_words and not private:
        rare = "Of each rarer word, under a pseudonym, its rough length and its number of users"
        learned.append(Learned(SERVER, rare))
    return learned
