"""A member's own account of the privacy that it has spent, and its private score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from fedguild import files
from fedguild.clients.node import Node
from fedguild.errors import RefusalError
from fedguild.messages.settlement import PrivateScoreRequest
from fedguild.privacy.accounting import Release, Spending
from fedguild.privacy.clipping import clipped_sum
from fedguild.privacy.mechanism import Mechanism, grid_steps
from fedguild.runtime.home import SPENDING_FILE
from fedguild.wire import Array, tagged


class OverBudgetError(RefusalError):
    """A release would pass the run's budget, or the member's own."""


@dataclass(frozen=True)
class _ChargedRound:
    """The round that was charged last, and what its run had spent before it."""

    run: bytes
    number: int
    before: Spending


@tagged("SpendingByRun")
class SpendingByRun:
    runs: dict[str, Spending] = field(default_factory=dict)
    latest: _ChargedRound | None = None


@tagged("UserProducts")
class UserProducts:
    """For the users of one round, the product of each one's clipped update with the direction."""

    population: int
    users: Array
    products: Array


@tagged("SignedProducts")
class _Signed:
    round: int


@tagged("ReleasedScore")
class _ReleasedScore:
    claim: bytes
    value: float
    noise: float


def charge(node: Node, releases: Sequence[Release], round: int | None = None) -> None:
    """Record releases before they are made, or refuse them if a budget would be passed."""
    if node.home is None:
        spent = node.state.find(SpendingByRun) or SpendingByRun()
        node.state.put(_charged(node, spent, releases, round))
        return
    path = node.home.path / SPENDING_FILE
    with FileLock(path.with_suffix(".lock")):
        spent = files.load(path, SpendingByRun) if path.exists() else SpendingByRun()
        files.store(path, _charged(node, spent, releases, round), secret=True)


def spent_in_run(node: Node, without_round: int | None = None) -> Spending:
    """`without_round` is left out only if nothing has been charged since."""
    path = node.at_home.path / SPENDING_FILE
    spent = files.load(path, SpendingByRun) if path.exists() else SpendingByRun()
    if spent.latest and (spent.latest.run, spent.latest.number) == (
        node.session.run,
        without_round,
    ):
        return spent.latest.before
    return spent.runs.get(node.session.run.hex(), Spending())


def keep_products(node: Node, round: int, population: int, users: Array, products: Array) -> None:
    if len(products) != len(users):
        raise RuntimeError("the learner must give one row for each user")
    if (signed := _signed_file(node)).exists() and round < files.load(signed, _Signed).round:
        raise RefusalError(f"refuses to be scored again in round {round}, which is settled")
    path = node.folder / "products" / f"{round}.msgpack"
    files.store(path, UserProducts(population, users, products), secret=True)


def fix_products_before(node: Node, signed_round: int) -> None:
    """Or the server could ask for an old round with another direction, and lower this score.

    A crash may bring the latest signed round again, but never an earlier one.
    """
    if (node.folder / "products").is_dir():
        files.store(_signed_file(node), _Signed(signed_round), secret=True)


def _signed_file(node: Node) -> Path:
    return node.folder / "products" / f"signed-{node.session.run.hex()}.msgpack"


def private_score(node: Node, request: PrivateScoreRequest, claim: bytes) -> tuple[float, float]:
    """The score and its noise, for the claim with this hash.

    A run has one draw and one such claim, or the server could pick among draws or endings.
    """
    path = node.folder / "products" / f"score-{node.session.run.hex()}.msgpack"
    if not path.exists():
        files.store(path, _ReleasedScore(claim, *_release(node, request)), secret=True)
    released = files.load(path, _ReleasedScore)
    if released.claim != claim:
        raise RefusalError("has released its score for this run, under another claim")
    return released.value, released.noise


def _release(node: Node, request: PrivateScoreRequest) -> tuple[float, float]:
    """A release of its own, in the clear, so this member adds all of the noise."""
    mechanism = Mechanism(request.noise_multiplier, request.bound, 1, request.members_per_user)
    charge(node, mechanism.cost())
    by_user = np.zeros(0)
    for round in set(request.rounds):
        kept = files.load(node.folder / "products" / f"{round}.msgpack", UserProducts)
        by_user = np.pad(by_user, (0, max(0, kept.population - len(by_user))))
        by_user[kept.users] += kept.products
    noisy = mechanism.privatise(clipped_sum([by_user[:, None]], 1, request.bound), fewest=2)
    step = request.bound / grid_steps(1)
    return float(noisy[0] * step), mechanism.stddev(1) * step


def _charged(
    node: Node, spent: SpendingByRun, releases: Sequence[Release], round: int | None
) -> SpendingByRun:
    session, latest = node.session, spent.latest
    before = spent.runs.get(session.run.hex(), Spending())
    if not (latest and (latest.run, latest.number) == (session.run, round)):
        latest = None if round is None else _ChargedRound(session.run, round, before)
    if session.budget is None or not before.admits(releases, session.budget):
        raise OverBudgetError("refuses: this run's privacy budget is spent")
    # Runs stay in the order in which they began, as the first release chooses the filter.
    ever = Spending().plus(*(release for run in spent.runs.values() for release in run.releases))
    if node.policy.budget and not ever.admits(releases, node.policy.budget):
        raise OverBudgetError(
            "refuses: the privacy budget in its policy is spent, until it raises `budget` there"
        )
    return SpendingByRun(spent.runs | {session.run.hex(): before.plus(*releases)}, latest)
