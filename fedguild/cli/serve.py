"""`fedguild predict` and `serve`: scoring rows, in a batch or online."""

import signal
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedguild.cli.outputs import PREDICTIONS
from fedguild.errors import InputError
from fedguild.serving.options import DEFAULT_REASONS, MOST_REASONS, ServiceConsent, Unmatched

if TYPE_CHECKING:
    from fedguild.serving.sources import Data

_URL_MARK = "://"
_REFRESH_SECONDS = 5.0

Tables = Annotated[
    list[str] | None,
    typer.Option(
        "--table", metavar="NAME=TABLE", help="The table or view, where --data is a database's URL."
    ),
]
Partners = Annotated[
    list[str] | None,
    typer.Option(
        "--partner", metavar="NAME=HOST:PORT", help="Where a partner runs `fedguild serve`."
    ),
]
PriceOfId = Annotated[
    str | None,
    typer.Option(
        "--price",
        metavar="AMOUNT",
        help="What the partners together get for an id. All must agree.",
    ),
]
Token = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="The price's ERC-20 token; ether by default.")
]
Insist = Annotated[
    bool, typer.Option("--insist", help="Score even rows that are unlike those in training.")
]


def named(pairs: Iterable[str] | None, flag: str, run: Path) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option, by name. A member's name may itself hold a =."""
    from fedguild.jobs.own_folder import member_names

    members, values = member_names(run), dict[str, str]()
    for pair in pairs or ():
        fitting = [name for name in members if pair.startswith(f"{name}=")]
        name = max(fitting, key=len, default=pair.partition("=")[0])
        value = pair[len(name) + 1 :]
        if not name or not value or _URL_MARK in name:
            pair = "URL" if _URL_MARK in pair else pair  # it may hold a password
            raise InputError(f"{flag} {pair}: put the member's name and = first, as in bank={pair}")
        if name in values:
            raise InputError(f"{flag} names {name} twice")
        values[name] = value
    return values


def _rows(
    data: list[str], tables: list[str] | None, run: Path, refresh: float = _REFRESH_SECONDS
) -> "dict[str, Data]":
    """Each member's file, or its table in a database."""
    places, table_of = named(data, "--data", run), named(tables, "--table", run)
    urls = {name: place for name, place in places.items() if _URL_MARK in place}
    if unpaired := sorted(urls.keys() ^ table_of.keys()):
        name = unpaired[0]
        raise InputError(f"a database needs both --data {name}=URL and --table {name}=TABLE")
    rows: dict[str, Data] = {name: Path(place).expanduser() for name, place in places.items()}
    for name, url in urls.items():
        from fedguild.data.sql import SqlTable
        from fedguild.serving.sources import DatabaseRows

        rows[name] = DatabaseRows(SqlTable(url, table_of[name], name), refresh)
    return rows


def predict(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    data: Annotated[list[str], typer.Option(metavar="NAME=FILE", help="A member, and its rows.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where to write the predictions.")],
    table: Tables = None,
    partner: Partners = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add reasons from the label holder's own columns.")
    ] = False,
    explain_partners: Annotated[
        bool, typer.Option("--explain-partners", help="Also from the partners', if they allow it.")
    ] = False,
    reasons: Annotated[
        int, typer.Option(min=1, max=MOST_REASONS, help="How many reasons --explain names.")
    ] = DEFAULT_REASONS,
    unmatched: Annotated[
        Unmatched,
        typer.Option(help="For an id that a partner lacks. alone: the label holder's own model."),
    ] = Unmatched.ERROR,
    skip_unmatched: Annotated[
        bool, typer.Option("--skip-unmatched", help="The same as --unmatched skip.")
    ] = False,
    insist: Insist = False,
    price: PriceOfId = None,
    token: Token = None,
) -> None:
    """Score new rows with a run's model."""
    from fedguild.data.output import write_csv
    from fedguild.ledger.prices import Price
    from fedguild.serving.batch import predict_with_run

    if skip_unmatched and unmatched == Unmatched.ALONE:
        raise InputError("give either --skip-unmatched or --unmatched alone")
    rows = _rows(data, table, run)
    PREDICTIONS.check(out, [each for each in rows.values() if isinstance(each, Path)])
    columns = predict_with_run(
        run,
        rows,
        named(partner, "--partner", run),
        explain=explain,
        reasons=reasons,
        explain_partners=explain_partners,
        unmatched=Unmatched.SKIP if skip_unmatched else unmatched,
        insist=insist,
        price=Price.parse(price, token),
    )
    write_csv(out, columns)
    typer.echo(f"Wrote {len(columns):,} predictions to {out}")
    if unmatched == Unmatched.ALONE:
        alone = (columns["model"] == "alone").sum()
        typer.echo(f"The label holder's own model made {alone:,} of them")


def serve(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    data: Annotated[
        list[str], typer.Option(metavar="NAME=FILE", help="A member to serve, and its rows.")
    ],
    table: Tables = None,
    refresh: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="How often a database is read again.")
    ] = _REFRESH_SECONDS,
    partner: Partners = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8443,
    insist: Insist = False,
    price: PriceOfId = None,
    token: Token = None,
    quota: Annotated[
        int | None, typer.Option(min=0, help="At a partner: the most ids to score, over all time.")
    ] = None,
    allow: Annotated[
        list[ServiceConsent] | None,
        typer.Option(help="At a partner: more that the label holder may learn; repeatable."),
    ] = None,
) -> None:
    """Score ids online with a model that is split between members."""
    from fedguild.ledger.prices import FREE, Price
    from fedguild.serving.local import open_parts
    from fedguild.serving.service import serving

    agreed, remote = Price.parse(price, token), named(partner, "--partner", run)
    rows, in_clear = _rows(data, table, run, refresh), not remote and agreed == FREE
    parts = open_parts(run, rows, insist=insist, in_clear=in_clear)
    stopped = threading.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: stopped.set())
    with serving(
        parts, remote, host, port, price=agreed, quota=quota, allow=allow or ()
    ) as endpoint:
        print(f"Serving {endpoint.member} on https://{endpoint.address}")
        print(endpoint.advice, flush=True)
        stopped.wait()
