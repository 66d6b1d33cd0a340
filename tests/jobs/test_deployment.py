"""One real federation, over TLS on loopback and with its ledger on a JSON-RPC node."""

import io
import re
import runpy
import signal
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import httpx
import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, RecordDict
from support_anvil import anvil  # noqa: F401
from support_federation import (
    PATIENCE,
    Loopback,
    command,
    federation_command,
    init_members,
    keyboard_job,
    wait_for_port,
    wait_until,
)
from typer.testing import CliRunner

from fedguild import files
from fedguild.cli.main import app
from fedguild.errors import FedguildError, InputError
from fedguild.jobs.queued_run import carry_out
from fedguild.jobs.submission import submit_job
from fedguild.ledger.accounts import create_account
from fedguild.ledger.chain import Chain
from fedguild.ledger.history import History
from fedguild.ledger.writer import LedgerWriter
from fedguild.privacy.settings import Budget
from fedguild.runtime.display import Display
from fedguild.runtime.flower_private.deployment import build_bundle
from fedguild.runtime.home import Home

NAMES = ("north", "south", "west")
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def running(tmp_path_factory, anvil):  # noqa: F811
    root = tmp_path_factory.mktemp("federation")
    payer = create_account(root / "payer")
    Chain(anvil).web3.provider.make_request("anvil_setBalance", [payer, hex(10**20)])
    with Loopback(root, NAMES, "--url", anvil, "--account", root / "payer") as guild:
        guild.start()
        wait_for_port(guild.port)
        yield guild


@pytest.fixture
def guild(running):
    policies = {path: path.read_bytes() for path in running.root.glob("*/policy.toml")}
    yield running
    for path, text in policies.items():
        path.write_bytes(text)


def verify(*arguments):
    result = CliRunner().invoke(app, ["ledger", "verify", *map(str, arguments)])
    assert result.exit_code == 0, result.exception


def audited_rounds(run):
    verify(run)
    writer = LedgerWriter(run)
    return len(History(writer.guild).run_of(writer.terms).rounds)


def example(task, folder, monkeypatch, file="job.toml", **changes):
    """An example's job, with its first members renamed to the federation's."""
    monkeypatch.setattr(sys, "argv", ["make_data.py", str(folder)])
    runpy.run_path(str(EXAMPLES / task / "make_data.py"), run_name="__main__")
    job = tomllib.loads((EXAMPLES / task / file).read_text())
    pairs = zip(job["members"], NAMES, strict=False)
    members = [member | {"name": name} for member, name in pairs]
    files.write_toml(folder / "job.toml", job | changes | {"members": members})
    return folder / "job.toml"


def ask_in_the_clear(grid):
    wait_until(lambda: len(grid.get_node_ids()) == len(NAMES))
    content = RecordDict({"arrays": ArrayRecord([np.ones(3)])})
    replies = grid.send_and_receive([Message(content, n, "train") for n in grid.get_node_ids()])
    return sorted(reply.error.reason for reply in replies)


def test_a_private_keyboard_job_passes_the_audit(guild, tmp_path):
    job = keyboard_job(tmp_path, NAMES, rounds=2)
    guild.assign(job, budget=Budget(9))
    summary = guild.run(job, tmp_path / "run")
    assert (summary.rounds, sorted(summary.contributions)) == (2, list(NAMES))
    assert 7 < summary.privacy.epsilon <= 8
    assert audited_rounds(tmp_path / "run") == 2
    (own_folder,) = (guild.root / "north/runs").glob("*/model.msgpack")
    verify(own_folder.parent, "--url", guild.settings.ledger.url)
    assert all(path.stat().st_mode & 0o077 == 0 for path in own_folder.parent.rglob("*"))
    with pytest.raises(FedguildError, match="budget in its policy is spent"):
        guild.run(job, tmp_path / "again")


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("align", {}),
        ("logistic", {}),
        ("scorecard", {}),
        ("boost", {"model": {"trees": 1, "depth": [1, 2]}}),
        ("transfer", {}),
        ("recommend", {"file": "same_users.toml"}),
        ("keras", {"rounds": 2}),
    ],
)
def test_every_task_runs_on_a_superlink(guild, tmp_path, monkeypatch, task, changes):
    job = example(task, tmp_path, monkeypatch, **changes)
    allow = ("scores", "no-privacy", "small-batches", "few-shared-rows")
    guild.assign(job, allow=allow, smallest_cohort=2)
    summary = guild.run(job, tmp_path / "run")
    assert summary.metrics or summary.matched_rows
    assert len(summary.trials) == 2 * (task == "boost")
    assert audited_rounds(tmp_path / "run") > 0
    assert not (tmp_path / "run/members").exists()


def test_a_job_is_read_approved_and_run_without_its_terminal(guild, tmp_path, monkeypatch):
    job, run = example("linear", tmp_path, monkeypatch), tmp_path / "run"
    guild.assign(job, standing=())
    guild.submit(job, run, "--note", "For the yearly study")
    wait_until(lambda: "Waiting for approval by north, south, west" in guild.log("submit"))
    guild.stop("submit", signal.SIGKILL)
    name = re.search(r"Job (0x\w+)", guild.log("submit"))[1]

    shown = " ".join(command("approve", guild.root / "north").split())
    for fact in (
        f"Job {name}",
        "For the yearly study",
        "Partners south, west",
        "clinic.csv",
        "progression",
        "penalty = 1.0",
        "20% for taking part",
        "round trips",
        "north and west, if they collude: - The columns of south",
    ):
        assert fact in shown
    command("approve", guild.root / "north", name)
    command("approve", guild.root / "south", "--all")

    # As in a reboot of the operator's machine.
    guild.stop_coordinators(signal.SIGKILL)
    guild.stop("server", signal.SIGKILL)
    assert wait_until(lambda: "linear: interrupted" in command("jobs", guild.folder))
    guild.start("server")
    wait_until(lambda: "north (approved), south (approved)" in command("jobs", guild.folder))
    wait_until(lambda: "linear: waiting" in command("jobs", guild.folder))
    command("approve", guild.root / "west", name)
    assert "442 shared rows" in command(
        "submit", job, "--federation", guild.folder, "--out", run, "--resume"
    )
    assert f"{name}  linear: finished" in command("jobs", guild.root / "west")
    assert name in command("ledger", "verify", run)


def test_the_operator_cancels_a_job_that_waits(guild, tmp_path, monkeypatch):
    job = example("align", tmp_path, monkeypatch)
    guild.assign(job, standing=())
    submit = "submit", job, "--federation", guild.folder, "--out", tmp_path / "run", "--detach"
    name = command(*submit).strip()
    with pytest.raises(InputError, match="is under way"):
        command(*submit)
    assert command("cancel", guild.folder, name) == f"Job {name} is cancelled.\n"
    assert command("approve", guild.root / "north") == "No job waits for approval.\n"


def test_an_installed_flower_app_runs_and_pays(guild, tmp_path):
    app = command("federation", "install", guild.folder, EXAMPLES / "flower_app").strip()
    model = {"app": app, "config": {"num-server-rounds": 1, "secure-sum": "masking"}}
    job = {"task": "flower", "privacy": False, "members": [{"name": n} for n in NAMES]}
    files.write_toml(tmp_path / "job.toml", job | {"model": model})
    for number, name in enumerate(NAMES):
        guild.amend(name, tasks=("flower",), allow=("no-privacy",), standing=(), apps=None)
        config = "--node-config", f"partition-id={number} num-partitions=3"
        command("federation", "install", guild.root / name, EXAMPLES / "flower_app", *config)
    queued = submit_job(tmp_path / "job.toml", guild.folder, tmp_path / "run")
    for name in NAMES:
        assert app in command("approve", guild.root / name, "--all")
    with redirect_stdout(io.StringIO()) as printed:
        carry_out(queued, Display())
    assert queued.notice.state == "finished", queued.notice.problem
    assert float(re.search(r"^accuracy (\S+)", printed.getvalue(), re.MULTILINE)[1]) > 0.7
    assert audited_rounds(tmp_path / "run") == 1

    command("ledger", "deposit", tmp_path / "run", 3, "--account", guild.root / "payer")
    ledger, account = guild.settings.ledger, Home(guild.root / "north").roster["north"].account
    Chain(ledger.url).web3.provider.make_request("anvil_setBalance", [account, hex(10**18)])
    claim = (
        "ledger",
        "claim",
        ledger.contract,
        "--url",
        ledger.url,
        "--account",
        guild.root / "north",
    )
    assert float(re.search(r"claimed (\S+)", command(*claim))[1]) == pytest.approx(1)


def test_an_unregistered_node_is_refused(guild):
    cards = [*init_members(guild.root, ["stranger"]), guild.root / "north/north.card"]
    federation_command("join", guild.root / "stranger", guild.folder / "invitation.toml", *cards)
    guild.start("stranger")
    assert guild.processes.pop("stranger").wait(PATIENCE) == 1
    assert "not on the roster" in guild.log("stranger")


def test_a_foreign_bundle_is_refused(guild):
    foreign = build_bundle((EXAMPLES / "flower_app/pyproject.toml").read_text())
    with guild.grid(foreign) as grid:
        reasons = ask_in_the_clear(grid)
    assert [reason.split(":")[0] for reason in reasons] == list(NAMES)
    assert all("only its installed version" in reason for reason in reasons)


def test_a_request_for_plaintext_is_refused(guild):
    with guild.grid() as grid:
        reasons = ask_in_the_clear(grid)
    assert reasons == [f"{name}: this member sends nothing in the clear" for name in NAMES]


def test_the_server_speaks_only_tls_and_obeys_only_its_operator(guild):
    server = guild.settings.invitation
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{server.address}/health")
    for path in ("control/start-run", "control/register-node", "runtime/acquire-task"):
        assert (
            httpx.post(f"https://{server.address}/v1/{path}", verify=server.tls).status_code == 401
        )


def test_the_policy_decides_and_error_text_stays_at_the_member(guild, tmp_path, monkeypatch):
    job = example("align", tmp_path, monkeypatch)
    guild.assign(job)
    guild.amend("south", tasks=("boost",))
    with pytest.raises(FedguildError, match="south: its policy does not list 'align'"):
        guild.run(job, tmp_path / "refused")
    (tmp_path / "own.csv").write_text("tax_id\nsecret-id\nsecret-id\n")
    guild.amend("south", tasks=("align",), data=str(tmp_path / "own.csv"))
    with pytest.raises(FedguildError, match="south: has a problem with its files") as failure:
        guild.run(job, tmp_path / "failed")
    assert "secret-id" in guild.log("south")
    assert "secret-id" not in str(failure.value) + guild.log("server")


def test_a_job_for_a_stranger_is_refused_at_once(guild, tmp_path):
    with pytest.raises(InputError, match="'nort' is no member; did you mean 'north'"):
        guild.run(keyboard_job(tmp_path, ["nort", "south", "west"], 1), tmp_path / "run")


def crash(guild, party, job, run, moment):
    """Kill a party and start it again, once the run folder has that file. Returns submit's log."""
    submitted = guild.submit(job, run)
    wait_until(lambda: any(run.glob(moment)) or submitted.poll() is not None)
    guild.stop(party, signal.SIGKILL)
    guild.start(party)
    assert submitted.wait(PATIENCE) == 1
    assert "--resume" in guild.log("submit")
    return guild.log("submit")


def test_a_horizontal_run_resumes_after_the_server_crashes(guild, tmp_path, monkeypatch):
    job, run = (
        example("recommend", tmp_path, monkeypatch, rounds=8, privacy=False),
        tmp_path / "run",
    )
    guild.assign(job, allow=("scores", "no-privacy"))
    assert "has restarted" in crash(guild, "server", job, run, "ledger/rounds/*.round")
    assert guild.run(job, run, resume=True).rounds == 8
    assert audited_rounds(run) == 8


def test_a_vertical_run_resumes_after_a_member_crashes(guild, tmp_path, monkeypatch):
    job, run = example("linear", tmp_path, monkeypatch), tmp_path / "run"
    guild.assign(job, allow=("scores",))
    assert "west: lost its connection" in crash(guild, "west", job, run, "*/started.msgpack")
    data, rows = tmp_path / "lab.csv", (tmp_path / "lab.csv").read_text()
    data.write_text(rows.replace("1", "2"))
    with pytest.raises(FedguildError, match="west: its data has changed"):
        guild.run(job, run, resume=True)
    data.write_text(rows)
    assert guild.run(job, run, resume=True).metrics
    assert audited_rounds(run) == 1

    data.write_text(rows.replace("1", "2"))
    with pytest.raises(FedguildError, match=r"^west: its data has changed"):
        submit_job(job, guild.folder, run, resume=True)
    data.write_text(rows)
    assert submit_job(job, guild.folder, run, resume=True) is None
