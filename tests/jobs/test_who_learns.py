"""Protocols that open values without `Session.open` are held to their declarations here.

A new message fails this test until somebody has said which declared words cover it.
"""

import importlib
from pathlib import Path

import pytest

from fedguild import wire
from fedguild.jobs.job import Job, JobFile, Member
from fedguild.jobs.registry import load_task
from fedguild.jobs.request import learned_from
from fedguild.privacy.settings import Privacy

MEMBERS = (Member("bank", label="y"), Member("shop"), Member("gym"))
SAME_USERS, SECUREBOOST = {"setting": "same_users"}, {"protocol": "secureboost"}
# Ciphertexts, and what stays at home.
OPENS_NOTHING = {"EncryptedGradients", "KerasPart"}
# By task, privacy and options: each message in use, and the words for what it or its answer shows.
DECLARED = [
    (
        ("keras", True, {}),
        {
            "TableQuery": "the columns' statistics",
            "KindVote": "the columns' statistics",
            "ClassCount": "Which classes each member holds, from noisy counts",
            "WeightVote": "the scales of columns and weights",
            "KerasSetup": "The preprocessing",
            "KerasEvaluation": "held-out totals",
        },
    ),
    (("keras", False, {}), {"KerasEvaluation": "A histogram of the held-out scores"}),
    (
        ("keyboard", True, {}),
        {
            "TextCensus": "the number of users",
            "WordVote": "votes on new words",
            "NewWordQuestion": "votes on new words",
            "CapitalsVote": "their capitals",
            "NgramVote": "runs of up to three words",
            "HeadGradient": "the head's weights",
            "HeadTrial": "the head's weights",
            "KeyboardEvaluation": "hits on held-out lines",
        },
    ),
    (
        ("keyboard", False, {}),
        {"TextCensus": "the number of words", "NewWordQuestion": "Of each rarer word"},
    ),
    (
        ("recommend", True, {}),
        {
            "Catalogue": "The shared items",
            "ScaleComparison": "Each member's rough scale",
            "RatingsEvaluation": "The summary's metrics",
        },
    ),
    (
        ("recommend", False, {}),
        {"RaterCount": "each item's count", "ScaleComparison": "Whether the scales differ"},
    ),
    (("recommend", True, SAME_USERS), {"Leanings": "One noisy number for each shared user"}),
    (
        ("recommend", False, SAME_USERS),
        {
            "MaskedEvidence": "summed gradient",
            "UserRows": "users' biases and factors",
            "Standing": "each member's held-out error",
        },
    ),
    (("transfer", False, {}), {"SourceTotals": "Sums of the source's predictions"}),
    (
        ("boost", False, SECUREBOOST),
        {
            "SplitSums": "gradient sums of each possible split",
            "Verdict": "Which member splits each node",
            "Sides": "Which rows share each inner node",
            "Stop": "shares of the gain",
            "HeldOutSides": "Each held-out row's side at every split",
        },
    ),
]


@pytest.mark.parametrize(("mode", "words"), DECLARED)
def test_a_member_is_told_what_each_message_shows(mode, words):
    task, private, options = mode
    file, privacy = JobFile(task, MEMBERS, public="public.csv"), Privacy(8) if private else None
    job = Job(Path(), file, load_task(task).options(**options), privacy)
    told = "\n".join(each.what for each in learned_from(job))
    assert {message: phrase for message, phrase in words.items() if phrase not in told} == {}


@pytest.mark.parametrize(
    "folder", ["keras", "keyboard", "recommend", "transfer", "boost.secureboost"]
)
def test_every_message_is_accounted_for(folder):
    module = importlib.import_module(f"fedguild.tasks.{folder}.messages")
    messages = {kind.__name__ for kind in wire.TAGS if kind.__module__ == module.__name__}
    listed = {name for mode, words in DECLARED if folder.startswith(mode[0]) for name in words}
    assert messages - OPENS_NOTHING == listed
