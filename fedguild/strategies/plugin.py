"""What the strategies for users' own Flower apps share: the way in, and the ledger."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from logging import INFO, WARNING
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, MessageType
from flwr.common import log
from flwr.serverapp import Grid

from fedguild.crypto.randomness import digest
from fedguild.errors import FedguildError, InputError
from fedguild.ledger.device_tallies import DEVICES
from fedguild.ledger.records import APP_TASK, MAX_SEATS, LedgerSettings, PrivacyTerms
from fedguild.ledger.writer import LEDGER_FOLDER, LedgerWriter
from fedguild.messages.rounds import Model
from fedguild.messages.session import RUN_ID_BYTES, Hello
from fedguild.privacy.settings import Budget
from fedguild.runtime.arrays import model_of, record_of
from fedguild.runtime.channel import Channel
from fedguild.runtime.journal import Journal
from fedguild.runtime.local_grid import LocalGrid
from fedguild.runtime.policy import majority_of
from fedguild.runtime.rosters import commonest_roster
from fedguild.strategies.devices.committee import check_caps, find_members
from fedguild.strategies.horizontal.cohorts import TooFewMembersError
from fedguild.strategies.quorum import catch_up
from fedguild.strategies.settlement import Settlement
from fedguild.strategies.signable import signable_settings
from fedguild.strategies.submitted import SUBMITTED
from fedguild.wire import Array

# Not a job's "state", so that a job never takes this folder, and the homes in it, for its own.
STATE_FOLDER = "strategy-state"
# Flower simulates two nodes by default, and no more would ever come.
_SIMULATE = 'In a simulation, give `flwr run` more with --federation-config "num-supernodes=N"'


@dataclass(frozen=True)
class Ledger:
    """Where a strategy records its rounds; `fedguild report FOLDER` reads them back.

    gradient: the gradient of the validation loss at a model, on a batch that changes with the
        round number. With it members are paid by their scores, without it for taking part.
    max_examples: the most examples that one member may count. Scores need it.
    validation: the file of the validation data. Its hash is recorded before the first round.
    """

    folder: Path | str
    gradient: Callable[[ArrayRecord, int], ArrayRecord] | None = None
    max_examples: float | None = None
    settings: LedgerSettings = field(default_factory=LedgerSettings)
    validation: Path | str | None = None

    def __post_init__(self) -> None:
        if self.gradient and not self.max_examples:
            raise InputError("scores need max_examples, or members would be paid for claiming more")

    def check_bound(self, clip_norm: float | None) -> None:
        if self.gradient and not clip_norm:
            raise InputError("scores need a clip_norm, or members would be paid for scaling up")

    def flat_gradient(self, model: Model, round: int) -> Array:
        gradient = model_of(self.gradient(record_of(model), round)) if self.gradient else {}
        fits = [gradient[name].size == a.size for name, a in model.items() if name in gradient]
        if gradient and not (fits and all(fits)):
            raise InputError(
                "the ledger's gradient must have the names and sizes of the model's arrays. "
                f"It begins with {list(gradient)[:3]}, and the model with {list(model)[:3]}"
            )
        # Arrays that have no gradient, such as BatchNorm statistics, may be left out.
        return np.concatenate(
            [gradient.get(name, np.zeros(a.shape)).ravel() for name, a in model.items()]
        )


@contextmanager
def open_run(
    grid: Grid,
    nodes: int,
    timeout: float,
    ledger: Ledger | None,
    *,
    budget: Budget | None = None,
    unit: str = "node",
    settings: object = None,
    resume: bool = False,
    check: Callable[[Channel], None] = lambda _: None,
    message_types: Sequence[str] = (MessageType.TRAIN,),
    nodes_come_and_go: bool = False,
    on_devices: bool = False,
) -> Iterator[tuple[Channel, Settlement | None]]:
    """Greet and `check` the nodes, then open the ledger or return to it with equal `settings`.

    If `nodes_come_and_go`, members that are away get seats on the ledger too, and rounds wait for
    their signatures: call `catch_up` before each round. `on_devices`, the channel's members are
    the committee, and it has their roster.
    """

    def greet(run: bytes) -> Channel:
        _wait_for_nodes(grid, nodes, timeout)
        channel = Channel(
            grid,
            Hello(run, budget),
            timeout=timeout,
            warn=partial(log, WARNING, "%s"),
            introduces_all=not nodes_come_and_go,
        )
        _greet_first(channel, message_types)
        if on_devices:
            find_members(channel)
        elif channel.devices:
            raise InputError("some nodes are devices, which need a strategy with devices=Devices()")
        if channel.roster and ledger:
            check_caps(channel.roster)
        check(channel)
        return channel

    if job := SUBMITTED.get():
        job.check(budget, scored=bool(ledger and ledger.gradient))
        own, resume = ledger or Ledger(job.folder), True
        ledger = replace(own, folder=job.folder, settings=job.settings, validation=job.public)
    if ledger is None:
        if resume:
            raise InputError("resume needs a ledger, whose folder holds the checkpoint")
        yield greet(secrets.token_bytes(RUN_ID_BYTES)), None
        return
    folder, terms = Path(ledger.folder), (ledger.settings.base_share, ledger.settings.quorum)
    journal = Journal(folder / STATE_FOLDER)
    settings_hash = digest(settings, terms, ledger.max_examples, ledger.gradient is None)
    with journal.locked():
        if not (journal.started or (folder / LEDGER_FOLDER).exists()):
            journal.begin(settings_hash, run=job.hello.run if job else None)
        elif not (resume and journal.has("run")):
            hint = "start with resume=True, or " if settings and journal.has("run") else ""
            raise InputError(f"{folder} already holds a run: {hint}choose another folder")
        elif journal.manifest.job != settings_hash:
            raise InputError(f"the settings have changed since the run in {folder} began")
        channel = greet(journal.manifest.run)
        accounts = job.accounts if job else _accounts(channel, journal, nodes_come_and_go)
        if nodes_come_and_go:
            channel.seats = accounts
        validation = Path(ledger.validation) if ledger.validation else None
        signable = signable_settings(ledger.settings, channel, accounts, folder)
        task = DEVICES if on_devices else APP_TASK
        writer = LedgerWriter.open(folder, signable, channel.run, task, accounts, validation)
        if job:
            job.begin(channel)
        journal.put("started", True)
        privacy = PrivacyTerms(budget.epsilon, budget.delta, unit) if budget else None
        yield channel, Settlement(channel, journal, writer, privacy=privacy)
        try:
            catch_up(channel)
        except TooFewMembersError as error:
            if not writer.count():
                raise
            log(WARNING, "The ledger ends early: %s. Use resume=True once they are back", error)
        writer.flush_or_warn(channel.warn)


def _accounts(channel: Channel, journal: Journal, seat_the_absent: bool) -> dict[str, str]:
    """The ledger's members, which are fixed when the run begins."""
    if journal.started:
        accounts = {m.name: m.account for m in LedgerWriter(journal.run_folder).terms.seats}
        for name in channel.cards.keys() - accounts.keys():
            del channel.cards[name], channel.nodes[name]
        return accounts
    if homeless := sorted(name for name, card in channel.cards.items() if not card.account):
        raise FedguildError(f'a ledger needs a "home" in every node_config; {homeless[0]} has none')
    present = {name: card.account for name, card in channel.cards.items()}
    if not seat_the_absent:
        return present
    roster = {member.name: member.account for member in commonest_roster(channel).members}
    smallest_cohort = min(card.smallest_cohort for card in channel.cards.values())
    if max(len(present), smallest_cohort) >= majority_of(len(roster)):
        return roster | present
    # These few can train among themselves, but could never make a quorum of the roster.
    log(WARNING, "Most of the roster is away, so only the %s connected get seats", len(present))
    return present


def _wait_for_nodes(grid: Grid, nodes: int, timeout: float) -> None:
    deadline = time.monotonic() + (0 if isinstance(grid, LocalGrid) else timeout)
    told = None
    while (connected := len(list(grid.get_node_ids()))) < nodes:
        if time.monotonic() >= deadline:
            raise TooFewMembersError(
                f"{nodes} nodes are needed and {connected} are connected; "
                "a secure sum of fewer than 3 does not hide its members from each other"
            )
        if connected != told:
            told = connected
            log(INFO, "Waiting for nodes: %s of %s are connected. %s", connected, nodes, _SIMULATE)
        time.sleep(1)


def _greet_first(channel: Channel, message_types: Sequence[str]) -> None:
    """Greet by the first type that the app handles. Of many nodes, most wait until sampled."""
    for channel.message_type in message_types:
        welcomed, failures = channel.greet(islice(channel.grid.get_node_ids(), MAX_SEATS))
        if welcomed or channel.devices or not any(map(lacks_handler, failures.values())):
            break
    if failures and not (welcomed or channel.devices):
        reason = min(failures.values())
        lacking = "a handler for this message" if lacks_handler(reason) else "the mod, as its first"
        raise TooFewMembersError(
            f"no node opened a session. Does the ClientApp have {lacking}? {reason}"
        )


def lacks_handler(reason: str) -> bool:
    """Whether a node failed as Flower's ClientApp does for a type that it has no function for."""
    return "function registered" in reason
