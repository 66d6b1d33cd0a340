"""A member of a job whose data is split by rows: its learner behind the secure sum."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Any

from fedguild import files
from fedguild.clients.learner import Learner
from fedguild.clients.node import Node, Steps
from fedguild.clients.seat import Seat, file_hash
from fedguild.clients.settlement import SETTLEMENT_STEPS, sign_scored_round
from fedguild.clients.summand import Subject
from fedguild.clients.summing import sum_steps
from fedguild.errors import RefusalError
from fedguild.messages.rounds import MODEL_FILE, DealSecret, DealtSecret, Farewell, Lesson, Question
from fedguild.messages.session import COORDINATOR
from fedguild.messages.settlement import Settle, Signature
from fedguild.messages.sums import Ask


@dataclass
class RowMember:
    learner: Learner
    seat: Seat[Any]

    @property
    def steps(self) -> Steps:
        return {
            DealSecret: self._deal_secret,
            DealtSecret: self._take_secret,
            Farewell: self._finish,
            **SETTLEMENT_STEPS,
            Settle: self._sign,
            **sum_steps(self._subject),
        }

    def _subject(self, node: Node) -> Subject:
        kind = Question if Question in node.received else Lesson
        subject_hash = hashlib.sha256(node.received.encoded.get(kind.__name__, b"")).digest()
        if kind is Lesson:
            lesson = node.received.get(Lesson)
            return Subject(
                subject_hash,
                self.learner.users,
                lambda users, per_user: self.learner.updates(lesson, users, per_user),
            )
        mechanism = node.received.get(Ask).mechanism
        if mechanism and mechanism.sample_rate < 1:
            raise RefusalError("refuses: a tally covers every user, so it cannot claim sampling")
        body = node.received.get(Question).body
        return Subject(
            subject_hash,
            self.learner.users,
            lambda _, per_user: self.learner.answer(body, per_user),
        )

    def _finish(self, _node: Node, farewell: Farewell) -> None:
        files.store(self.seat.folder / MODEL_FILE, farewell.lesson)
        self.learner.finish(farewell.lesson)

    def _sign(self, node: Node, settle: Settle) -> Signature:
        if Farewell in node.received and settle.proposal.outcome.files != {
            MODEL_FILE: file_hash(self.seat.folder / MODEL_FILE)
        }:
            raise RefusalError("refuses to sign: the record is not of the model that it was given")
        return sign_scored_round(node, settle)

    def _deal_secret(self, node: Node, _request: DealSecret) -> DealtSecret:
        session, path = node.session, self.seat.secret_file
        if not path.exists():
            files.write_bytes(path, secrets.token_bytes(32), secret=True)
        secret = path.read_bytes()
        return DealtSecret(
            self.seat.name,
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
        envelope = dealt.envelopes.get(self.seat.name, b"")
        secret = session.identity.unseal(session.peers[dealt.dealer], envelope, "shared secret")
        files.write_bytes(self.seat.secret_file, secret, secret=True)
