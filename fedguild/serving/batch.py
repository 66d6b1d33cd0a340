"""Predicting every row of a table, with whatever model a run folder holds."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd

from fedguild import files
from fedguild.errors import InputError
from fedguild.jobs.registry import load_task
from fedguild.jobs.summary import Summary
from fedguild.ledger.prices import FREE, Price
from fedguild.messages.session import ASSIGNMENT_FILE, Assignment
from fedguild.models.parts import Columns
from fedguild.serving.label_holder import Partner, ScoringSession
from fedguild.serving.local import (
    LocalPart,
    UnknownIdsError,
    find_combiner,
    no_parts,
    open_parts,
    part_folders,
    read_cards,
    require_partners,
)
from fedguild.serving.meter import HolderMeter
from fedguild.serving.options import DEFAULT_REASONS, PLAIN, ScoringOptions, Unmatched
from fedguild.serving.partner import MAX_IDS
from fedguild.serving.remote import reach_partners
from fedguild.serving.sources import Data
from fedguild.serving.unmatched import score_locally
from fedguild.serving.written_ids import naming_ids


def predict_with_run(
    run: Path,
    data: Mapping[str, Data],
    partners: Mapping[str, str] | None = None,
    *,
    explain: bool = False,
    reasons: int = DEFAULT_REASONS,
    explain_partners: bool = False,
    unmatched: str = Unmatched.ERROR,
    insist: bool = False,
    price: Price = FREE,
) -> pd.DataFrame:
    """The columns of `fedguild predict`, for any task. The keywords are that command's options.

    `data` has each member's path or, for a split model, any other source of its rows. `partners`
    has the addresses of other members.
    """
    options = ScoringOptions(explain, reasons, explain_partners, unmatched)
    if part_folders(run):
        return predict_jointly(run, data, partners, options, insist=insist, price=price)
    # A member's own folder for a run has no summary.
    own = run / ASSIGNMENT_FILE
    name = files.load(own, Assignment).task if own.exists() else Summary.load(run).task
    task = load_task(name)
    if task.load_part:
        raise no_parts(run)
    if (predict := task.predict) is None:
        hint = ": use `fedguild suggest`" if name == "keyboard" else ""
        raise InputError(f"the {name} task has no model to predict with{hint}")
    if partners or options != PLAIN or price != FREE:
        raise InputError(
            "--partner, --price, --explain, --unmatched and --skip-unmatched are for models "
            "split between members"
        )
    paths = {member: rows for member, rows in data.items() if isinstance(rows, Path)}
    if len(paths) < len(data):
        raise InputError(f"a {name} model reads its rows from a file")
    return pd.DataFrame(predict(run, paths, insist))


def predict_jointly(
    run: Path,
    data: Mapping[str, Data],
    remote: Mapping[str, str] | None = None,
    options: ScoringOptions = PLAIN,
    *,
    insist: bool = False,
    price: Price = FREE,
) -> pd.DataFrame:
    """`id` and the model's columns. Partners have rows in `data`, or services in `remote`."""
    remote, in_clear = remote or {}, not remote and price == FREE
    parts = open_parts(run, data, insist=insist, in_clear=in_clear)
    own = find_combiner(parts)
    if own is None:
        name = next(iter(read_cards(run).values())).combiner
        raise InputError(f"only {name} can predict with this model: give --data {name}=FILE")
    require_partners(own.card, parts, remote)
    own.check(options)
    ids = list(own.partials.row_of)
    try:
        with naming_ids(own.as_written):
            if in_clear:
                ids, columns = score_locally(own, parts, ids, options)
            else:
                meter, partners = HolderMeter(own, price), reach_partners(own, parts, remote, price)
                ids, columns = asyncio.run(_score_remotely(own, partners, meter, ids, options))
    except UnknownIdsError as problem:
        raise InputError(
            f"{problem}. To predict only the rest, add --skip-unmatched. To score such ids with "
            f"{own.card.member}'s own model, add --unmatched alone"
        ) from None
    return pd.DataFrame({"id": own.as_written(ids), **columns})


async def _score_remotely(
    own: LocalPart,
    partners: Sequence[Partner],
    meter: HolderMeter,
    ids: list[str],
    options: ScoringOptions,
) -> tuple[list[str], Columns]:
    with closing(await ScoringSession.open(own, partners, {}, meter)) as session:
        matching, places = session.admit(own, ids, await session.look_up(ids), options)
        pieces = []
        for start in range(0, len(matching.matched), MAX_IDS):
            batch = slice(start, start + MAX_IDS)
            found = {name: each[batch] for name, each in places.items()}
            pieces.append(await session.score(matching.matched[batch], found, options))
            await session.restock()
    return matching.scored, matching.completed(pieces)
