"""A member's side of the ledger: it scores its own update, and signs only rounds that it checks.

The server and the other members learn each member's score. Without differential privacy that is
one projection of its update in each round.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fedguild import files, wire
from fedguild.clients import witness
from fedguild.clients.horizontal.budget import fix_products_before, private_score, spent_in_run
from fedguild.clients.node import Node, Steps, logger
from fedguild.crypto.randomness import digest
from fedguild.errors import RefusalError
from fedguild.ledger import entries, vouchers
from fedguild.ledger.device_tallies import DEVICES
from fedguild.ledger.scores import limit_of
from fedguild.ledger.vouchers import Claim, Review, ScoringRules, Voucher
from fedguild.messages.session import Assignment
from fedguild.messages.settlement import (
    GRADIENT,
    PRIVATE_GRADIENT,
    HoldScore,
    PrivateScoreRequest,
    ScoreRequest,
    Settle,
    Signature,
)
from fedguild.models.flat import dot, norm_of
from fedguild.runtime.answers import Answer
from fedguild.wire import tagged

_EPSILON_ROUNDING = 1e-6

Reviewer = Callable[[Node, Claim], Review | None]


@tagged("Vouched")
class _Vouched:
    """The member's last claim, with the limits that it worked out itself for that round's scores.

    `counted` lists the rounds that its private score must cover.
    """

    claim: Claim
    limits: dict[str, float]
    counted: tuple[int, ...]


@tagged("CheckedClaim")
class _Checked:
    """What a member needs in order to vouch for the claim with this hash, also after a restart."""

    claim: bytes
    counted: tuple[int, ...]
    review: Review | None
    request: PrivateScoreRequest | None


def sign(
    node: Node, settle: Settle, derived: tuple[str, ...] = (), *, on_devices: bool = False
) -> Signature:
    """Sign a round whose outcome the caller has checked, on the roster's terms.

    `derived` names files that the member made from the round's model, for its receipt.
    """
    from fedguild.ledger.member import sign_round

    home, terms = node.at_home, settle.terms
    run_id = entries.run_id(node.session.run, settle.validation)
    if terms.run_id != run_id or (terms.task == DEVICES) != on_devices:
        raise RefusalError("refuses to sign a round of another run")
    name, pin = home.policy.name, home.pin(terms)
    if (job := node.state.find(Assignment)) and job.pay and home.policy.base_share is None:
        pin = replace(pin, base_share=job.pay.base_share)
    notes = settle.notes
    if notes and notes.privacy and (budget := node.session.budget):
        # Its report states the budget that it enforced, whatever the server says.
        privacy = replace(notes.privacy, epsilon=budget.epsilon, delta=budget.delta)
        notes = replace(notes, privacy=privacy)
    return Signature(
        sign_round(
            home.path, node.folder, name, terms, settle.proposal, pin, derived=derived, notes=notes
        )
    )


def sign_vouched_round(node: Node, settle: Settle, derived: tuple[str, ...] = ()) -> Signature:
    evidence, proposal = settle.evidence, settle.proposal
    if evidence is None:
        raise RefusalError("refuses to sign a round that no member has vouched for")
    supported = vouchers.outcome_from(settle.terms, proposal.index, evidence)
    # Compared as bytes, since a quality may be NaN.
    if wire.encode(proposal.outcome) != wire.encode(supported):
        raise RefusalError("refuses to sign: the round is not what the members vouched for")
    vouched = node.state.find(_Vouched)
    if vouched is None or vouched.claim.index != proposal.index:
        # A member that dropped out of the next round has been charged for that one already.
        _check_claim(node, evidence.claim, without_round=proposal.index + 1)
    elif node.policy.name not in evidence.vouchers:
        raise RefusalError("refuses to sign: its own voucher is left out")
    elif any(abs(s) > vouched.limits.get(name, math.inf) for name, s in supported.scores.items()):
        raise RefusalError("refuses to sign: a score is more than a capped update can earn")
    signature = sign(node, settle, derived)
    fix_products_before(node, proposal.index)
    return signature


def was_rolled_back(node: Node, index: int) -> bool:
    """Whether this member has vouched for that round as one whose step was not taken."""
    vouched = node.state.find(_Vouched)
    return vouched is not None and vouched.claim.index == index and vouched.claim.outcome.flagged


def vouch(node: Node, claim: Claim, reviewer: Reviewer | None = None) -> Voucher | None:
    last, name, scoring = node.state.find(_Vouched), node.policy.name, claim.scoring
    if last and claim.index <= last.claim.index:
        # Or the coordinator could look at the scores, and then choose another direction.
        raise RefusalError(f"has already vouched for round {last.claim.index}")
    _check_claim(node, claim)
    is_private = scoring is not None and scoring.method == PRIVATE_GRADIENT
    held = _held(node, claim) if is_private else None
    checked = held or _check_round(node, claim, last.counted if last else (), reviewer)
    if is_private and HoldScore in node.received:
        files.store(_held_file(node), checked, secret=True)
        return None
    value, noise, limits, review = 0.0, 0.0, {}, checked.review
    if review and review.objection:
        logger.warning("%s objects to round %d: %s", name, claim.index, review.objection)
    elif scoring and scoring.method == GRADIENT:
        request, sent = node.received.get(ScoreRequest), witness.updates_in(node, claim.index)
        value = _score(node, claim, scoring, request)
        limits = _limits(node, scoring, sent[-1], norm_of(request.direction))
    elif scoring:
        value, noise = _score_privately(node, scoring, checked)
        _check_epsilon(node, claim.outcome.epsilon)
    node.state.put(_Vouched(claim, limits, checked.counted))
    return _signed(node, claim, value, noise, review)


def _check_round(
    node: Node, claim: Claim, counted: tuple[int, ...], reviewer: Reviewer | None
) -> _Checked:
    """These checks rest on what the member has seen in this session."""
    sent = witness.updates_in(node, claim.index)
    if node.policy.name in claim.outcome.participants and not sent:
        raise RefusalError(f"refuses to vouch: it sent no update in round {claim.index}")
    if sent and sent[-1].has_direction and not claim.outcome.flagged:
        counted = (*counted, claim.index)
    review = reviewer(node, claim) if reviewer else None
    return _Checked(digest(claim), counted, review, node.received.find(PrivateScoreRequest))


def _held(node: Node, claim: Claim) -> _Checked | None:
    path = _held_file(node)
    held = files.load(path, _Checked) if path.exists() else None
    return held if held and held.claim == digest(claim) else None


def _held_file(node: Node) -> Path:
    return node.folder / "products" / f"claim-{node.session.run.hex()}.msgpack"


def _check_claim(node: Node, claim: Claim, without_round: int | None = None) -> None:
    outcome, scoring = claim.outcome, claim.scoring
    _check_participants(node, claim.index, outcome.participants)
    _check_epsilon(node, outcome.epsilon, without_round)
    if scoring is None:
        return
    if scoring.method != (PRIVATE_GRADIENT if node.session.budget else GRADIENT):
        raise RefusalError("refuses: this run is not scored by that method")
    if scoring.method == GRADIENT and (outcome.flagged or scoring.scorers != outcome.participants):
        raise RefusalError("refuses: the scores are not those of a step's participants")
    if not math.isfinite(scoring.expected + scoring.tolerance):
        raise RefusalError("refuses: any scores would add up to that total")


def _check_participants(node: Node, index: int, participants: tuple[str, ...]) -> None:
    sent = witness.updates_in(node, index)
    if sent and participants and node.policy.name not in participants:
        raise RefusalError("refuses: it sent an update and is not listed")
    if sent and participants and not any(attempt.fits(participants) for attempt in sent):
        raise RefusalError("refuses: the participants are not the members of the sum that it saw")


def _check_epsilon(node: Node, epsilon: float | None, without_round: int | None = None) -> None:
    budget = node.session.budget
    if budget is None:
        if epsilon is not None:
            raise RefusalError("refuses: the round states an epsilon, but the run adds no noise")
        return
    spent = spent_in_run(node, without_round).epsilon(budget.delta)
    if epsilon is None or not spent - _EPSILON_ROUNDING <= epsilon <= budget.epsilon:
        raise RefusalError(f"refuses: the round states epsilon {epsilon}, and it spent {spent:.3f}")


def _score(node: Node, claim: Claim, scoring: ScoringRules, request: ScoreRequest) -> float:
    node.policy.require(node.score_consent)
    _check_question(scoring, request.question)
    answer = node.state.find(Answer) if node.policy.name in scoring.scorers else None
    # Each update gives one projection, however often the server asks.
    node.state.discard(Answer)
    asked = claim.index, request.direction.shape
    if answer is None or (answer.round, answer.vector.shape) != asked:
        raise RefusalError("holds no update of that round to score")
    return dot(answer.vector, request.direction)


def _score_privately(node: Node, scoring: ScoringRules, checked: _Checked) -> tuple[float, float]:
    request, is_scorer = checked.request, node.policy.name in scoring.scorers
    if not is_scorer and not checked.counted:
        return 0.0, 0.0
    if not node.runs_tasks:
        node.policy.require(node.score_consent)
    if not (is_scorer and request and set(checked.counted) <= set(request.rounds)):
        raise RefusalError("refuses a score that leaves out some of its rounds")
    _check_question(scoring, request.question)
    return private_score(node, request, checked.claim)


def _check_question(scoring: ScoringRules, question: bytes) -> None:
    if question != scoring.question:
        raise RefusalError("refuses to be scored on other terms than the rest")


def _limits(
    node: Node, scoring: ScoringRules, sent: witness.SentUpdate, length: float
) -> dict[str, float]:
    """From the caps on this member's own roster, and the bounds that its own update was held to."""
    roster = node.at_home.roster
    return {
        name: limit_of(cap, sent.norm_bound, length)
        for name in scoring.scorers
        if (cap := min(filter(None, (roster[name].max_weight, sent.max_weight)), default=None))
        and sent.norm_bound
    }


def _signed(node: Node, claim: Claim, value: float, noise: float, review: Review | None) -> Voucher:
    from fedguild.ledger.accounts import load_account

    return vouchers.vouch(load_account(node.at_home.path).key, claim, value, noise, review)


# These come before the secure sum's steps, which replace the update that is scored.
SETTLEMENT_STEPS: Steps = {Claim: vouch, Settle: sign_vouched_round}
