"""Judges a model on the held-out rows without showing anyone a known row's score.

The label holder learns the inner products of the members' scores, which give every coalition's
loss, and the rows' results in shuffled order, which give the metrics. Partners learn nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc

from fedguild.clients.regression_holder import Holder
from fedguild.clients.regression_mixer import Partner
from fedguild.clients.regression_shares import validation_scores
from fedguild.crypto.lattice import MODULUS
from fedguild.ledger.shapley import Coalition, shapley_values
from fedguild.wire import Array

_CHANCE = 0.002


async def holder_validates(
    holder: Holder, targets: Array, own: Array, shares: Sequence[Array], results: Array
) -> tuple[dict[str, float], Array]:
    """Each member's gain, and `results` with the partners' scores added to its first columns.

    `targets` and `own` scores have a column for each output. `shares` are of the first partners'
    scores, in the two scales of `validation_scores`.
    """
    plain = [validation_scores(each) for each in (targets, np.ones_like(targets), own)]
    left = np.column_stack([each[0].ravel() for each in (*plain, *shares)])
    partners = len(holder.partners)
    gram = await holder.gram(left, partners, len(plain) + partners)
    results = results.copy()
    for share in shares:
        results[:, : own.shape[1]] = (results[:, : own.shape[1]] + share[1]) % MODULUS
    # Against the rest, each row's targets add up to a constant, so one of them is no evidence.
    independent = len(targets) * max(1, targets.shape[1] - 1)
    gains = member_gains(gram, (holder.holder, *holder.partners), independent)
    return gains, await holder.shuffled(results)


async def mixer_validates(mixer: Partner, scores: Sequence[Array], shared: int) -> None:
    """`scores` has each partner's, in two scales. The first `shared` of them are shares."""
    await mixer.gram(np.column_stack([each[0].ravel() for each in scores]), shared)
    await mixer.shuffle(np.sum([each[1] for each in scores], axis=0) % MODULUS)


def member_gains(gram: Array, members: Sequence[str], rows: int) -> dict[str, float]:
    """Shapley values in the share of the target's variance that coalitions' scores explain.

    `gram` is that of the target, a constant and each member's scores. A member earns nothing
    unless its scores pass an F-test, alone or added to all the others.
    """
    norms = np.sqrt(np.maximum(np.diag(gram), 1))
    gram = gram / np.outer(norms, norms)

    def unexplained(coalition: Coalition) -> float:
        used = [1, *(2 + index for index, name in enumerate(members) if name in coalition)]
        blend = np.linalg.lstsq(gram[np.ix_(used, used)], gram[used, 0], rcond=1e-10)[0]
        return max(float(gram[0, 0] - gram[0, used] @ blend), 1e-12)

    def freedom(coalition: Coalition) -> int:
        return max(1, rows - 1 - len(coalition))

    def helps(name: str, coalition: Coalition) -> bool:
        fall = unexplained(coalition - {name}) / unexplained(coalition) - 1
        return bool(fdtrc(1, freedom(coalition), freedom(coalition) * fall) < _CHANCE)

    values = shapley_values(members, lambda group: np.array([unexplained(group) / freedom(group)]))
    whole = unexplained(frozenset()) / freedom(frozenset())
    return {
        name: max(0.0, float(value[0]) / whole)
        if helps(name, frozenset([name])) or helps(name, frozenset(members))
        else 0.0
        for name, value in values.items()
    }
