"""The round driver of jobs and of the strategies for users' own Flower apps.

A round is finished when the members have signed it. Model, optimiser and signed record then go
into one checkpoint, from which the model file and the ledger follow. Members give their private
scores for one claim only, so the round that asks for those is stored before it does.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from fedguild import files
from fedguild.ledger.records import RoundNotes, SignedRound
from fedguild.ledger.scores import DISPUTED
from fedguild.ledger.vouchers import RoundEvidence
from fedguild.messages.rounds import MODEL_FILE, FinalModel, RoundInput
from fedguild.strategies.horizontal.disclosure import Disclosure
from fedguild.strategies.horizontal.private_sum import BudgetSpentError, PrivateSum
from fedguild.strategies.horizontal.rule import TrainingState, private_scoring
from fedguild.strategies.horizontal.scoring import PrivateScores
from fedguild.strategies.horizontal.secure_sum import Request
from fedguild.strategies.horizontal.spec import Total, TrainingSpec
from fedguild.strategies.horizontal.training import RoundResult, Trainer
from fedguild.strategies.settlement import Settlement, ShownSum
from fedguild.wire import Tagged, tagged

_LAST_ROUND = "last-round"


@tagged("Checkpoint")
class Checkpoint:
    state: TrainingState
    setup: Tagged
    signed: SignedRound
    final: bool


@tagged("LastRound")
class _LastRound:
    """Its private scores may be out, but it is not yet signed."""

    state: TrainingState
    setup: Tagged
    evidence: RoundEvidence
    notes: RoundNotes


@dataclass(frozen=True)
class _RoundStore:
    """Keeps a round while it is being settled."""

    settlement: Settlement
    state: TrainingState
    setup: Tagged
    notes: RoundNotes
    final: bool

    @property
    def model_file(self) -> RoundInput:
        return RoundInput(self.state.round + 1, self.state.model, self.setup)

    def keep(self, evidence: RoundEvidence) -> None:
        last = _LastRound(self.state, self.setup, evidence, self.notes)
        self.settlement.journal.put(_LAST_ROUND, last)

    def checkpoint(self, signed: SignedRound) -> None:
        saved = Checkpoint(self.state, self.setup, signed, self.final)
        self.settlement.journal.put("checkpoint", saved)
        _publish(self.settlement, saved)


class RoundDriver:
    """Goes on from the checkpoint, if there is one. Without a settlement it keeps nothing.

    `setup` is a task's public set-up. With one, members are given the final model to keep.
    With a `disclosure`, they repeat each round's step and direction.
    """

    def __init__(
        self,
        trainer: Trainer,
        settlement: Settlement | None,
        setup: object = None,
        disclosure: Disclosure | None = None,
    ) -> None:
        self.disclosure = disclosure
        self.trainer, self.settlement, self.setup = trainer, settlement, setup
        saved = settlement.journal.find("checkpoint", Checkpoint) if settlement else None
        if settlement and saved:
            _publish(settlement, saved)
            settlement.record(saved.signed)
        self.state, self.final = (saved.state, saved.final) if saved else (trainer.start(), False)
        if settlement and (last := settlement.journal.find(_LAST_ROUND, _LastRound)):
            self._resume(settlement, last)

    def round(self, request: Request) -> RoundResult:
        """Train a round and start settling it. `final` then says whether it was the last."""
        try:
            result = self.trainer.round(self.state, request)
        except BudgetSpentError:
            return self.end_early()
        return self.settle(result, last=result.state.round >= self.trainer.rounds)

    def settle(self, result: RoundResult, *, last: bool) -> RoundResult:
        private = self.trainer.private
        spent = private is not None and not private.affords_round()
        return self._settle(result, final=last or spent)

    def end_early(self) -> RoundResult:
        """A closing record holds the model, the scores and what failed attempts have spent."""
        return self._settle(RoundResult(self.state, Total(np.zeros(0), 0.0, (), {})), final=True)

    def finish(self) -> None:
        channel, done, rounds = self.trainer.channel, self.state.round, self.trainer.rounds
        channel.drain()
        if self.final and done < rounds:
            channel.warn(f"the privacy budget is spent after {done} of {rounds} rounds")

    def _resume(self, settlement: Settlement, last: _LastRound) -> None:
        self.state, self.final = last.state, True
        store = _RoundStore(settlement, last.state, last.setup, last.notes, final=True)
        settlement.resume(
            last.evidence,
            None if self.setup is None else FinalModel(store.model_file),
            notes=last.notes,
            keep=store.keep,
            checkpoint=store.checkpoint,
        )

    def _settle(self, result: RoundResult, *, final: bool) -> RoundResult:
        state, private, epsilon = result.state, self.trainer.private, None
        if private:
            if final and state.private_scores.rounds:
                result = _with_private_scores(result, private, self.trainer.training)
            epsilon = private.epsilon_with_reserve if final else private.epsilon
        participants = result.total.members
        shown = self.disclosure.of_round(self.state, participants) if self.disclosure else None
        self.state, self.final = result.state, final
        if self.settlement:
            settle_round(self.settlement, result, self.setup, epsilon, final=final, shown=shown)
        return result


def _with_private_scores(
    result: RoundResult, private: PrivateSum, training: TrainingSpec
) -> RoundResult:
    state, first_round = result.state, private.plan.first_round
    result = replace(result, state=replace(state, private_scores=PrivateScores()))
    try:
        multiplier = private.spend_on_scores()
    except BudgetSpentError:  # on statistics that crashes had repeated
        return replace(result, method=DISPUTED)
    alike = training.users_score_alike
    return replace(result, scoring=private_scoring(state, first_round, multiplier, alike))


def settle_round(
    settlement: Settlement,
    result: RoundResult,
    setup: object = None,
    epsilon: float | None = None,
    *,
    final: bool = False,
    shown: ShownSum | None = None,
) -> None:
    """Start settling a round. It is checkpointed once it is signed."""
    store = _RoundStore(settlement, result.state, Tagged.of(setup), result.notes, final)
    model_file = store.model_file
    outcome = result.outcome(model_file, epsilon)
    final_model = FinalModel(model_file) if final and setup is not None else None
    settlement.settle(
        outcome,
        result.scoring,
        final_model,
        vouched=True,
        shown=shown,
        notes=result.notes,
        keep=store.keep,
        checkpoint=store.checkpoint,
    )


def _publish(settlement: Settlement, saved: Checkpoint) -> None:
    if saved.final:
        settlement.journal.remove(_LAST_ROUND)
    model_file = RoundInput(saved.state.round + 1, saved.state.model, saved.setup)
    content = files.stored_bytes(model_file)
    if hashlib.sha256(content).hexdigest() != saved.signed.outcome.files[MODEL_FILE]:
        content = files.stored_bytes(model_file, checksum=False)  # as it was signed in 0.1.0
    files.write_bytes(settlement.journal.run_folder / MODEL_FILE, content)
