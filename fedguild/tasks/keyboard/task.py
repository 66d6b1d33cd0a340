"""Next-word prediction from the text of many users, held by several members."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedguild.data.reading import Reading
from fedguild.data.rows_alone import check_rows_alone
from fedguild.data.size import TableSize
from fedguild.data.text import read_typed_text, read_user_lines
from fedguild.errors import InputError
from fedguild.jobs.cost import FLOAT_BYTES, JobCost, Sizes, training_cost
from fedguild.jobs.job import Job
from fedguild.jobs.task import Horizontal, Report, Task
from fedguild.privacy.settings import Schedule
from fedguild.tasks.keyboard import budget
from fedguild.tasks.keyboard.head import HEAD_TOKENS
from fedguild.tasks.keyboard.keyboard import load_keyboard
from fedguild.tasks.keyboard.messages import KeyboardOptions
from fedguild.tasks.keyboard.model import weight_count
from fedguild.tasks.keyboard.template import TEMPLATE
from fedguild.tasks.keyboard.who_learns import who_learns

if TYPE_CHECKING:
    from fedguild.clients.context import MemberContext
    from fedguild.clients.horizontal.learner import Learner
    from fedguild.messages.rounds import RoundInput
    from fedguild.strategies.horizontal.server import HorizontalServer
    from fedguild.strategies.horizontal.spec import TrainingSpec

_NOTABLY_UNKNOWN = 0.15
_NEW_WORDS_NAMED = 8
_FEW_USERS = 300
# For an estimate of the traffic: the language's size.
_BYTES_A_WORD, _COUNT_BYTES_A_BYTE, _MOST_COUNT_BYTES = 12, 3, 1.7e6


def _check(job: Job[KeyboardOptions]) -> None:
    options, named = job.options, {"never_suggest": job.options.never_suggest}
    if options.start is not None and not job.resolve(options.start).is_dir():
        named |= {"start": options.start, "start_vocabulary": options.vocabulary_file}
    elif options.start_vocabulary:
        raise InputError(f"{job.path}: `start_vocabulary` goes with a `start` that is a Keras file")
    for key, name in named.items():
        if name is not None and not job.resolve(name).is_file():
            raise InputError(f"{job.path}: the {key} file {job.resolve(name)} does not exist")
    if not (options.chat or job.public or options.start):
        raise InputError(f"{job.path}: with `chat = false`, name `public` text or a `start`")


def _schedule(job: Job[KeyboardOptions]) -> Schedule:
    options, privacy = job.options, job.privacy
    return Schedule(
        rounds=job.file.rounds
        or (budget.sampling_for(0, privacy)[0] if privacy else budget.ROUNDS),
        statistic_share=budget.statistic_share(
            new_words=options.new_words > 0,
            ngrams=options.counts_ngrams(privacy is not None),
            public=job.public is not None,
        ),
        scored=job.public is not None,
        values=None if options.start else weight_count(*options.sizes),
        fits_users=privacy is not None and privacy.sample_rate is None,
    )


def _cost(job: Job[KeyboardOptions], sizes: Sizes) -> JobCost | None:
    schedule, options = _schedule(job), job.options
    if schedule.values is None:
        return None
    users = sum(size.users or size.rows for size in sizes.values())
    # The census, and two measurements unless the public text stands in for them.
    statistics = [1.0] * (1 if job.privacy and job.file.public else 3)
    language, pairs = _BYTES_A_WORD * float(options.words), budget.pair_candidates(users)
    if options.new_words:
        # Buckets, and with enough users to fill any, the letters and capitals of new words.
        statistics += [max(16 * users, 2**13), *[16 * users, 1] * (users > _FEW_USERS)]
    if options.counts_ngrams(job.privacy is not None):
        statistics += [options.words, 2 * pairs, pairs / 2]
        if job.privacy and job.file.public:
            head = (options.units + 1) * min(HEAD_TOKENS, options.words)
            statistics, language = [*statistics, head, 1], language + FLOAT_BYTES * head
        public = job.public.stat().st_size if job.public and job.public.is_file() else 0
        language += min(_COUNT_BYTES_A_BYTE * public, _MOST_COUNT_BYTES)
    return training_cost(
        job,
        rounds=job.file.rounds
        or (budget.sampling_for(users, job.privacy)[0] if job.privacy else schedule.rounds),
        values=schedule.values,
        model=FLOAT_BYTES * schedule.values + language,
        scored=schedule.scored,
        statistics=statistics,
    )


def _describe(context: "MemberContext[KeyboardOptions]") -> Reading:
    table = read_typed_text(context.data, context.id or "user", context.data_set)
    if context.budget:
        check_rows_alone(table, [context.id or "user", "text"])
    users = len(set(table.keys(context.id or "user")))
    facts = {
        "File": f"{table.path}, {table.cells.form}",
        "Text": f"{len(table):,} lines of {users:,} users",
    }
    return Reading(facts, size=TableSize(len(table), users=users))


def _learner(context: "MemberContext[KeyboardOptions]") -> "Learner":
    from fedguild.tasks.keyboard.member import KeyboardLearner

    return KeyboardLearner(context)


def _coordinate(server: "HorizontalServer", job: Job[KeyboardOptions]) -> Report:
    from fedguild.tasks.keyboard.server import coordinate

    result = coordinate(server, job)
    metrics, notes = {"new_words": float(len(result.new_words))}, []
    if measured := result.measurement:
        before, after = measured.before, measured.after
        metrics = {
            "top1": after.top1,
            "top3": after.top3,
            "keystrokes_saved": after.keystrokes_saved,
            "unknown_words": after.unknown,
            "start_top1": before.top1,
            "start_top3": before.top3,
            **metrics,
        }
        notes.append(f"Recall is measured on {measured.measured_on}.")
        if after.unknown > _NOTABLY_UNKNOWN and not job.public:
            notes.append(
                f"{after.unknown:.0%} of the words are not in the vocabulary. "
                "Set `public` to text that is more like the members'."
            )
    else:
        notes.append("Recall is not measured: users have too few lines, and none are `public`.")
    if result.new_words:
        named = ", ".join(result.new_words[:_NEW_WORDS_NAMED])
        notes.append(f"The commonest new words from the members' text are: {named}")
    if server.privacy and result.spent_before.releases:
        in_all = result.spent_before.plus(*server.privacy.account.spending.releases)
        metrics["epsilon_in_all"] = in_all.epsilon(server.privacy.plan.settings.delta)
        notes.append(
            "With the runs that it continues, this model has cost a user who was in all of them "
            f"epsilon {metrics['epsilon_in_all']:.2f}."
        )
    return Report(metrics, tuple(notes))


def _scored_training(
    context: "MemberContext[KeyboardOptions]", given: "RoundInput", public: Path | None, _label: str
) -> "TrainingSpec | None":
    from fedguild.tasks.keyboard.validation import scored_training

    private = context.budget is not None
    return scored_training(given, public, context.options, private) if public else None


def _compare(job: Job[KeyboardOptions], run: Path) -> dict[str, dict[str, float]]:
    from fedguild.runtime.display import Display
    from fedguild.tasks.keyboard.baselines import baselines
    from fedguild.tasks.keyboard.start import prepare
    from fedguild.tasks.keyboard.text import PublicText, pooled, split_user

    private, trained = job.privacy is not None, load_keyboard(run)
    members = [
        pooled(map(split_user, read_user_lines(job.data(m), m.id or "user", m.data_set).values()))
        for m in sorted(job.file.members, key=lambda member: member.name)
    ]
    start = prepare(job, PublicText.read(job.public) if job.public else None, Display()).keyboard
    steps = budget.ROUNDS if private else _schedule(job).rounds * job.options.local_steps
    count = (KeyboardOptions() if private else job.options).member_rows(len(members))
    recalls = baselines(start, trained, members, steps, count)
    return {name: {"top1": r.top1, "top3": r.top3} for name, r in recalls.items()}


TASK = Task(
    options=KeyboardOptions,
    template=TEMPLATE,
    protocol=lambda _: Horizontal(_learner, _schedule, _coordinate, "user", _scored_training),
    compare=_compare,
    who_learns=who_learns,
    cost=_cost,
    describe=_describe,
    check=_check,
    version=2,
    file_options=("never_suggest",),
)
