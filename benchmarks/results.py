"""The measurements as a Markdown table and an SVG chart."""

import os
import platform
import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

import msgspec
from measure import Measurement

from fedguild.crypto.modular.backends import has_vector_instructions

COLUMNS = (
    "Work", "System", "CPU s", "CPU ratio", "Wall s", "Wall ratio",
    "Peak MB", "MB sent", "Round trips", "Result",
)  # fmt: skip
START, END = "<!-- results -->", "<!-- end of results -->"


@dataclass(frozen=True)
class Row:
    label: str
    measurement: Measurement
    quality: str


@dataclass(frozen=True)
class Comparison:
    """The first row is fedguild's."""

    name: str
    title: str
    size: str
    rows: list[Row]


def table(comparisons: list[Comparison]) -> str:
    lines = [COLUMNS, ("---", "---", *["--:"] * 7, "---")]
    for comparison in comparisons:
        ours = comparison.rows[0].measurement
        for row in comparison.rows:
            side = row.measurement
            cells = (
                f"{comparison.title}, {comparison.size}" if side is ours else "",
                row.label,
                f"{side.cpu_seconds:.2f}",
                "" if side is ours else f"**{side.cpu_seconds / ours.cpu_seconds:.2f}**",
                f"{side.wall_seconds:.2f}",
                "" if side is ours else f"{side.wall_seconds / ours.wall_seconds:.2f}",
                f"{side.peak_bytes / 1e6:.0f}",
                "" if side.sent_bytes is None else f"{side.sent_bytes / 1e6:.1f}",
                "" if side.round_trips is None else str(side.round_trips),
                row.quality,
            )
            lines.append(cells)
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", _machine()])


def chart(comparisons: list[Comparison]) -> str:
    """CPU seconds as bars. Each piece of work has its own scale."""
    shapes, top = [], 8
    for comparison in comparisons:
        title = escape(f"{comparison.title}, {comparison.size}")
        shapes.append(f'<text x="12" y="{top + 18}" font-weight="bold">{title}</text>')
        top += 26
        longest = max(row.measurement.cpu_seconds for row in comparison.rows)
        for row in comparison.rows:
            seconds = row.measurement.cpu_seconds
            width = max(1, round(380 * seconds / longest))
            colour = "#1f6feb" if row is comparison.rows[0] else "#9aa4af"
            shapes += [
                f'<text x="292" y="{top + 13}" text-anchor="end">{escape(row.label)}</text>',
                f'<rect x="300" y="{top}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{306 + width}" y="{top + 13}">{seconds:.2f} CPU s</text>',
            ]
            top += 21
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {top + 12}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *shapes, "</svg>\n"])


def publish(fresh: list[Comparison], store: Path, page: Path) -> None:
    """Rewrite the page's table and chart. Cases that were not run keep their stored figures."""
    stored = store.read_bytes() if store.exists() else b"[]"
    earlier = msgspec.json.decode(stored, type=list[Comparison])
    comparisons = list({comparison.name: comparison for comparison in earlier + fresh}.values())
    for row in (row for comparison in comparisons for row in comparison.rows):
        row.measurement.result = None
    store.write_bytes(msgspec.json.format(msgspec.json.encode(comparisons)) + b"\n")
    page.with_suffix(".svg").write_text(chart(comparisons))
    section = f"{START}\n{table(comparisons)}\n{END}"
    page.write_text(re.sub(f"(?s){START}.*{END}", lambda _: section, page.read_text()))


def _machine() -> str:
    vector = "with" if has_vector_instructions() else "without"
    return (
        f"Measured on {os.cpu_count()} {platform.machine()} cores {vector} AVX-512 IFMA, "
        f"{platform.system()}, Python {platform.python_version()}."
    )
