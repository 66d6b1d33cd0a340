"""A member's side of the relay: it runs its role and signs the record of what all have found."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any

from fedguild import wire
from fedguild.clients.node import Node, Steps
from fedguild.clients.seat import Seat, file_hash
from fedguild.clients.settlement import sign
from fedguild.errors import RefusalError
from fedguild.messages.relay import (
    Begin,
    Checkpoints,
    Findings,
    Finished,
    Mail,
    Testimony,
    outcome_of,
)
from fedguild.messages.settlement import Settle, Signature
from fedguild.runtime.link import Link, Role
from fedguild.runtime.parcel import Parcel

MemberRole = Callable[[Link, Seat[Any]], Coroutine[Any, Any, Findings]]


@dataclass
class RelayMember:
    """It lives in memory from the first message to the last; a resume starts from checkpoints."""

    role: MemberRole
    seat: Seat[Any]
    running: Role[Findings] | None = None

    @property
    def steps(self) -> Steps:
        return {Begin: self._begin, Mail: self._step, Settle: self._sign}

    def _begin(self, node: Node, begin: Begin) -> Parcel:
        session = node.session
        if self.running or not set(self.seat.members) <= set(session.peers):
            raise RefusalError("refuses to begin twice, or without every member's keys")
        self.seat.resume_step = begin.from_step
        link = Link(self.seat.name, self.seat.members, session.identity, session.peers)
        self.running = Role(link, self.role(link, self.seat))
        return self._step(node, Mail(()))

    def _step(self, node: Node, mail: Mail) -> Parcel:
        if self.running is None:
            raise RefusalError("got mail before the protocol began")
        reply = Parcel(self.running.step(mail.envelopes))
        if steps := self.seat.saved_steps():
            reply.put(Checkpoints(tuple(steps)))
        if findings := self.running.result:
            findings = replace(findings, notes=(*self.seat.notes, *findings.notes))
            # Signed as others will read it, with whole numbers as floats.
            findings = wire.decode(wire.encode(findings), Findings)
            hashes = {name: file_hash(self.seat.folder / name) for name in findings.files}
            signature = node.session.identity.sign("finished", findings, hashes)
            reply.put(Finished(findings, hashes, signature))
        return reply

    def _sign(self, node: Node, settle: Settle) -> Signature:
        finished, peers = node.received.get(Testimony).finished, node.session.peers
        if set(finished) != set(self.seat.members) or not all(
            peers[name].signed(told.signature, "finished", told.findings, told.file_hashes)
            for name, told in finished.items()
        ):
            raise RefusalError("refuses to sign: some member's findings are missing or forged")
        if settle.proposal.outcome != outcome_of(finished, self.seat.label_holder):
            raise RefusalError("refuses to sign: the record is not what the members found")
        return sign(node, settle)
