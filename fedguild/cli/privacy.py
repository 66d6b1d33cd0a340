"""`fedguild privacy`: what a job's budget buys, before any data is read."""

import textwrap
from typing import Annotated

import typer

from fedguild.cli.jobs import JobPath


def privacy(
    job: JobPath,
    megabits: Annotated[
        float, typer.Option("--mbps", min=0.001, help="A member's bandwidth, in megabits a second.")
    ] = 2.0,
) -> None:
    """Say what a job's privacy budget buys, before training."""
    from fedguild.jobs.forecast import forecast

    for heading, text in forecast(job, megabits).items():
        typer.echo(textwrap.fill(heading.ljust(18) + text, 88, subsequent_indent=" " * 18))
