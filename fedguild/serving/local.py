"""A member's part of a model, applied to that member's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fedguild.data.id_rules import normalise_id
from fedguild.data.new_rows import check_new_rows
from fedguild.data.tables import Table
from fedguild.errors import InputError
from fedguild.files import nearest, refuse_home
from fedguild.jobs.registry import load_task
from fedguild.models.parts import ALONE_FOLDER, CARD_FILE, Columns, Part, PartCard, read_card
from fedguild.models.reasons import Explained
from fedguild.serving.joint import JointPart, KeyHolder
from fedguild.serving.options import PLAIN, ScoringOptions, Unmatched
from fedguild.serving.recorded import check_recorded
from fedguild.serving.sources import Data, Source, source_of
from fedguild.wire import Array

_IDS_SHOWN = 5


def listed(ids: Sequence[str]) -> str:
    shown = ", ".join(repr(key[:60]) for key in ids[:_IDS_SHOWN])
    return shown + (f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else "")


class UnknownIdsError(InputError):
    def __init__(self, member: str, ids: Sequence[str]) -> None:
        super().__init__(f"{member} has no row for the id {listed(ids)}")
        self.member, self.ids = member, list(ids)


@dataclass(frozen=True)
class Partials:
    """One member's partial results, by id."""

    member: str
    row_of: dict[str, int]
    results: Array

    @staticmethod
    def by_id(member: str, ids: Sequence[str], results: Array) -> "Partials":
        return Partials(member, {key: row for row, key in enumerate(ids)}, results)

    def lacks(self, ids: Sequence[str]) -> list[str]:
        return [key for key in ids if key not in self.row_of]

    def require(self, ids: Sequence[str]) -> None:
        if unknown := self.lacks(ids):
            raise UnknownIdsError(self.member, unknown)

    def rows(self, ids: Sequence[str]) -> list[int]:
        self.require(ids)
        return [self.row_of[key] for key in ids]

    def of(self, ids: Sequence[str]) -> Array:
        return self.results[self.rows(ids)]


@dataclass(frozen=True)
class LocalPart:
    """Every row's result is worked out at once, so a bad cell shows before the first request.

    Only the label holder has an `own_model`. See `check_new_rows` for `insist`.
    """

    folder: Path
    card: PartCard
    part: Part
    own_model: Part | None
    source: Source
    table: Table
    partials: Partials
    insist: bool

    def with_rows(self, table: Table) -> "LocalPart":
        ids = _checked_ids(self.card, self.part, table, self.insist)
        partials = Partials.by_id(self.card.member, ids, self.part.partial(table))
        return replace(self, table=table, partials=partials)

    def with_fresh_rows(self) -> "LocalPart":
        """With what its source holds now. Only new and changed rows are worked out again."""
        table, earlier = self.source.read(self.card), self.partials
        ids = _checked_ids(self.card, self.part, table, self.insist)
        before = np.array([earlier.row_of.get(key, -1) for key in ids])
        same = before >= 0
        for column in self.part.features.columns:
            now, then = column.values(table), column.values(self.table)[before]
            same &= (now == then) | (np.isnan(now) & np.isnan(then))
        results = earlier.results[before]
        if not same.all():
            results[~same] = self.part.partial(table.take(~same))
        return replace(self, table=table, partials=Partials.by_id(self.card.member, ids, results))

    @cached_property
    def alone(self) -> "LocalPart":
        """The label holder's own model in place of its part, on the same rows."""
        if self.own_model is None:
            raise InputError(
                f"this run stored no model of {self.card.member}'s own, so it cannot score ids "
                "that a partner lacks. Run the job again to get one"
            )
        card = replace(self.card, certificates={})
        return replace(self, card=card, part=self.own_model).with_rows(self.table)

    def check(self, options: ScoringOptions) -> None:
        """Raise what these options would, before any id is scored and paid for."""
        wants_alone = options.unmatched == Unmatched.ALONE
        if (options.explains or wants_alone) and not isinstance(self.part, JointPart):
            raise InputError(f"a {self.card.task} model has no reasons, and no unmatched ids")
        if wants_alone:
            _ = self.alone

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.part.features.columns)

    @property
    def known_columns(self) -> list[str]:
        """Those of the training file that a new row can have, whether a model uses them or not."""
        names = [self.card.id_column, *self.card.data_set.ignore]
        for features in (part.features for part in (self.part, self.own_model) if part):
            names += [*(column.name for column in features.columns), *features.unused]
        return list(dict.fromkeys(names))

    def rows_of(self, ids: Sequence[str]) -> Table:
        return self.table.take(self.partials.rows(ids))

    def as_compared(self, ids: Sequence[str]) -> list[str]:
        """A caller's ids under the member's rules. One that they refuse is simply not found."""
        return list(map(self._compared, ids) if self.card.data_set.normalise_ids else ids)

    def as_written(self, ids: Sequence[str]) -> list[str]:
        return self.rows_of(ids).written(self.card.id_column).tolist()

    def _compared(self, key: str) -> str:
        try:
            return normalise_id(key, self.card.data_set)
        except ValueError:
            return key

    @property
    def joint(self) -> JointPart:
        if not isinstance(self.part, JointPart):
            raise InputError(f"a {self.card.task} model cannot be scored across machines")
        return self.part


def part_folders(run: Path) -> list[Path]:
    """A local run has every member's folder. A deployed member has only its own."""
    return [path for path in (run, *sorted(run.glob("members/*"))) if (path / CARD_FILE).is_file()]


def no_parts(run: Path) -> InputError:
    return InputError(
        f"{run} holds no finished model that is split between members. "
        "After `submit`, each member's part is in its own HOME/runs/RUN"
    )


def read_cards(run: Path) -> dict[Path, PartCard]:
    """The parts that this machine holds, by folder."""
    if not (folders := part_folders(run)):
        refuse_home(run)
        raise no_parts(run)
    return {folder: read_card(folder) for folder in folders}


def open_parts(
    run: Path, data: Mapping[str, Data], *, insist: bool = False, in_clear: bool = False
) -> dict[str, LocalPart]:
    """The part of each member that `data` gives rows for. See `check_new_rows` for `insist`.

    Parts that are opened `in_clear` are for `predict_locally` only, and not for a session.
    """
    cards, parts = read_cards(run), dict[str, LocalPart]()
    folders = {card.member: folder for folder, card in cards.items()}
    combiners = {card.combiner for card in cards.values()}
    for name in sorted(data, key=lambda name: name not in combiners):
        if name not in folders:
            if any(name in card.partners for card in cards.values()):
                raise InputError(
                    f"{run} holds no part for {name!r}. It serves its own, with its own rows: "
                    f"give --partner {name}=HOST:PORT in place of its --data"
                )
            raise InputError(f"{run} holds no part for {name!r}; {nearest(name, folders)}")
        folder = folders[name]
        card = cards[folder]
        combiner = cards[folders.get(card.combiner, folder)]
        if combiner.certificates.get(name) != card.certificates[name]:
            raise InputError(f"the parts of {name} and {card.combiner} come from different runs")
        load_part = load_task(card.task).load_part
        if load_part is None:
            raise InputError(f"{folder} is damaged: a {card.task} model has no parts")
        check_recorded(folder, name)
        part, source = load_part(folder), source_of(data[name], name)
        if in_clear and (holder := find_combiner(parts)) and isinstance(holder.part, KeyHolder):
            part = holder.part.unsealed(part)
        own_model = (
            load_part(folder / ALONE_FOLDER) if any(folder.glob(f"{ALONE_FOLDER}/*")) else None
        )
        table = source.read(card)
        partials = Partials.by_id(
            name, _checked_ids(card, part, table, insist), part.partial(table)
        )
        parts[name] = LocalPart(folder, card, part, own_model, source, table, partials, insist)
    return parts


def find_combiner(parts: Mapping[str, LocalPart]) -> LocalPart | None:
    return next((own for own in parts.values() if own.card.member == own.card.combiner), None)


def predict_locally(
    combiner: LocalPart,
    parts: Mapping[str, LocalPart],
    ids: Sequence[str],
    options: ScoringOptions = PLAIN,
) -> Columns:
    """Whoever has every member's part and file has nothing left to hide from itself."""
    partials = {name: parts[name].partials.of(ids) for name in sorted(parts)}
    models = {name: own.part for name, own in parts.items()}
    if not options.explains:
        return combiner.part.combine(partials, models)
    columns = {name: parts[name].column_names for name in explained_members(combiner.card, options)}
    tables = {name: parts[name].rows_of(ids) for name in columns}
    explained = combiner.joint.explain(partials, models, tables)
    return reason_columns(explained, combiner.card, columns, options)


def explained_members(card: PartCard, options: ScoringOptions) -> list[str]:
    """All partners or none, since one partner's effects and their total would show another's."""
    return [card.member, *(card.partners if options.explain_partners else ())]


def reason_columns(
    explained: Explained,
    card: PartCard,
    columns: Mapping[str, Sequence[str]],
    options: ScoringOptions,
) -> Columns:
    """`columns` has the names of the explained members' columns."""
    names = [
        name if member == card.member else f"{member}: {name}"
        for member, own in columns.items()
        for name in own
    ]
    has_partners = any(partner not in columns for partner in card.partners)
    return explained.columns(names, options.reasons, has_partners=has_partners)


def _checked_ids(card: PartCard, part: Part, table: Table, insist: bool) -> list[str]:
    ids = table.ids(card.id_column)
    check_new_rows(part.features, table, insist=insist)
    return ids


def require_partners(
    card: PartCard, local: Mapping[str, object], remote: Mapping[str, str]
) -> None:
    """Each partner must be here as a file or reachable at an address, and not both."""
    for name in remote:
        if name not in card.partners:
            raise InputError(f"{name!r} is not a partner of {card.member} in this model")
    for name in card.partners:
        if (name in local) == (name in remote):
            raise InputError(
                f"the model needs {name}'s part: give either --data {name}=FILE "
                f"or --partner {name}=HOST:PORT"
            )
