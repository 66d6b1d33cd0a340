"""The `anvil` fixture: the URL of a real JSON-RPC node on loopback."""

import re
import shutil
import subprocess
import sysconfig
import time

import pytest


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
