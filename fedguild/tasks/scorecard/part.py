"""Members' parts of a scorecard. A partner's points are encrypted under the label holder's key.

In scoring, the label holder learns the partners' total of points for the row, and no bin.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedguild import files
from fedguild.crypto import elgamal
from fedguild.data.features import Features
from fedguild.data.output import write_csv
from fedguild.data.tables import Table
from fedguild.ledger.exports import record_exports
from fedguild.models.parts import Columns, prediction_columns
from fedguild.models.reasons import Explained, Order
from fedguild.runtime.link import Link
from fedguild.serving.sums import SumScorer
from fedguild.tasks.scorecard.model import Binning, ScorecardOptions
from fedguild.wire import Array, tagged

MODEL_FILE = "scorecard.fedguild"
BINS_FILE = "bins.csv"


@dataclass(frozen=True)
class ScoreTerms:
    """What the label holder needs to add up a score."""

    member: str
    secret_key: bytes
    largest_sum: int
    base_points: int
    classes: tuple[str, ...]
    options: ScorecardOptions


@tagged("ScorecardPart")
class ScorecardPart:
    """`tables` has the points of each bin id. A partner's are ciphertexts until `unsealed`."""

    binnings: tuple[Binning, ...]
    tables: tuple[Array, ...]
    public_key: bytes
    totals: ScoreTerms | None = None
    unused: tuple[str, ...] = ()

    is_additive: ClassVar[bool] = True

    @property
    def features(self) -> Features:
        """Bins need no means or spreads."""
        return Features(tuple(each.column for each in self.binnings), (), (), self.unused)

    def unsealed(self, partner: "ScorecardPart") -> "ScorecardPart":
        tables = tuple(self._decrypted(entries)[:, 0] for entries in partner.tables)
        return replace(partner, tables=tables, public_key=b"")

    def partial(self, table: Table) -> Array:
        bins = np.array([each.bins(table) for each in self.binnings], np.intp)
        bins = bins.reshape(len(self.binnings), len(table))
        if self._is_sealed:
            return elgamal.sum_lookups(self.public_key, self.tables, bins.T)
        points = np.full((len(table), 1), self.totals.base_points if self.totals else 0)
        for entries, row_bins in zip(self.tables, bins, strict=True):
            points[:, 0] += entries[row_bins]
        return points

    def terms(self, table: Table) -> Array:
        """Each feature's points, as (rows, features, 1) or as a ciphertext for each."""
        if self._is_sealed:
            terms = np.empty((len(table), len(self.tables), elgamal.CIPHERTEXT_BYTES), np.uint8)
        else:
            terms = np.empty((len(table), len(self.tables), 1), np.int64)
        for feature, (binning, entries) in enumerate(zip(self.binnings, self.tables, strict=True)):
            bins = binning.bins(table)[:, None]
            terms[:, feature] = (
                elgamal.sum_lookups(self.public_key, [entries], bins)
                if self._is_sealed
                else entries[bins]
            )
        return terms

    def combine(self, partials: Mapping[str, Array], _parts: object) -> Columns:
        return self._columns(self._points_of_all(partials))

    def explain(
        self, partials: Mapping[str, Array], parts: Mapping[str, Any], tables: Mapping[str, Table]
    ) -> Explained:
        terms = [parts[name].terms(table) for name, table in tables.items()]
        return self._explained(self._points_of_all(partials), terms)

    async def meet(self, _link: Link, holder: str) -> SumScorer:
        def columns(own: Array, total: Array) -> Columns:
            return self._columns(own + self._decrypted(total))

        def explained(own: Array, total: Array, terms: list[Array]) -> Explained:
            return self._explained(own + self._decrypted(total), terms)

        return SumScorer(holder, _EncryptedPoints(), columns, self.terms, explained)

    @property
    def _is_sealed(self) -> bool:
        return self.totals is None and bool(self.public_key)

    @property
    def _totals(self) -> ScoreTerms:
        if self.totals is None:
            raise ValueError("only the label holder's part adds up a score")
        return self.totals

    def _points_of_all(self, partials: Mapping[str, Array]) -> Array:
        return np.asarray(sum(map(self._points, partials.values())))

    def _points(self, values: Array) -> Array:
        return self._decrypted(values) if values.dtype == np.uint8 else values

    def _decrypted(self, encrypted: Array) -> Array:
        """A number in place of each ciphertext."""
        totals, rows = self._totals, encrypted.reshape(-1, elgamal.CIPHERTEXT_BYTES)
        points = elgamal.decrypt(totals.secret_key, rows, totals.largest_sum)
        return points.reshape(*encrypted.shape[:-1], 1)

    def _columns(self, points: Array) -> Columns:
        chances = self._totals.options.probabilities(points[:, 0])
        return {**prediction_columns(chances, self._totals.classes), "points": points[:, 0]}

    def _explained(self, points: Array, terms: list[Array]) -> Explained:
        """A bin of average risk has a WOE of 0, and so no points."""
        return Explained(
            self._columns(points),
            scores=points,
            base=np.array([self._totals.base_points]),
            effects=np.concatenate([self._points(each) for each in terms], axis=1),
            order=Order.LOWERING,
        )


class _EncryptedPoints:
    """The label holder has the key, so the masks go on the points inside the ciphertexts."""

    add = staticmethod(elgamal.add)
    masked = staticmethod(elgamal.masked)

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, elgamal.CIPHERTEXT_BYTES), np.uint8)

    def encode(self, partial: Array) -> Array:
        return partial


def save_part(folder: Path, part: ScorecardPart, binnings: list[Binning]) -> tuple[str, ...]:
    """Also list every bin of the member's own, used or not, beside the id that others know."""
    files.store(folder / MODEL_FILE, part, secret=True)
    lines = [
        (each.column.name, bin_id, text)
        for each in binnings
        for bin_id, text in enumerate(each.descriptions)
    ]
    names = ("feature", "bin", "values")
    write_csv(
        folder / BINS_FILE, {name: [line[i] for line in lines] for i, name in enumerate(names)}
    )
    record_exports(folder / MODEL_FILE, [folder / BINS_FILE])
    return (MODEL_FILE,)


def load_part(folder: Path) -> ScorecardPart:
    return files.load(folder / MODEL_FILE, ScorecardPart)
