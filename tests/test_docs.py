"""The manual's snippets run, its commands exist and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import typer

from fedguild.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    pattern = rf"^ *```(?:{'|'.join(languages)})\n(.*?)^ *```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_commands_and_their_options_exist(page):
    lines = "\n".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    for line in re.findall(r"^(?:.*\$ +| *)fedguild (.*)", lines, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {option for parameter in command.params for option in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= known, line
    for block in blocks(page, "toml"):
        assert tomllib.loads(block)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda p: p.name
)
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if (example := ROOT / "examples" / page.stem).is_dir():
        copy = shutil.copytree(example, tmp_path / "examples" / page.stem)
        runpy.run_path(str(copy / "make_data.py"), run_name="__main__")
    (tmp_path / "snippets.py").write_text("\n".join(blocks(page, "python")))
    assert runpy.run_path("snippets.py", run_name="__main__")


def test_the_query_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "dp_query.py"))
    assert float(re.search(r"Accuracy (\S+)", capsys.readouterr().out)[1]) > 0.3
