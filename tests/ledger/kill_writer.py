"""Record rounds in a child process, kill it at a random moment, and start again: FOLDER KILLS

Prints each round that the chain has acknowledged. Forking spares every child the imports.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support_ledger import Consortium

from fedguild.ledger.entries import model_hash


def write_rounds(folder, acknowledged, pipe):
    run = Consortium(folder)
    assert run.recorded() >= acknowledged
    while True:
        signed = run.play({"ant": 1.0})
        assert run.recorded() == signed.index
        os.write(pipe, f"{signed.index} {model_hash(signed.outcome.files).hex()}\n".encode())


def main(folder, kills):
    Consortium(folder)
    chance, acknowledged = random.Random(0), 0
    for _ in range(kills):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            write_rounds(folder, acknowledged, writer)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            lines = [pipe.readline()]
            start = time.monotonic()
            lines.append(pipe.readline())
            time.sleep(chance.uniform(0, 1.5) * (time.monotonic() - start))  # of a round's length
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            lines += pipe.readlines()
        acknowledged = int(lines[-1].split()[0])
        os.write(sys.stdout.fileno(), "".join(lines).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
