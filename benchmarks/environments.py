"""Installs each peer in an environment of its own, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from case import Environment

DEFAULT_CACHE = Path.home() / ".cache" / "fedguild" / "peers"


def python_of(environment: Environment, cache: Path) -> Path:
    """The environment's interpreter. It is installed again only if its requirements changed."""
    folder = cache / environment.name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != repr(environment):
        print(f"  installing {environment.name} in {folder}", file=sys.stderr)
        _uv("venv", "--clear", "--python", _interpreter(environment.python), str(folder))
        _uv("pip", "install", "--compile-bytecode", "-p", str(python), *environment.requirements)
        stamp.write_text(repr(environment))
    return python


def _interpreter(version: str) -> str:
    """uv finds Pythons on the path, but not pyenv's inactive ones."""
    root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return str(max(root.glob(f"versions/{version}.*/bin/python"), default=version))


def _uv(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
