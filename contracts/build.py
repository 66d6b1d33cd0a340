"""Compile Guild.vy into the artifact that ships in the wheel: python contracts/build.py"""

import json
from pathlib import Path

import vyper
from vyper.compiler.input_bundle import FilesystemInputBundle

SOURCE = Path(__file__).resolve().with_name("Guild.vy")
ARTIFACT = SOURCE.parents[1] / "fedguild" / "ledger" / "guild.json"


def compile_artifact() -> str:
    folder = FilesystemInputBundle([SOURCE.parent])
    compiled = vyper.compile_from_file_input(
        folder.load_file(SOURCE.name), folder, output_formats=["abi", "bytecode"]
    )
    entries = ",\n".join(json.dumps(entry) for entry in compiled["abi"])
    return f'{{"abi": [\n{entries}\n],\n"bytecode": "{compiled["bytecode"]}"}}\n'


if __name__ == "__main__":
    ARTIFACT.write_text(compile_artifact())
