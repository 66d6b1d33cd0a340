"""Typed text: members' files of `user` and `text`, and public text."""

import csv
import io
import json
import re
from collections import defaultdict
from contextlib import suppress
from importlib import resources
from pathlib import Path

from fedguild.data.cells import HEADER_SEARCH_ROWS
from fedguild.data.data_set import NO_KEYS, DataSet
from fedguild.data.tables import Table, read_table
from fedguild.data.text_files import read_text
from fedguild.errors import InputError

_HEADER = re.compile(r"\W*(user\W*[,;|\t]\W*text|text\W*[,;|\t]\W*user)\W*", re.IGNORECASE)
_NO_SEPARATOR = "\x1f"


def read_typed_text(path: Path, user_column: str, data_set: DataSet) -> Table:
    """Rows without text are left out."""
    data_set.refuse(
        "weight",
        "class_weight",
        "monotone",
        "bins",
        "split",
        "normalise_ids",
        "repeated_ids",
        task="keyboard",
    )
    table = read_table(path, [user_column, "text"], data_set)
    table = table.take([bool(text) for text in table.text("text")])
    if not len(table):
        raise InputError(f"{path}: the column 'text' is empty in every row.")
    return table


def read_user_lines(
    path: Path, user_column: str = "user", data_set: DataSet = NO_KEYS
) -> dict[str, list[str]]:
    return lines_by_user(read_typed_text(path, user_column, data_set), user_column)


def lines_by_user(table: Table, user_column: str) -> dict[str, list[str]]:
    """Each user's lines in file order."""
    lines = defaultdict(list)
    for user, text in zip(table.keys(user_column), table.text("text"), strict=True):
        lines[user].append(text)
    return dict(lines)


def read_public_lines(path: Path) -> list[str]:
    """The column `text` of a table, or the lines of a .txt file that is no table."""
    if path.suffix.lower() == ".txt":
        lines = read_text(path).splitlines()
        if not any(map(_HEADER.fullmatch, lines[:HEADER_SEARCH_ROWS])):
            return lines
    elif path.suffix.lower() in (".csv", ".tsv"):
        # With one column nothing shows the separator, and commas are bare unless it is the comma.
        rows = csv.reader(io.StringIO(read_text(path)), delimiter=_NO_SEPARATOR, strict=True)
        with suppress(csv.Error):
            if next(rows, None) == ["text"] and (lines := [row[0] for row in rows if row]):
                return lines
    return read_table(path, ["text"]).text("text")


def chat_file() -> Path:
    return Path(str(resources.files("chitchat_dataset") / "dataset.json"))


def chat_lines() -> dict[str, list[str]]:
    """Each sender's messages in the Chit-Chat Challenge data set (BYU PCC lab, MIT licence)."""
    conversations = json.loads(chat_file().read_bytes())
    lines = defaultdict(list)
    for conversation in conversations.values():
        for turn in conversation["messages"]:
            for message in turn:
                lines[message["sender"]].append(message["text"])
    return dict(sorted(lines.items()))
