"""`fedguild privacy`: what a job's budget buys, before any data is read."""

from typing import Annotated

import typer

from fedguild.cli.jobs import JobPath


def privacy(
    job: JobPath,
    megabits: Annotated[
        float, typer.Option("--mbps", min=0.001, help="A member's bandwidth, in megabits a second.")
    ] = 2.0,
) -> None:
    """Say what noise a job's budget buys, what it protects, and how long its transfers take."""
    from fedguild.jobs.forecast import forecast

    typer.echo("\n".join(forecast(job, megabits)))
