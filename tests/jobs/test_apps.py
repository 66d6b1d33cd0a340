"""A user's own Flower app under `submit`, and with a federation's homes on any other Grid."""

# ruff: noqa: F811
import sys

import numpy as np
import pytest
from flwr.app import ArrayRecord
from support_federation import command
from support_threads import NAMES, guild, relayed  # noqa: F401

import fedguild
from fedguild import files
from fedguild.clients import secure_mod
from fedguild.errors import FedguildError, InputError
from fedguild.ledger.writer import LedgerWriter
from fedguild.privacy import Privacy
from fedguild.runtime import LocalGrid
from fedguild.runtime.home import SPENDING_FILE
from fedguild.runtime.installed_apps import FlowerApp
from fedguild.strategies import Ledger, LedgerSettings, SecureFedAvg

SECRET = np.full(4, 0.123456789)
PROJECT = """
[project]
name = "toy"
[tool.flwr.app.components]
serverapp = "toy_app:server"
clientapp = "toy_app:client"
[tool.flwr.app.config]
strategy = "SecureFedAvg"
epsilon = 0
"""
# Its ClientApp has no mod of its own.
CODE = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from fedguild.privacy import Privacy
from fedguild.strategies import SecureFedAvg

client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    arrays = ArrayRecord([np.full(4, 0.123456789) * context.node_config.get("factor", 1)])
    metrics = MetricRecord({"num-examples": 1, "loss": 0.5})
    content = RecordDict({"arrays": arrays, "metrics": metrics})
    return Message(content, reply_to=message)

@server.main()
def main(grid, context):
    config = context.run_config
    private = {"privacy": Privacy(config["epsilon"])} if config["epsilon"] else {}
    strategy = globals()[config["strategy"]](fraction_evaluate=0, **private)
    result = strategy.start(grid, ArrayRecord([np.zeros(4)]), num_rounds=1)
    np.save("model.npy", result.arrays.to_numpy_ndarrays())
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    files.write_bytes(tmp_path / "app/pyproject.toml", PROJECT.encode())
    files.write_bytes(tmp_path / "app/toy_app.py", CODE.encode())
    return tmp_path / "app"


@pytest.fixture
def submit(guild, source, tmp_path):
    def submit(privacy=False, **config):
        members = [{"name": name} for name in NAMES]
        job = {"task": "flower", "privacy": privacy, "members": members}
        files.write_toml(tmp_path / "job.toml", job | {"model": {"app": app, "config": config}})
        return guild.run(tmp_path / "job.toml", tmp_path / "run")

    app = command("federation", "install", guild.folder, source).strip()
    for name, factor in zip(NAMES, (1, 2, 6), strict=True):
        guild.approve_all(name, "flower")
        guild.amend(name, tasks=("flower",), allow=("no-privacy",), apps=None, budget=None)
        config = "--node-config", f"factor={factor}"
        command("federation", "install", guild.root / name, source, *config)
    return submit


def test_the_member_puts_its_own_mod_round_an_app_that_has_none(submit, relayed, tmp_path):
    summary = submit()
    assert summary.rounds == 1
    assert "no differential privacy" in summary.notes[-1]
    assert np.load(tmp_path / "run/model.npy")[0] == pytest.approx(3 * SECRET, rel=1e-3)
    assert not any(SECRET.tobytes() in piece.data for sender, piece in relayed if sender == "a")
    assert fedguild.open_run(tmp_path / "run").curves["loss"].tolist() == [0.5]


def test_init_check_and_run_know_an_app(guild, submit, tmp_path):
    job = tmp_path / "job.toml"
    assert "then: fedguild submit" in command("init", "flower", "--out", job)
    assert "only the app's own code reads" in command("check", guild.root / "a")
    job.write_text(job.read_text().replace("NAME@HASH", "toy@" + "0" * 64))
    with pytest.raises(InputError, match="needs a federation"):
        fedguild.run(job, tmp_path / "run")


@pytest.mark.parametrize("guarded", [True, False])
def test_a_stock_strategy_gets_nothing(submit, source, relayed, monkeypatch, guarded):
    if not guarded:
        client = FlowerApp(source).load("clientapp")
        monkeypatch.setattr(
            "fedguild.jobs.consent_gate.ConsentGate.__call__", lambda _, *call: client(*call)
        )
    with pytest.raises(FedguildError, match="started no secure strategy"):
        submit(strategy="FedAvg")
    assert any(SECRET.tobytes() in piece.data for _, piece in relayed) != guarded


def test_the_job_must_state_the_strategys_privacy(submit, tmp_path):
    with pytest.raises(FedguildError, match=r"give the job \[privacy\] with epsilon = 2"):
        submit(epsilon=2)
    assert 1.9 < submit({"epsilon": 2}, epsilon=2).privacy.epsilon <= 2
    command("ledger", "verify", tmp_path / "run")


def test_a_member_runs_only_the_code_that_it_installed(guild, submit, source):
    (copy,) = (guild.root / "a/apps").glob("*/toy_app.py")
    copy.write_text(CODE + "# changed")
    with pytest.raises(FedguildError, match="a: has a problem with its files"):
        submit()
    assert "has been changed" in (guild.root / "a/last-error.txt").read_text()


def test_an_app_that_a_member_has_not_approved_is_refused(guild, submit):
    guild.amend("b", apps=())
    with pytest.raises(FedguildError, match=r"b: its policy does not list toy@\w{64} under"):
        submit()


@pytest.mark.parametrize(
    ("variable", "settings", "problem"),
    [
        ("nowhere", LedgerSettings(), "set FEDGUILD_FEDERATION"),
        ("federation", LedgerSettings(base_share=0.5), "too few members would sign"),
        ("federation", LedgerSettings(), None),
    ],
)
def test_a_ledger_finds_the_contract_or_stops_before_privacy_is_spent(
    guild, source, tmp_path, monkeypatch, variable, settings, problem
):
    def spent():
        path = guild.root / "a" / SPENDING_FILE
        return path.exists() and path.read_bytes()

    monkeypatch.setenv("FEDGUILD_FEDERATION", str(guild.root / variable))
    client, before = FlowerApp(source).load("clientapp"), spent()
    homes = [{"home": str(guild.root / name)} for name in NAMES]
    grid = LocalGrid(lambda *call: secure_mod(*call, client), 3, node_configs=homes)
    strategy = SecureFedAvg(privacy=Privacy(1), ledger=Ledger(tmp_path / "run", settings=settings))
    if problem:
        with pytest.raises(InputError, match=problem):
            strategy.start(grid, ArrayRecord([np.zeros(4)]), num_rounds=1)
        assert spent() == before
        assert not (tmp_path / "run/ledger").exists()
    else:
        strategy.start(grid, ArrayRecord([np.zeros(4)]), num_rounds=1)
        writer = LedgerWriter(tmp_path / "run")
        assert (writer.count(), writer.terms.domain.contract) == (1, guild.settings.ledger.contract)
        assert spent() != before
