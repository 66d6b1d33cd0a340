"""The server's durable notes on a run, from which it resumes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fedguild import files

T = TypeVar("T")


@dataclass(frozen=True)
class Journal:
    folder: Path

    def find(self, name: str, kind: type[T]) -> T | None:
        return files.load(self.folder / f"{name}.msgpack", kind) if self.has(name) else None

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.msgpack").exists()

    def put(self, name: str, value: object) -> None:
        files.store(self.folder / f"{name}.msgpack", value)

    def once(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """The dataclass that `compute` gave the first time, also after a resume."""
        value = self.find(name, kind)
        if value is None:
            value = compute()
            self.put(name, value)
        return value
