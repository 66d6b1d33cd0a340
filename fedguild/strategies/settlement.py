"""The server's side of the ledger: it checks the members' scores and gathers their signatures."""

import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace

from fedguild.ledger import vouchers
from fedguild.ledger.records import Outcome, PrivacyTerms, Proposal, RoundNotes, SignedRound
from fedguild.ledger.vouchers import Claim, RoundEvidence, ScoringRules, StatedSum, Voucher
from fedguild.ledger.writer import LedgerWriter
from fedguild.messages.session import Failure
from fedguild.messages.settlement import PRIVATE_GRADIENT, HoldScore, Settle
from fedguild.runtime.channel import Channel, Piggyback, named
from fedguild.runtime.journal import Journal
from fedguild.runtime.message_parts import MessageParts
from fedguild.strategies.quorum import Parts, signed_by_quorum

Keep = Callable[[RoundEvidence], None]


@dataclass(frozen=True)
class Scoring:
    """The terms of a round's scores, and each scorer's request, given the round's ledger index.

    `ceiling` holds members that have no cap. It would show the total weight, so it is not sent.
    """

    terms: ScoringRules
    requests: Callable[[int], Mapping[str, MessageParts]]
    ceiling: float = math.inf


@dataclass(frozen=True)
class ShownSum:
    """A round's sum as its claim states it, and what each participant needs to check that."""

    stated: StatedSum
    parts: Mapping[str, MessageParts]


@dataclass
class Settlement:
    channel: Channel
    journal: Journal
    writer: LedgerWriter
    previous: SignedRound | None = None
    privacy: PrivacyTerms | None = None

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(sorted(member.name for member in self.writer.terms.seats))

    def record(self, signed: SignedRound) -> None:
        """Put a checkpointed round on the ledger, unless it got there before a crash."""
        self.previous = signed
        self.writer.record(signed)

    def settle(
        self,
        outcome: Outcome,
        scoring: Scoring | None = None,
        *enclosures: object,
        vouched: bool = False,
        shown: ShownSum | None = None,
        notes: RoundNotes | None = None,
        keep: Keep = lambda _: None,
        checkpoint: Callable[[SignedRound], None],
    ) -> None:
        """Start settling a round on the coming round trips; `channel.drain` finishes it.

        A horizontal round is first `vouched` for by its participants, who give their scores then.
        Private scores are given for one claim only, so `keep` must store that for `resume`.
        `checkpoint` runs once the round is signed and before the ledger gets it.
        """
        parts = MessageParts(*enclosures)

        def conversation() -> Piggyback:
            evidence = (yield from self._vouch(outcome, scoring, shown, keep)) if vouched else None
            yield from self._sign(outcome, evidence, parts, notes, checkpoint)

        self.channel.carry(conversation())

    def resume(
        self,
        kept: RoundEvidence,
        *enclosures: object,
        notes: RoundNotes,
        keep: Keep,
        checkpoint: Callable[[SignedRound], None],
    ) -> None:
        """Finish settling the round whose private scores were asked for before a crash."""

        def conversation() -> Piggyback:
            evidence, parts = (yield from self._release(kept, keep)), MessageParts(*enclosures)
            yield from self._sign(kept.claim.outcome, evidence, parts, notes, checkpoint)

        self.channel.carry(conversation())
        self.channel.drain()

    @property
    def _next_index(self) -> int:
        return self.previous.index + 1 if self.previous else 1

    def _vouch(
        self, outcome: Outcome, scoring: Scoring | None, shown: ShownSum | None, keep: Keep
    ) -> Generator[Parts, Parts, RoundEvidence]:
        index, rules = self._next_index, scoring.terms if scoring else None
        stated = shown.stated if shown else None
        claim = Claim(self.writer.terms.run_id, index, outcome, rules, stated)
        hold = HoldScore() if rules and rules.method == PRIVATE_GRADIENT else None
        asked, shared = scoring.requests(index) if scoring else {}, MessageParts(claim, hold)
        requests = {
            name: MessageParts(shared, asked.get(name), shown and shown.parts.get(name))
            for name in {*outcome.participants, *asked}
        }
        replies = (yield requests) if requests else {}
        if hold is None:
            ceiling = scoring.ceiling if scoring else math.inf
            return RoundEvidence(claim, self._vouchers(claim, replies, ceiling))
        for name, failure in self.channel.collect(replies, Failure)[0].items():
            self.channel.warn(f"round {index} is not checked by {named(name, failure.reason)}")
        # Until now a crash loses no score, and from now on every party has the claim on its disk.
        keep(RoundEvidence(claim, {}))
        return (yield from self._release(RoundEvidence(claim, {}), keep))

    def _release(self, kept: RoundEvidence, keep: Keep) -> Generator[Parts, Parts, RoundEvidence]:
        """Ask for the vouchers that members hold back. One that has restarted can still give it."""
        channel, claim, given = self.channel, kept.claim, dict(kept.vouchers)
        due = {*claim.outcome.participants, *(claim.scoring.scorers if claim.scoring else ())}
        present, request = set(channel.cards), MessageParts(claim)
        if asked := due - given.keys():
            given |= self._vouchers(claim, (yield dict.fromkeys(asked, request)))
            keep(RoundEvidence(claim, given))
        lost = (due & present) - given.keys() - channel.cards.keys()
        if back := channel.greet(channel.nodes[name] for name in lost)[0]:
            given |= self._vouchers(claim, (yield dict.fromkeys(back, request)))
        return RoundEvidence(claim, given)

    def _vouchers(
        self, claim: Claim, replies: Parts, ceiling: float = math.inf
    ) -> dict[str, Voucher]:
        given, missing = self.channel.collect(replies, Voucher)
        for name, voucher in sorted(given.items()):
            if abs(voucher.value) > ceiling:
                missing[name] = f"{name}: its score is more than a clipped update can earn"
                del given[name]
        for reason in missing.values():
            self.channel.warn(f"round {claim.index} is not vouched for by {reason}")
        return vouchers.genuine(self.writer.terms, claim, given)

    def _sign(
        self,
        outcome: Outcome,
        evidence: RoundEvidence | None,
        enclosures: MessageParts,
        notes: RoundNotes | None,
        checkpoint: Callable[[SignedRound], None],
    ) -> Piggyback:
        terms, index = self.writer.terms, self._next_index
        notes = replace(notes or RoundNotes(), privacy=self.privacy)
        if evidence:
            self._warn_of_faults(evidence)
            outcome = vouchers.outcome_from(terms, index, evidence)
            notes = replace(notes, reason=_fault(evidence) or notes.reason)
        proposal = Proposal(outcome, self.previous)
        settle = Settle(terms, proposal, evidence, self.writer.validation, notes)
        request = MessageParts(settle, enclosures)
        signed = yield from signed_by_quorum(self.channel, self.writer, proposal, request)
        if evidence:
            self.writer.keep_evidence(evidence)
        self.writer.keep_notes(index, notes)
        checkpoint(signed)
        self.record(signed)

    def _warn_of_faults(self, evidence: RoundEvidence) -> None:
        index = evidence.claim.index
        if not vouchers.is_witnessed(evidence):
            self.channel.warn(f"round {index} pays nothing: too few members vouch for it")
        elif problem := vouchers.dispute(evidence):
            self.channel.warn(f"round {index} is flagged and its scores are void: {problem}")


def _fault(evidence: RoundEvidence) -> str | None:
    witnessed = vouchers.is_witnessed(evidence)
    return vouchers.dispute(evidence) if witnessed else "too few members vouched for it"
