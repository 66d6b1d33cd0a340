"""A member of a horizontal job: its learner behind the secure sum."""

import hashlib
import secrets
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from fedguild import files
from fedguild.clients import witness
from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal.learner import Learner
from fedguild.clients.horizontal.secure_sum import sum_steps
from fedguild.clients.horizontal.summand import Subject, Summand
from fedguild.clients.node import Node, Steps
from fedguild.clients.settlement import sign_vouched_round, vouch, was_rolled_back
from fedguild.crypto.randomness import digest
from fedguild.crypto.sums.scheme import Plan
from fedguild.errors import RefusalError
from fedguild.ledger.records import Proposal, Terms
from fedguild.ledger.vouchers import Claim, Review
from fedguild.messages.rounds import (
    MODEL_FILE,
    DealSecret,
    DealtSecret,
    FinalModel,
    RoundInput,
    StatisticRequest,
    model_file_hash,
)
from fedguild.messages.session import COORDINATOR, Assignment
from fedguild.messages.settlement import Settle, Signature
from fedguild.messages.sums import SumSpec
from fedguild.models.flat import sizes_of
from fedguild.wire import tagged


@tagged("Ending")
class _Ending:
    """The round that came with the final model, and the files that the learner made from it."""

    index: int
    derived: tuple[str, ...]


class Referee(Protocol):
    """Repeats the server's work on each round, for the member to vouch for or object to."""

    def note_sent(self, node: Node, plan: Plan, sent: Summand) -> None: ...

    def review(self, node: Node, claim: Claim) -> Review | None: ...

    def check_final_model(self, final: RoundInput) -> None: ...

    def check_record(self, proposal: Proposal, *, skipped: bool, final: bool) -> None: ...


@dataclass
class HorizontalMember:
    learner: Learner
    context: MemberContext[Any]
    referee: Referee

    @property
    def steps(self) -> Steps:
        return {
            DealSecret: self._deal_secret,
            DealtSecret: self._take_secret,
            FinalModel: self._finish,
            # These come before the sum's steps, which replace the update that is scored.
            Claim: partial(vouch, reviewer=self.referee.review),
            Settle: self._sign,
            **sum_steps(self._subject, self.referee.note_sent),
        }

    def _subject(self, node: Node) -> Subject:
        kind = StatisticRequest if StatisticRequest in node.received else RoundInput
        subject_hash = hashlib.sha256(node.received.raw(kind)).digest()
        if kind is RoundInput:
            round_input = node.received.get(RoundInput)
            _check_model(node, round_input, node.received.get(SumSpec).round)
            updates, model = partial(self.learner.updates, round_input), round_input.model
            return Subject(
                subject_hash, self.learner.users, updates, digest(model), sizes_of(model)
            )
        mechanism = node.received.get(SumSpec).mechanism
        if mechanism and mechanism.sample_rate < 1:
            raise RefusalError(
                "refuses: a statistic covers every user, so it cannot claim sampling"
            )
        answer = partial(self.learner.answer, node.received.get(StatisticRequest).body)
        return Subject(
            subject_hash, self.learner.users, lambda _, per_user: answer(per_user), subject_hash
        )

    def _finish(self, node: Node, final_model: FinalModel) -> None:
        if _Ending in node.state:
            raise RefusalError("refuses a second final model")
        settle = node.received.get(Settle)
        proposal = settle.proposal
        if _is_skipped(settle):
            witness.note_skipped(node, proposal.index)
        # A closing record is no round of training, so its model is that of the round before.
        _check_model(node, final_model.round_input, proposal.index + _is_round(settle))
        self.referee.check_final_model(final_model.round_input)
        files.store(self.context.folder / MODEL_FILE, final_model.round_input)
        derived = self.learner.finish(final_model.round_input) or ()
        node.state.put(_Ending(proposal.index, derived))

    def _sign(self, node: Node, settle: Settle) -> Signature:
        outcome, index = settle.proposal.outcome, settle.proposal.index
        _check_terms(settle.terms, node.state.get(Assignment))
        ending = node.state.find(_Ending)
        if ending and ending.index != index:
            raise RefusalError("refuses to sign a round after the final model")
        if not ending and (FinalModel in node.received or not _is_round(settle)):
            raise RefusalError("refuses to sign: it has neither a sum nor a final model for it")
        if _is_skipped(settle):
            witness.note_skipped(node, index)
        kept = files.file_hash(self.context.folder / MODEL_FILE) if ending else None
        if outcome.files.keys() != {MODEL_FILE} or kept not in (None, outcome.files[MODEL_FILE]):
            raise RefusalError("refuses to sign: the record is not of the model that it was given")
        witness.agree_on_model(node, index, outcome.files[MODEL_FILE])
        if parent := settle.proposal.parent:
            witness.agree_on_model(node, index - 1, parent.outcome.files.get(MODEL_FILE, ""))
        self.referee.check_record(settle.proposal, skipped=_is_skipped(settle), final=bool(ending))
        return sign_vouched_round(node, settle, ending.derived if ending else ())

    def _deal_secret(self, node: Node, _request: DealSecret) -> DealtSecret:
        session, path = node.session, self.context.secret_file
        if not path.exists():
            files.write_bytes(path, secrets.token_bytes(32), secret=True)
        secret = path.read_bytes()
        return DealtSecret(
            self.context.name,
            {
                name: session.identity.seal(keys, secret, "shared secret")
                for name, keys in session.peers.items()
                if name != COORDINATOR
            },
        )

    def _take_secret(self, node: Node, dealt: DealtSecret) -> None:
        session = node.session
        if dealt.dealer == COORDINATOR or dealt.dealer not in session.peers:
            raise RefusalError("refuses a shared secret that does not come from a member")
        envelope = dealt.envelopes.get(self.context.name, b"")
        secret = session.identity.unseal(session.peers[dealt.dealer], envelope, "shared secret")
        files.write_bytes(self.context.secret_file, secret, secret=True)


def _check_terms(terms: Terms, job: Assignment) -> None:
    """Under other terms, the record would not show that a member was left out."""
    if terms.task != job.task or {seat.name for seat in terms.seats} != set(job.members):
        raise RefusalError("refuses to sign: the record's task or members are not the job's")


def _is_skipped(settle: Settle) -> bool:
    if settle.evidence is None:
        return False
    claim = settle.evidence.claim
    return claim.outcome.flagged and not (claim.outcome.participants or claim.scoring)


def _is_round(settle: Settle) -> bool:
    return bool(settle.proposal.outcome.participants) or _is_skipped(settle)


def _check_model(node: Node, given: RoundInput, next_round: int) -> None:
    """A model must be the one on the record, and unchanged by a round that is flagged."""
    if given.round != next_round:
        raise RefusalError("refuses a model that is numbered for another round")
    made_in = given.round - 1
    flagged = was_rolled_back(node, made_in) or witness.was_skipped(node, made_in)
    before = witness.model_after(node, made_in - 1) if flagged else None
    if before and before != model_file_hash(replace(given, round=made_in)):
        raise RefusalError(f"refuses: round {made_in} is flagged, yet it changed the model")
    witness.agree_on_model(node, made_in, model_file_hash(given))
