"""Under privacy, no row may decide the encoding in which the others are read."""

import pytest

from fedguild.clients.context import MemberContext
from fedguild.data.tables import read_table
from fedguild.errors import InputError
from fedguild.jobs.registry import load_task
from fedguild.privacy.settings import Budget
from fedguild.runtime.policy import Policy
from fedguild.tasks.keras.member_file import read_own_rows
from fedguild.tasks.keyboard.member import KeyboardLearner
from fedguild.tasks.recommend.member_file import read_own_split

READERS = {"keras": read_own_rows, "keyboard": KeyboardLearner, "recommend": read_own_split}
WESTERN = "Grüße aus München für die schöne Straße"
RUSSIAN = "Съешь же ещё этих мягких французских булок да выпей чаю " * 3


def member(folder, task, *texts, private=True, **keys):
    rows = [b"u%d,i%d,%d,%s" % (n, n, n % 2, text) for n, text in enumerate([b"plain", *texts])]
    (folder / "rows.csv").write_bytes(b"\n".join([b"user,item,rating,text", *rows, b""]))
    policy = Policy("a", id="user", label=None if task == "keyboard" else "rating", **keys)
    options, budget = load_task(task).options(), Budget(8) if private else None
    return MemberContext(policy, folder / "rows.csv", folder, ("a",), None, options, None, budget)


@pytest.mark.parametrize("task", READERS)
def test_a_row_that_changes_how_another_is_read_needs_a_named_encoding(tmp_path, task):
    own, added = "Grüße".encode("cp1252"), RUSSIAN.encode("cp1251")
    READERS[task](unguarded := member(tmp_path, task, own, added, private=False))
    assert read_table(unguarded.data).text("text")[1] != "Grüße"
    for read in (READERS[task], load_task(task).describe):
        with pytest.raises(InputError, match=r"private job takes no guess.*1251"):
            read(member(tmp_path, task, own, added))
        read(member(tmp_path, task, own, added, encoding="cp1251"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_rows_that_read_as_they_would_alone_need_none(tmp_path, encoding):
    context = member(tmp_path, "keras", WESTERN.encode(encoding))
    assert read_own_rows(context).table.text("text")[1] == WESTERN


def test_one_row_cannot_garble_the_unicode_of_the_rest(tmp_path):
    context = member(tmp_path, "keras", "é".encode(), WESTERN.encode("cp1252"))
    assert read_table(context.data).text("text")[1] != "é"
    with pytest.raises(InputError, match="private job takes no guess"):
        read_own_rows(context)
