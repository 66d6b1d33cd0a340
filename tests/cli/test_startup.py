import subprocess
import sys

import pytest

from fedguild.jobs.registry import TASKS, load_task, template_of
from fedguild.ledger.records import APP_TASK

PAIRING = """
import gc, sys
from fedguild.cli.startup import shorten_startup
usual = gc.get_threshold()
shorten_startup()
from py_ecc import optimized_bn128 as curve
name = "py_ecc.optimized_bn128.optimized_pairing"
assert not hasattr(sys.modules[name], "__file__")
assert curve.pairing(curve.G2, curve.Z1) == curve.FQ12.one()
assert hasattr(sys.modules[name], "__file__")
assert gc.get_threshold() != usual
gc.collect()
assert gc.get_threshold() == usual
"""


def test_what_a_command_postpones_still_happens():
    subprocess.run([sys.executable, "-c", PAIRING], check=True)


@pytest.mark.parametrize("task", [*TASKS, APP_TASK])
def test_init_writes_the_registered_template(task):
    assert template_of(task) == load_task(task).template


def test_templates_are_read_without_loading_a_task():
    code = "import sys; from fedguild.jobs import registry as r"
    code += "; list(map(r.template_of, r.TASKS)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"flwr", "numba", "scipy"} & set(loaded)


def test_an_app_without_a_ledger_loads_no_chain():
    code = "import sys; from fedguild.strategies import secure; print(*sys.modules)"
    assert "web3" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
