"""The server side of a job, on any Flower Grid."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flwr.serverapp import Grid

from fedguild import wire
from fedguild.errors import FedguildError
from fedguild.jobs.job import Job
from fedguild.jobs.pay import pay_in_words, pay_terms
from fedguild.jobs.registry import load_task
from fedguild.jobs.same_data import stop_at_changed_data
from fedguild.jobs.summary import SUMMARY_FILE, PrivacySpent, Summary
from fedguild.jobs.task import Horizontal, Noise
from fedguild.jobs.weaker_modes import NO_PRIVACY_NOTE, weaker_mode_notes
from fedguild.ledger.records import PrivacyTerms
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.relay import Findings
from fedguild.messages.session import Assignment, Hello
from fedguild.models.metrics import lift
from fedguild.privacy.plan import plan_privacy
from fedguild.runtime.channel import Channel
from fedguild.runtime.curves import Curves
from fedguild.runtime.display import Display
from fedguild.runtime.journal import Journal
from fedguild.runtime.message_parts import MessageParts
from fedguild.runtime.policy import SMALLEST_SAFE_COHORT, Roster
from fedguild.strategies.horizontal.private_sum import PrivateSum, spent_before_restart
from fedguild.strategies.horizontal.secure_sum import SecureSum
from fedguild.strategies.horizontal.server import HorizontalServer
from fedguild.strategies.settlement import Settlement
from fedguild.strategies.vertical.relay import run_vertical


def coordinate(
    job: Job[Any], grid: Grid, roster: Roster, journal: Journal, display: Display
) -> Summary:
    """Run the job, or what is left of it, and write its summary."""
    folder, run = journal.run_folder, journal.manifest.run
    file, protocol = job.file, load_task(job.file.task).protocol(job.options)
    assignment = assignment_of(job)
    channel = Channel(
        grid,
        hello_of(job, journal),
        assignment,
        timeout=file.timeout,
        warn=display.warn,
        roster=roster,
    )
    if (folder / SUMMARY_FILE).exists():
        stop_at_changed_data(channel.gather(job.names)[1])
        LedgerWriter(folder).flush_or_warn(display.warn)
        return Summary.load(folder)
    accounts = {name: roster[name].account for name in job.names}
    display.progress("Members are reading their data")
    greetings, problems = channel.gather(job.names)
    stop_at_changed_data(problems)
    if problems and not (journal.started and isinstance(protocol, Horizontal)):
        raise FedguildError("\n".join(problems))
    for problem in problems:
        display.warn(f"going on without {problem}")
    withholding = [name for name, card in channel.cards.items() if not card.gives_scores]
    display.note(pay_in_words(assignment, private=bool(job.privacy), withholding=withholding))
    settings = file.ledger.relative_to(job.path.parent)
    writer = LedgerWriter.open(folder, settings, run, file.task, accounts, job.public)
    settlement, spent = Settlement(channel, journal, writer), None
    noisy = protocol if isinstance(protocol, Horizontal) else protocol.noise
    if job.privacy and noisy:
        settlement.privacy = PrivacyTerms(job.privacy.epsilon, job.privacy.delta, noisy.unit)
    if isinstance(protocol, Horizontal):
        findings, spent = _train(job, protocol, settlement, greetings, display)
    else:
        findings, spent = _relay(job, assignment, protocol.noise, settlement, greetings, display)
    summary = Summary(
        file.task,
        dict(findings.metrics),
        spent,
        findings.rounds,
        channel.round_trips,
        channel.bytes,
        writer.contributions(),
        findings.matched_rows,
        secure_sum=file.secure_sum if isinstance(protocol, Horizontal) else None,
        notes=findings.notes,
        alone=dict(findings.alone),
        lift=dict(lift(findings.metrics, findings.alone)),
        trials=findings.trials,
    )
    with Curves(folder, summary.rounds + 1, tensorboard=file.tensorboard) as curves:
        curves.add(summary.rounds, "final", summary.metrics)
    summary.save(folder)
    writer.flush_or_warn(display.warn)
    return summary


def hello_of(job: Job[Any], journal: Journal) -> Hello:
    return Hello(journal.manifest.run, job.privacy.budget if job.privacy else None)


def assignment_of(job: Job[Any]) -> Assignment:
    file, options = job.file, wire.encode(job.options)
    return Assignment(file.task, options, job.names, job.label_holder, file.rounds, pay_terms(job))


def _relay(
    job: Job[Any],
    assignment: Assignment,
    noise: Noise | None,
    settlement: Settlement,
    greetings: Mapping[str, MessageParts],
    display: Display,
) -> tuple[Findings, PrivacySpent | None]:
    if job.privacy:
        settlement.journal.put("members-add-noise", True)
    findings = run_vertical(settlement.channel, greetings, settlement, assignment, display)
    if noise is None:
        return findings, None
    if job.privacy is None or findings.epsilon is None:
        return replace(findings, notes=(*findings.notes, NO_PRIVACY_NOTE.format(unit="user"))), None
    main = noise.spending(job.privacy.budget).releases[-1]
    mechanism = "laplace" if main.laplace else "gaussian"
    return findings, PrivacySpent(
        findings.epsilon, job.privacy.delta, noise.unit, mechanism, main.noise_multiplier
    )


def _train(
    job: Job[Any],
    protocol: Horizontal[Any],
    settlement: Settlement,
    greetings: Mapping[str, MessageParts],
    display: Display,
) -> tuple[Findings, PrivacySpent | None]:
    file, smallest_cohort = job.file, min(SMALLEST_SAFE_COHORT, len(job.names))
    secure_sum = SecureSum(settlement.channel, file.secure_sum, smallest_cohort)
    schedule, private, spent = protocol.schedule(job), None, None
    if job.privacy:
        plan = plan_privacy(job.privacy, schedule, earlier=spent_before_restart(settlement.journal))
        private = PrivateSum(secure_sum, plan, settlement.journal)
    server = HorizontalServer(
        display,
        secure_sum,
        settlement,
        schedule,
        greetings,
        private,
        file.compression,
        unit=protocol.unit,
        public=job.public,
        tensorboard=file.tensorboard,
    )
    report = protocol.coordinate(server, job)
    if private:
        settings, noise = private.plan.settings, private.plan.first_round.noise_multiplier
        recorded = settlement.previous.outcome.epsilon if settlement.previous else None
        epsilon = max(private.epsilon, recorded or 0.0)
        spent = PrivacySpent(epsilon, settings.delta, protocol.unit, settings.mechanism, noise)
    notes = (*report.notes, *weaker_mode_notes(job, settlement.writer, protocol.unit))
    return Findings(dict(report.metrics), rounds=server.rounds_done, notes=notes), spent
