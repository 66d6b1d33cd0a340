"""A summary states each weaker mode in which its run has been."""

from types import SimpleNamespace

import pytest

from fedguild.jobs.weaker_modes import weaker_mode_notes
from fedguild.ledger.records import Outcome
from fedguild.privacy.settings import Privacy


@pytest.mark.parametrize(
    ("task", "private", "cohort", "method", "expected"),
    [
        ("keras", True, "abcd", "private-gradient", []),
        ("keras", True, "abc", "deferred", ["only 3 of the 7"]),
        ("keras", True, "ab", "deferred", ["the other's part", "only 2 of the 7"]),
        ("keras", False, "abcd", "gradient", ["one projection", "no differential privacy"]),
        ("flower", True, "abcd", "private-gradient", ["could steer"]),
        ("flower", False, "abcd", "participation", ["no differential privacy"]),
    ],
)
def test_each_mode_has_its_note(task, private, cohort, method, expected):
    privacy, names = Privacy(8) if private else None, tuple("abcdefg")
    job = SimpleNamespace(names=names, privacy=privacy, file=SimpleNamespace(task=task))
    outcomes = [Outcome({}, each, {}, method) for each in (tuple(cohort), names, ())]
    writer = SimpleNamespace(
        count=lambda: len(outcomes), stored=lambda n: SimpleNamespace(outcome=outcomes[n - 1])
    )
    notes = weaker_mode_notes(job, writer, "row")
    assert all(phrase in note for phrase, note in zip(expected, notes, strict=True))
