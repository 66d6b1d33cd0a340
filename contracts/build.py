"""Compile Guild.vy into the artifact that ships in the wheel: python contracts/build.py"""

import json
from pathlib import Path

import vyper

SOURCE = Path(__file__).with_name("Guild.vy")
ARTIFACT = SOURCE.parents[1] / "fedguild" / "ledger" / "guild.json"


def compile_artifact() -> str:
    compiled = vyper.compile_code(SOURCE.read_text(), output_formats=["abi", "bytecode"])
    entries = ",\n".join(json.dumps(entry) for entry in compiled["abi"])
    return f'{{"abi": [\n{entries}\n],\n"bytecode": "{compiled["bytecode"]}"}}\n'


if __name__ == "__main__":
    ARTIFACT.write_text(compile_artifact())
