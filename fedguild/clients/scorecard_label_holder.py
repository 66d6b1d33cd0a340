"""The label holder's role in a scorecard.

It learns the names of partners' features, the good and bad rows under each opaque bin id, the
correlations of all features' WOE, and the gradients. It learns no bin's edges and no row's bin.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedguild.clients.align import open_shared, read_own
from fedguild.clients.parts import hand_over
from fedguild.clients.regression_holder import Holder, Problem
from fedguild.clients.regression_shares import column_norm, constant, integers
from fedguild.clients.regression_validation import holder_validates
from fedguild.clients.scorecard_part import ScorecardPart, Totals, save_part
from fedguild.clients.seat import Seat
from fedguild.crypto import elgamal
from fedguild.crypto.lattice import MODULUS
from fedguild.crypto.product import join, modular_matmul
from fedguild.data.shared_rows import SharedRows
from fedguild.errors import ProtocolError
from fedguild.messages.regression import Trial, checked
from fedguild.messages.relay import Findings
from fedguild.messages.scorecard import Catalogue, EncryptedPoints, Selection
from fedguild.models import scorecard
from fedguild.models.regression import Targets, allowed_gradients
from fedguild.models.regression_waves import period_for
from fedguild.models.scorecard import Evidence, Scorecard, ScorecardOptions
from fedguild.models.scorecard_report import write_report
from fedguild.runtime.link import Link
from fedguild.wire import Array


async def label_holder(link: Link, seat: Seat[ScorecardOptions]) -> Findings:
    options = seat.options
    rows = await open_shared(link, read_own(seat))
    targets = scorecard.read_outcomes(rows, str(seat.label))
    training, bad = rows.features.take(rows.train), targets.labels[rows.train]
    holder = await Holder.start(link, coordinator=options.coordinator)
    binnings = scorecard.fit_binnings(training, options.bins)

    link.progress("weighing evidence")
    own = [scorecard.count_evidence(link.name, each, training, bad) for each in binnings]
    evidence = [*own, *await _count_at_partners(holder, bad, len(own))]
    scorecard.require_evidence(evidence, options.min_iv)
    own_bins = [each.bins(training) for each in binnings]
    card, notes = await _fit(holder, evidence, own_bins, bad, options, seat.rounds)

    secret_key, public_key = elgamal.new_keys()
    for partner in holder.partners:
        chosen = card.points_of(partner).items()
        encrypted = {index: elgamal.encrypt(public_key, each.tolist()) for index, each in chosen}
        link.send(partner, EncryptedPoints(public_key, encrypted))
    largest = sum(int(np.abs(each).max()) for each in card.points.values())
    totals = Totals(link.name, secret_key, largest, card.base_points, targets.classes, options)
    own_points = card.points_of(link.name)
    used = tuple(binnings[index] for index in own_points)
    part = ScorecardPart(used, tuple(own_points.values()), public_key, totals)

    gains, results = await _validate(holder, rows, targets, card, part)
    holder.finish()
    saved = save_part(seat.folder, part, binnings)
    metrics = scorecard.judge(results[:, 1], options.probabilities(results[:, 0]))
    descriptions = [each.descriptions for each in binnings]
    write_report(seat.folder, card, descriptions, results, metrics)
    await hand_over(link, seat, "scorecard")
    return Findings(
        metrics=metrics,
        quality=next(iter(metrics)),
        scores=gains,
        files=saved,
        matched_rows=len(rows.ids),
        notes=(*notes, f"The scorecard is in members/{link.name}/report.html and points.csv."),
    )


async def _count_at_partners(holder: Holder, bad: Array, own_features: int) -> list[Evidence]:
    catalogues = {name: await holder.link.receive(name, Catalogue) for name in holder.partners}
    widths = [len(each.names) for each in catalogues.values()]
    allowed_gradients(len(bad), own_features, widths, 1)  # refuses too few rows
    for partner, catalogue in catalogues.items():
        counts = checked(catalogue.rows, len(catalogue.names), max(catalogue.bins, default=0))
        if len(catalogue.bins) != len(counts) or min(catalogue.bins) < 1:
            raise ProtocolError(f"from {partner}: the features and their bins do not match")
        holder.send_encrypted(partner, bad[:, None, None], ((len(bad), *counts.shape), (0,)))
    evidence = []
    for partner, catalogue in catalogues.items():
        (share,), theirs = await holder.open(partner, catalogue.rows.shape)
        bad_rows = join(share, checked(theirs, *share.shape))
        if not ((bad_rows >= 0) & (bad_rows <= catalogue.rows)).all() or (
            (bad_rows.sum(1) != bad.sum()).any() or (catalogue.rows.sum(1) != len(bad)).any()
        ):
            raise ProtocolError(f"from {partner}: the bins' counts do not add up")
        features = zip(catalogue.names, catalogue.bins, catalogue.rows, bad_rows, strict=True)
        evidence += [Evidence(partner, name, n[:size], b[:size]) for name, size, n, b in features]
    return evidence


async def _look_up(
    holder: Holder, evidence: list[Evidence], tables: list[Array], rows: int, *, total: bool
) -> list[Array]:
    """For each partner, a share of every row's entries in its features' tables, or of their sum."""
    shapes = []
    for partner in holder.partners:
        own = [t for t, each in zip(tables, evidence, strict=True) if each.member == partner]
        padded = np.array([np.pad(table, (0, max(map(len, own)) - len(table))) for table in own])
        use = (rows, *padded.shape), (1, 2) if total else (2,)
        holder.send_encrypted(partner, padded[None], use)
        shapes.append((rows,) if total else (rows, len(own)))
    pairs = zip(holder.partners, shapes, strict=True)
    return [(await holder.open(partner, shape))[0][0] for partner, shape in pairs]


async def _fit(
    holder: Holder,
    evidence: list[Evidence],
    own_bins: list[Array],
    bad: Array,
    options: ScorecardOptions,
    rounds: int | None,
) -> tuple[Scorecard, tuple[str, ...]]:
    """Share the WOE columns with the mixer, choose among them, and fit a logistic regression."""
    rows, own = len(bad), len(own_bins)
    # One norm for all features, or the mixer would read each one's strength from its weight.
    norm = max(float(np.sqrt(each.rows @ each.woe**2)) for each in evidence)
    tables = [integers(each.woe * column_norm(rows) / norm) for each in evidence]
    shares = await _look_up(holder, evidence, tables, rows, total=False)
    columns = np.column_stack([*map(np.take, tables, own_bins), *shares])
    everything = await holder.pose(bad[:, None], columns, len(tables) - own, 1 + len(tables))

    correlation = scorecard.correlations(everything.gram)
    chosen = scorecard.select(evidence, correlation, options)
    theirs = chosen[chosen >= own] - own
    holder.link.send(holder.mixer, Selection(tuple(theirs.tolist())))
    kept = np.array([0, *(chosen + 1)])
    problem = replace(
        everything,
        left=everything.left[:, kept],
        right_width=len(theirs),
        gram=everything.gram[np.ix_(kept, kept)],
        penalty=np.diag((kept > 0) * scorecard.PENALTY / norm**2),
        moments=everything.moments[kept],
    )
    largest = np.array([constant(rows), *(np.abs(evidence[i].woe).max() / norm for i in chosen)])
    allowed = allowed_gradients(rows, len(chosen) - len(theirs), [max(len(theirs), 1)], 1)
    announce = _Announcer(holder, problem, largest)
    weights, notes = await holder.descend(problem, announce, min(allowed, rounds or allowed))
    coefficients = dict(zip(chosen.tolist(), (weights[1:, 0] / norm).tolist(), strict=True))
    intercept = float(weights[0, 0]) * constant(rows)
    return Scorecard(evidence, correlation, coefficients, intercept, options), notes


@dataclass(frozen=True)
class _Announcer:
    """Weights as residues, so that shares of the columns times them are shares of the phases."""

    holder: Holder
    problem: Problem
    largest: Array  # of each column's values

    async def __call__(self, weights: Array) -> tuple[float, Array]:
        left = self.problem.left
        period = period_for(float(self.largest @ np.abs(weights[:, 0])))
        residues = integers(weights / column_norm(len(left)) / period * MODULUS)
        trial = Trial(residues[len(residues) - self.problem.right_width :], period)
        self.holder.link.send(self.holder.mixer, trial)
        return period, modular_matmul(left, residues)


async def _validate(
    holder: Holder, rows: SharedRows, targets: Targets, card: Scorecard, part: ScorecardPart
) -> tuple[dict[str, float], Array]:
    """Each member's gain, and the held-out rows' points and labels in an unknown order."""
    holder.link.progress("validating")
    own = part.partial(rows.features.take(rows.held_out))
    tables = [card.points.get(i, np.zeros_like(each.rows)) for i, each in enumerate(card.evidence)]
    sums = await _look_up(holder, card.evidence, tables, len(own), total=True)
    shares = [np.stack([each[:, None]] * 2) for each in sums]
    results = np.column_stack([own, targets.labels[rows.held_out]])
    return await holder_validates(holder, targets.values[rows.held_out], own, shares, results)
