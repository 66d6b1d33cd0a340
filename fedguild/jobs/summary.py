"""A run's summary.json."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from fedguild import files
from fedguild.errors import InputError
from fedguild.messages.trials import Trial

SUMMARY_FILE = "summary.json"


@dataclass(frozen=True)
class PrivacySpent:
    epsilon: float
    delta: float
    unit: str
    mechanism: str
    noise_multiplier: float


@dataclass(frozen=True)
class Summary:
    """`round_trips` and `bytes` count the traffic since the run was last started or resumed.

    `alone` has the metrics of the label holder's own model, and `lift` the run's gain on them.
    """

    task: str
    metrics: dict[str, float | None]
    privacy: PrivacySpent | None
    rounds: int
    round_trips: int
    bytes: int
    contributions: dict[str, float]
    matched_rows: int | None = None
    secure_sum: str | None = None
    notes: tuple[str, ...] = ()
    baselines: dict[str, dict[str, float | None]] = field(default_factory=dict)
    version: int = 1
    alone: dict[str, float | None] = field(default_factory=dict)
    lift: dict[str, float | None] = field(default_factory=dict)
    trials: tuple[Trial, ...] = ()

    def save(self, run: Path) -> None:
        text = msgspec.json.format(msgspec.json.encode(self, enc_hook=float))
        files.write_bytes(run / SUMMARY_FILE, text + b"\n")

    @staticmethod
    def load(run: Path) -> "Summary":
        path = run / SUMMARY_FILE
        if not path.is_file():
            files.refuse_home(run)
            raise InputError(f"{run} holds no finished run: {SUMMARY_FILE} is missing")
        try:
            summary = msgspec.json.decode(path.read_bytes(), type=Summary)
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged: {error}") from error
        if summary.version != 1:
            raise InputError(f"{path} has version {summary.version}; this fedguild reads 1")
        return summary
