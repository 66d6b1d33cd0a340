import functools
import re
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest
import vyper
from support_ledger import Consortium


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    program = shutil.which("anvil", path=sysconfig.get_path("scripts")) or shutil.which("anvil")
    if program is None:
        pytest.skip("anvil is not installed: run tools/install_anvil.sh")
    log = tmp_path_factory.mktemp("anvil") / "log"
    command = [program, "--host", "127.0.0.1", "--port", "0", "--accounts", "1"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as node:
        try:
            while not (listening := re.search(r"Listening on (\S+)\n", log.read_text())):
                assert node.poll() is None, log.read_text()
                time.sleep(0.05)
            yield f"http://{listening[1]}"
        finally:
            node.kill()


@pytest.fixture(params=["embedded", "anvil"])
def url(request):
    return request.getfixturevalue("anvil") if request.param == "anvil" else None


@pytest.fixture
def trio(tmp_path, url):
    """Three members, of whom two are a quorum, on each kind of chain."""
    return Consortium(tmp_path / "run", url)


@pytest.fixture
def local(tmp_path):
    """The same on the embedded chain alone, for what does not depend on the chain."""
    return Consortium(tmp_path / "run")


@functools.cache
def _bytecode(name):
    source = Path(__file__).with_name(f"{name}.vy").read_text()
    return bytes.fromhex(vyper.compile_code(source, output_formats=["bytecode"])["bytecode"][2:])


@pytest.fixture
def deploy():
    """Deploys one of the contracts in this folder, whose constructors take one number."""

    def deploy(consortium, name, number):
        code = _bytecode(name) + number.to_bytes(32)
        return consortium.guild.chain.send(consortium.payer, None, code)["contractAddress"]

    return deploy
