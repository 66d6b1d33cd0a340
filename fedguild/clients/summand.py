"""From a member's answer in the clear to the integers that it puts into a secure sum."""

import math
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from fedguild.clients.budget import charge, keep_products
from fedguild.clients.node import Node
from fedguild.crypto import fixed_point
from fedguild.crypto.randomness import Stream, digest
from fedguild.crypto.sums.scheme import Plan
from fedguild.errors import RefusalError
from fedguild.messages.sums import MAX_METRIC_VALUES, Ask
from fedguild.models.flat import split
from fedguild.privacy.clipping import Updates, clipped_sum
from fedguild.privacy.mechanism import Mechanism
from fedguild.wire import Array


@dataclass(frozen=True)
class Subject:
    """What a message asks about: a hash of it, and how to answer it.

    `answer` is given the indices of the users to answer for, out of `users`, and whether it must
    give exactly one row for each, in order.
    """

    hash: bytes
    users: int
    answer: Callable[[Array, bool], Iterable[Updates]]


Source = Callable[[Node], Subject]


@dataclass(frozen=True)
class Summand:
    subject: bytes
    values: Array
    metrics: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Answer:
    """Weighted sums. The last update is kept, to be scored or sent again on another scale."""

    round: int
    key: bytes
    vector: Array
    weight: float
    metrics: dict[str, Array]


@dataclass(frozen=True)
class _Tree:
    secret: bytes
    step: int
    terms: bytes


def summand(node: Node, ask: Ask, source: Source, plan: Plan, max_weight: float | None) -> Summand:
    if (ask.mechanism is None) != (node.session.budget is None):
        raise RefusalError("refuses: every sum of a private run must carry noise, and no other")
    subject = source(node)
    if ask.mechanism:
        return Summand(subject.hash, _private_values(node, ask, ask.mechanism, subject, plan), {})
    key = digest(ask.round, ask.sizes, ask.thinning, ask.norm_bound, max_weight, subject.hash)
    answer = node.state.find(Answer) if not ask.wide else None
    if answer is None or answer.key != key:
        users = np.flatnonzero(Stream().uniform(subject.users) <= ask.sample_rate)
        answer = weighted_answer(ask, key, subject.answer(users, False), max_weight)
        if not ask.wide:
            node.state.put(answer)
    shapes = {name: metric.shape for name, metric in answer.metrics.items()}
    return Summand(subject.hash, _scaled_values(ask, answer, len(plan.cohort)), shapes)


def weighted_answer(
    ask: Ask, key: bytes, batches: Iterable[Updates], max_weight: float | None
) -> Answer:
    """Add up the batches, cap their weight and clip their mean."""
    vector: Array | None = None
    weight = 0.0
    metrics: dict[str, Array] = {}
    for batch in batches:
        rows = _checked_rows(batch, ask)
        weights = np.ones(rows.shape[0]) if batch.weights is None else np.asarray(batch.weights)
        if not np.all((weights >= 0) & np.isfinite(weights)):
            raise RefusalError("its number of examples is negative or not finite")
        batch_weight = float(weights.sum())
        weight += batch_weight
        for name, metric in sorted(batch.metrics.items()):
            weighted = batch_weight * metric if batch_weight else np.zeros(metric.shape)
            metrics[name] = np.asarray(metrics.get(name, 0.0) + weighted)
        if batch_weight:
            weights = weights.astype(np.float32 if rows.dtype == np.float32 else np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                single = isinstance(rows, np.ndarray) and len(rows) == 1
                total = rows[0] * weights[0] if single else rows.T @ weights
                vector = total if vector is None else np.add(vector, total, dtype=np.float64)
    if vector is None:
        vector = np.zeros(sum(ask.sizes), np.float32)
    if not np.isfinite([vector.min(initial=0), vector.max(initial=0)]).all():
        raise RefusalError("its update holds NaN or infinity")
    if sum(metric.size for metric in metrics.values()) > MAX_METRIC_VALUES:
        raise RefusalError(f"its metrics hold more than {MAX_METRIC_VALUES:,} values")
    if ask.thinning:
        vector = vector[ask.thinning.kept(len(vector))]
    if max_weight is not None and weight > max_weight > 0:
        cap = max_weight / weight
        vector, weight = vector * cap, max_weight
        metrics = {name: np.asarray(metric * cap) for name, metric in metrics.items()}
    if ask.norm_bound and (norm := _norm(vector)) > ask.norm_bound * weight:
        vector = vector * (ask.norm_bound * weight / norm)
    return Answer(ask.round, key, vector, weight, metrics)


def _scaled_values(ask: Ask, answer: Answer, summands: int) -> Array:
    sizes = ask.sent_sizes
    parts = split(answer.vector, sizes)
    peaks = [float(max(part.max(initial=0), -part.min(initial=0))) for part in parts]
    metrics = np.concatenate([np.zeros(0), *(metric.ravel() for metric in answer.metrics.values())])
    finite = np.isfinite(metrics)
    head = [[answer.weight, _norm(answer.vector)], peaks, np.where(finite, metrics, 0), ~finite]
    if ask.wide:
        head.append(answer.vector)
    limbs = fixed_point.spread(np.concatenate(head), fixed_point.wide_units(ask.bits, summands))
    if ask.exponents is None:
        return limbs
    values = np.empty(len(limbs) + sum(sizes), np.int32 if ask.bits <= 32 else np.int64)
    values[: len(limbs)] = limbs
    outputs = split(values[len(limbs) :], sizes)
    for part, peak, exponent, out in zip(parts, peaks, ask.exponents, outputs, strict=True):
        fixed_point.quantise(part, peak, exponent, ask.bits, out)
    return values


def _private_values(
    node: Node, ask: Ask, mechanism: Mechanism, subject: Subject, plan: Plan
) -> Array:
    size = sum(ask.sent_sizes)
    tree_secret = _tree_secret(node, mechanism, size, plan) if mechanism.tree_step else b""
    charge(node, mechanism.cost())
    users = mechanism.select(subject.users)
    batches = (_checked_rows(batch, ask) for batch in subject.answer(users, True))
    if ask.thinning:
        kept = ask.thinning.kept(sum(ask.sizes))
        batches = (rows[:, kept] for rows in batches)
    clipped = clipped_sum(batches, size, mechanism.clip, ask.direction)
    if clipped.users > len(users):
        raise RuntimeError("the learner gave more rows than users, which would break the guarantee")
    if ask.direction is not None:
        keep_products(node, ask.round, subject.users, users, clipped.products)
    return mechanism.privatise(clipped, plan.fewest, tree_secret)


def _tree_secret(node: Node, mechanism: Mechanism, size: int, plan: Plan) -> bytes:
    """A tree's noise is sound only step by step, with the same members and the same terms."""
    terms = digest(mechanism.stddev(size), mechanism.separation, size, sorted(plan.cohort))
    tree = (
        _Tree(secrets.token_bytes(32), 0, terms)
        if mechanism.tree_step == 1
        else node.state.find(_Tree)
    )
    if (
        tree is None
        or (tree.step + 1, tree.terms) != (mechanism.tree_step, terms)
        or plan.fewest < len(plan.cohort)
    ):
        raise RefusalError("refuses a DP-FTRL step that is out of turn or on other terms")
    node.state.put(_Tree(tree.secret, tree.step + 1, terms))
    return tree.secret


def _checked_rows(batch: Updates, ask: Ask) -> Array:
    if batch.rows.shape[1] != sum(ask.sizes):
        raise RefusalError(f"has {batch.rows.shape[1]} values where {sum(ask.sizes)} are asked for")
    rows: Array = batch.rows
    return rows


def _norm(vector: Array) -> float:
    with np.errstate(over="ignore"):
        norm = float(np.linalg.norm(vector))
    return norm if 1e-15 < norm < math.inf else float(np.linalg.norm(vector.astype(np.float64)))
