"""Turns a file's bytes into text."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from fedguild.errors import InputError

MAX_FILE_BYTES = 2 << 30
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
# Those in which Excel saves CSV.
_CODE_PAGES = ("cp932", "cp949", "gb18030", "big5hkscs", *(f"cp{n}" for n in range(1250, 1258)))
_TELLING_LINES = 2000
_CLOSE_RIVAL = 0.75


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GB.")


def guess_encoding(path: Path, code_page: str | None = None) -> str:
    """chardet's, from the lines that are not ASCII, since all others read alike.

    Given the `code_page` of an earlier file, it chooses between that and Unicode.
    """
    import chardet

    sample = b"".join(islice(_telling_lines(path), _TELLING_LINES))
    candidates = [*_UNICODE, *([code_page] if code_page else _CODE_PAGES)]
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates)
    least = _CLOSE_RIVAL * guesses[0]["confidence"]
    close = [guess["encoding"] or "" for guess in guesses if guess["confidence"] >= least]
    if not all(close):
        raise InputError(f"{path} does not look like text. If it is, name its `encoding`.")
    if len({sample.decode(name, "replace") for name in close}) > 1:
        raise InputError(
            f"{path}: its encoding could be {' or '.join(close[:4])}. Name it, as in "
            f"encoding = \"{close[0]}\", or save the file as 'CSV UTF-8'."
        )
    return close[0]


def check_guess_line_by_line(path: Path, encoding: str) -> None:
    """Raise unless each line reads as it would alone: as UTF-8 if it can, else as Windows-1252.

    One row can tip a guess, and so change all others. Differential privacy does not allow for that.
    """
    if "utf" in encoding.lower():
        return
    for line in _telling_lines(path):
        try:
            alone = line.decode()
        except UnicodeError:
            alone = line.decode("cp1252", "replace")
        if alone != line.decode(encoding, "replace"):
            raise InputError(
                f"{path} looks like {encoding} text, but a private job takes no guess that one row "
                f'could change. Name it, as in encoding = "{encoding}", or save the file as '
                "'CSV UTF-8'."
            )


def _telling_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 16) + file.readline(), b""):
            if not block.isascii():
                yield from (line for line in block.splitlines(True) if not line.isascii())


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text throughout. Name its `encoding`, or save the file as "
            "'CSV UTF-8'."
        ) from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """A whole text file, with `\\n` at the end of each line."""
    check_size(path)
    with open_text(path, encoding or guess_encoding(path)) as file:
        return file.read().removeprefix("\ufeff")
