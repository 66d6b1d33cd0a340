"""Whole runs under a trace of their sockets, in a network namespace that has only loopback."""

import importlib.util
import ipaddress
import subprocess
import sys
from pathlib import Path

import pytest
from support_network import can_trace, traced

from fedguild.jobs.runner import run_job
from fedguild.jobs.summary import Summary

pytestmark = pytest.mark.skipif(not can_trace(), reason="needs strace, ip and user namespaces")

FEDGUILD = Path(sys.executable).with_name("fedguild")
EXAMPLE = Path(__file__).parents[2] / "examples/linear"


@pytest.fixture
def job(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "make_data.py", tmp_path], check=True)
    (tmp_path / "job.toml").write_bytes((EXAMPLE / "job.toml").read_bytes())
    return tmp_path / "job.toml"


def is_loopback(host):
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def test_a_default_run_connects_to_nothing(job, tmp_path):
    sockets = traced([FEDGUILD, "run", job, "--out", "run"], tmp_path)
    assert {call for call, _, _ in sockets} <= {"bind"}
    assert Summary.load(tmp_path / "run").matched_rows == 442


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra")
def test_ray_gives_the_local_result_and_stays_on_loopback(job, tmp_path):
    sockets = traced([FEDGUILD, "run", job, "--out", "ray", "--engine", "ray"], tmp_path)
    assert any(call == "connect" for call, _, _ in sockets)
    assert [(host, port) for _, host, port in sockets if not is_loopback(host) or port == 53] == []
    local = run_job(job, tmp_path / "local")
    assert Summary.load(tmp_path / "ray").metrics == pytest.approx(local.metrics, rel=1e-3)
