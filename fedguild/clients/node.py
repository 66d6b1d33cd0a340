"""A member while it answers one message: its session, its policy and what may leave it."""

import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict

from fedguild import files
from fedguild.crypto.identity import Identity, PublicIdentity
from fedguild.crypto.randomness import digest
from fedguild.errors import InputError, ProtocolError, RefusalError
from fedguild.messages.session import COORDINATOR, Assignment, Card, Failure, Hello, Introductions
from fedguild.messages.settlement import SCORES_LEAK, UNCHECKED_SCORES
from fedguild.messages.sums import SumSpec
from fedguild.privacy.settings import Budget
from fedguild.runtime.home import ERROR_FILE, Home
from fedguild.runtime.message_parts import RECORD_KEY, MessageParts
from fedguild.runtime.node_context import StreamingContext
from fedguild.runtime.policy import Policy
from fedguild.runtime.rosters import RosterCopy, RosterRequest
from fedguild.wire import tagged

logger = logging.getLogger("fedguild.member")

# For each type of part, in the order of handling, the function that answers it with a part or None.
Steps = Mapping[type, Callable[["Node", Any], object]]


@tagged("Session")
class NodeSession:
    """`terms` is the hash of the greeting. Cards are signed with it, so all got the same job."""

    run: bytes
    terms: bytes
    budget: Budget | None
    identity: Identity
    peers: dict[str, PublicIdentity]


class _NoSessionError(RefusalError):
    pass


class Node:
    """`state` outlives the message, as `context.state`; `received` holds the message's parts.

    A node that `runs_tasks` checks for itself whether a task may run without privacy.
    """

    def __init__(
        self,
        message: Message,
        context: Context,
        default_policy: Policy | None = None,
        *,
        runs_tasks: bool = False,
    ):
        self.runs_tasks = runs_tasks
        self.message = message
        self.context = context
        self.home = Home.of(context.node_config)
        self.received = MessageParts.inside(message.content)
        self.state = MessageParts.inside(context.state)
        self._default_policy = default_policy

    @property
    def policy(self) -> Policy:
        return (
            self._default_policy if self._default_policy and not self.home else self.at_home.policy
        )

    @property
    def at_home(self) -> Home:
        if self.home is None:
            raise RefusalError('has no home folder: set "home" in its node_config')
        return self.home

    @property
    def session(self) -> NodeSession:
        session = self.state.find(NodeSession)
        if session is None:
            raise _NoSessionError("has restarted and lost its session")
        return session

    @property
    def folder(self) -> Path:
        return self.at_home.run_folder(self.session.run)

    @property
    def members(self) -> tuple[str, ...]:
        """The job's members, or in a user's own app the roster's. Empty without a roster."""
        if self.home is None:
            return ()
        names = {member.name for member in self.home.roster.members}
        # `secure_mod` accepts no job, so a server cannot name one in order to shrink the majority.
        if self._default_policy is None:
            job = self.state.find(Assignment) or self.received.find(Assignment)
            names = names.intersection(job.members) if job else names
        return tuple(sorted(names))

    @property
    def smallest_cohort(self) -> int:
        return self.policy.smallest_cohort_among(len(self.members))

    @property
    def score_consent(self) -> str:
        """The entry of `allow` that scores need. In a user's app nobody can check their direction.

        Every new policy has "scores", and a budget. Without a budget, "scores" still serves.
        """
        is_guarded = self.session.budget or self.policy.budget
        if not self.runs_tasks and (is_guarded or not self.policy.allows(SCORES_LEAK)):
            return UNCHECKED_SCORES
        return SCORES_LEAK

    def weight_cap(self, spec: SumSpec) -> float | None:
        return spec.cap(self.home.roster[self.policy.name].max_weight if self.home else None)

    def respond(self, steps: Callable[["Node"], Steps]) -> Message:
        """Answer the message's parts. Whatever goes wrong, no exception's text is sent on."""
        reply = MessageParts()
        try:
            self._take(_SESSION_STEPS, reply, stop_at_failure=True)
            self._take(steps(self), reply, stop_at_failure=Hello in self.received)
            if isinstance(self.context, StreamingContext):
                self.context.check_consent()
        except Exception as error:
            reply = MessageParts(self._failure(error))
            if Hello in self.received:
                self.state = MessageParts()
        self.context.state[RECORD_KEY] = self.state.record()
        if self.home:
            session = self.state.find(NodeSession)
            self.home.log_sent(session.run if session else b"", reply.encoded)
        return Message(RecordDict({RECORD_KEY: reply.record()}), reply_to=self.message)

    def _take(self, steps: Steps, reply: MessageParts, *, stop_at_failure: bool) -> None:
        for kind, step in steps.items():
            try:
                if kind in self.received:
                    reply.put(step(self, self.received.get(kind)))
            except Exception as error:
                if stop_at_failure:
                    raise
                failure = self._failure(error)
                reply.put(None if Failure in reply else failure)

    def _failure(self, error: Exception) -> Failure:
        try:
            prefix = f"{self.policy.name}: "
        except InputError:
            prefix = ""
        if isinstance(error, RefusalError | ProtocolError):
            logger.info("%s%s", prefix, error)
            return Failure(f"{prefix}{error}", isinstance(error, _NoSessionError))
        expected = isinstance(error, InputError | OSError)
        detail = str(error) if expected else "".join(traceback.format_exception(error))
        logger.error("%s%s", prefix, detail)
        if self.home:
            try:
                files.write_bytes(self.home.path / ERROR_FILE, detail.encode(), secret=True)
            except OSError:
                logger.error("%scannot write %s", prefix, ERROR_FILE)
        what = "has a problem with its files" if expected else f"raised {type(error).__name__}"
        return Failure(f"{prefix}{what}; the details stay in its own log")


def _greet(node: Node, hello: Hello) -> Card:
    policy, identity = node.policy, Identity()
    if policy.budget and hello.budget is None and not node.runs_tasks:
        policy.check_without_privacy()
    terms = node.received.digest()
    node.state = MessageParts(NodeSession(hello.run, terms, hello.budget, identity, {}))
    card = Card(policy.name, identity.public, smallest_cohort=node.smallest_cohort)
    if node.home is None:
        return card
    return replace(
        card,
        signature=node.home.identity.sign("card", terms, card.name, card.keys),
        account=node.home.roster[card.name].account,
        gives_scores=policy.allows(node.score_consent),
        roster_hash=digest(node.home.roster),
        contract=contract.domain if (contract := node.home.roster.contract) else None,
        base_share=policy.base_share,
    )


def _meet(node: Node, introductions: Introductions) -> None:
    session = node.session
    peers = {card.name: card.keys for card in introductions.cards}
    if peers.get(node.policy.name) != session.identity.public:
        raise RefusalError("the server replaced this member's own keys")
    for card in introductions.cards:
        # Without a roster, as in a simulation, keys are trusted as relayed.
        unchecked = card.name != COORDINATOR and session.peers.get(card.name) != card.keys
        if node.home and unchecked:
            entry = node.home.roster[card.name]
            if not entry.signed(card.signature, "card", session.terms, card.name, card.keys):
                raise RefusalError(
                    f"the keys given for {card.name!r} are not signed by it for this job"
                )
    node.state.put(replace(session, peers=peers))


def _copy_roster(node: Node, _request: RosterRequest) -> RosterCopy:
    return RosterCopy(node.at_home.roster)


_SESSION_STEPS: Steps = {Hello: _greet, Introductions: _meet, RosterRequest: _copy_roster}
