"""The measurements as a Markdown table and an SVG chart."""

import os
import platform
import re
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from pathlib import Path

import msgspec
from measure import Measurement

from fedguild.crypto.modular.backends import has_vector_instructions

COLUMNS = (
    "Work", "System", "Hides everything", "CPU s", "CPU ratio", "Wall s", "Wall ratio",
    "Generic CPU ratio", "Generic wall ratio", "Peak MB", "MB sent", "Round trips", "Result",
)  # fmt: skip
START, END = "<!-- results -->", "<!-- end of results -->"


@dataclass(frozen=True)
class Row:
    """`generic` is with NUMBA_CPU_NAME=generic, for a side to which that makes a difference."""

    label: str
    measurement: Measurement
    quality: str
    leak: str
    generic: Measurement | None = None


@dataclass(frozen=True)
class Comparison:
    """The first row is fedguild's."""

    name: str
    title: str
    size: str
    rows: list[Row]
    machine: str


def table(comparisons: list[Comparison]) -> str:
    lines = [COLUMNS, (*["---"] * 3, *["--:"] * 9, "---")]
    for comparison in comparisons:
        ours, generic = comparison.rows[0].measurement, comparison.rows[0].generic
        for row in comparison.rows:
            side = row.measurement
            cells = (
                f"{comparison.title}, {comparison.size}" if side is ours else "",
                row.label,
                f"no: {row.leak}" if row.leak else "yes",
                f"{side.cpu_seconds:.2f}",
                "" if side is ours else f"**{side.cpu_seconds / ours.cpu_seconds:.2f}**",
                f"{side.wall_seconds:.2f}",
                "" if side is ours else f"{side.wall_seconds / ours.wall_seconds:.2f}",
                *_generic_ratios(row, None if side is ours else generic),
                f"{side.peak_bytes / 1e6:.0f}",
                "" if side.sent_bytes is None else f"{side.sent_bytes / 1e6:.1f}",
                "" if side.round_trips is None else str(side.round_trips),
                row.quality,
            )
            lines.append(cells)
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in lines), "", _methods(comparisons)])


def _generic_ratios(peer: Row, ours: Measurement | None) -> tuple[str, str]:
    if ours is None:
        return "", ""
    side = peer.generic or peer.measurement
    cpu, wall = side.cpu_seconds / ours.cpu_seconds, side.wall_seconds / ours.wall_seconds
    return f"{cpu:.2f}", f"{wall:.2f}"


def _methods(comparisons: list[Comparison]) -> str:
    """One sentence, or one for each group of cases that were measured alike."""
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    for comparison in comparisons:
        titles[comparison.machine][comparison.title] = None
    return "\n".join(
        f"{', '.join(group) if len(titles) > 1 else 'All cases'}: {method}."
        for method, group in titles.items()
    )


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
        for measurement in filter(None, (row.measurement, row.generic)):
            measurement.result = None
    store.write_bytes(msgspec.json.format(msgspec.json.encode(comparisons)) + b"\n")
    page.with_suffix(".svg").write_text(chart(comparisons))
    section = f"{START}\n{table(comparisons)}\n{END}"
    page.write_text(re.sub(f"(?s){START}.*{END}", lambda _: section, page.read_text()))


def machine(runs: int) -> str:
    vector = "with" if has_vector_instructions() else "without"
    return (
        f"{'one run' if runs == 1 else f'the median of {runs} runs'} "
        f"on {os.cpu_count()} {platform.machine()} cores {vector} AVX-512 IFMA, "
        f"{platform.system()}, Python {platform.python_version()}"
    )
