"""`fedguild init`, `privacy` and `run`: from a job file to a finished run."""

import textwrap
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedguild.errors import InputError

JobPath = Annotated[Path, typer.Argument(metavar="JOB.toml", help="The job file.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The folder for the results.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the last finished round.")]
Engine = Annotated[Literal["local", "ray"], typer.Option(help="Where the members run.")]


def init(
    task: Annotated[
        str,
        typer.Argument(
            help="keyboard, keras, align, linear, logistic, boost, scorecard, transfer, "
            "recommend, or flower for your own app."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="JOB.toml", help="The file to write.")] = Path(
        "job.toml"
    ),
) -> None:
    """Write a commented job file."""
    from fedguild import files
    from fedguild.jobs.registry import template_of
    from fedguild.ledger.records import APP_TASK

    template = template_of(task)
    if out.exists():
        raise InputError(f"{out} already exists: choose another --out")
    files.write_bytes(out, template.encode())
    what, command = ("app", "submit") if task == APP_TASK else ("data", "run")
    typer.echo(f"Wrote {out}. Name your {what} in it, then: fedguild {command} {out} --out run")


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


def run(
    job: JobPath,
    out: Out,
    resume: Resume = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also train each member alone, and on pooled data.")
    ] = False,
    engine: Engine = "local",
) -> None:
    """Run a job, with every member on this machine."""
    from fedguild.api import running
    from fedguild.cli.console import live_display, print_summary
    from fedguild.jobs.needed_consents import needed_consents
    from fedguild.jobs.registry import read_job
    from fedguild.jobs.summary import Summary
    from fedguild.runtime.display import printable_lines

    with live_display() as display:
        running.run(job, out, resume=resume, compare=compare, engine=engine, display=display)
    print_summary(Summary.load(out), out)
    typer.echo(printable_lines("\n".join(["", *needed_consents(read_job(job), out)])))
