"""`fedguild server`, `member` and `submit`: the processes of a real deployment."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_FOLDER = Path("federation")


def server(
    folder: Annotated[Path, typer.Argument(help="The operator's folder.")] = DEFAULT_FOLDER,
    listen: Annotated[
        str | None,
        typer.Option(help="HOST:PORT to bind.", show_default="the federation's address"),
    ] = None,
) -> None:
    """Start the federation's SuperLink, with TLS and node authentication."""
    from fedguild.jobs.deployment import run_server

    with _until_stopped():
        run_server(folder, listen)


def member(home: Annotated[Path, typer.Argument(help="The member's own folder.")]) -> None:
    """Start a member's node, which takes part in the jobs that its policy allows."""
    from fedguild.jobs.deployment import run_member

    with _until_stopped():
        run_member(home)


@contextmanager
def _until_stopped() -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
