"""Statements as one HTML page that needs no script and fetches nothing."""

import math
from collections.abc import Callable, Sequence
from html import escape
from importlib import resources

from fedguild.ledger.statement import Payouts, Statement, as_table, summary_line

COLOURS = 8  # as many as page.css has; members with smaller shares are grey

Series = list[tuple[int, float]]


def render_page(statements: Sequence[Statement]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Contributions and payouts</title>
<style>{style}</style>
{"".join(map(_article, statements))}
</html>
"""


def _article(statement: Statement) -> str:
    ranked = sorted(statement.members, key=lambda member: -member.share)
    colours = {member.name: f"var(--c{rank})" for rank, member in enumerate(ranked[:COLOURS])}
    span = statement.rounds[0].index, statement.rounds[-1].index
    quality = [(line.index, line.quality) for line in statement.rounds if line.quality is not None]
    privacy = [(line.index, line.epsilon) for line in statement.rounds if line.epsilon is not None]
    cards = [
        _table(statement),
        _measure("Model quality", quality, span, "No quality was recorded.", from_zero=False),
        _measure("Privacy spent (epsilon)", privacy, span, "No differential privacy was used."),
        _shares(statement, colours, span),
        *(_payouts(payouts, colours) for payouts in statement.payouts),
    ]
    if not statement.payouts:
        cards.append(_card("Payouts", "<p>Nothing has been deposited for these rounds.</p>"))
    return f"""<article>
<h1>Contributions and payouts: {escape(statement.task)}</h1>
<p>{escape(summary_line(statement))}.</p>
<div class="cards">{"".join(cards)}</div>
<footer>Run {statement.run}<br>Contract {statement.contract} on chain {statement.chain_id}.
Each round is signed by at least {statement.quorum} members.</footer>
</article>"""


def _card(title: str, body: str, figure: str = "") -> str:
    return f"<section><h2>{escape(title)} <small>{escape(figure)}</small></h2>{body}</section>\n"


def _table(statement: Statement) -> str:
    heading, *rows = as_table(statement)
    head = "".join(f"<th>{escape(cell)}</th>" for cell in heading)
    body = "".join(f"<tr>{''.join(map(_cell, heading, row))}</tr>" for row in rows)
    return f'<section class="wide" tabindex="0"><table><tr>{head}</tr>{body}</table></section>\n'


def _cell(title: str, text: str) -> str:
    """On a phone the heading is hidden, and each cell shows its own label."""
    return f'<td data-label="{escape(title)}">{escape(text)}</td>'


def _measure(
    title: str, series: Series, span: tuple[int, int], absent: str, *, from_zero: bool = True
) -> str:
    if not series:
        return _card(title, f"<p>{absent}</p>")
    plot = _plot(title, {"var(--c0)": series}, span, "{:.4g}".format, from_zero=from_zero)
    return _card(title, plot, f"{series[-1][1]:.4g}")


def _shares(statement: Statement, colours: dict[str, str], span: tuple[int, int]) -> str:
    lines = {
        colour: [(line.index, line.shares[name]) for line in statement.rounds]
        for name, colour in reversed(colours.items())
    }
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(name)}</span>'
        for name, colour in colours.items()
    )
    plot = _plot("Shares over time", lines, span, lambda share: f"{100 * share:.3g}%")
    note = f"the largest {COLOURS}" if len(statement.members) > COLOURS else ""
    return _card("Shares over time", f'{plot}<div class="legend">{legend}</div>', note)


def _payouts(payouts: Payouts, colours: dict[str, str]) -> str:
    largest, asset, rows = max(payouts.earned.values()) or 1, payouts.asset, []
    for name, earned in sorted(payouts.earned.items(), key=lambda item: -item[1]):
        colour, claimed = colours.get(name, "var(--rest)"), payouts.claimed[name]
        bar = "".join(
            f'<b style="width:{part / largest:.2%};background:{colour}"></b>'
            for part in (claimed, earned - claimed)
        )
        amount = asset.format(earned, places=4)
        rows.append(
            f'<span>{escape(name)}</span><span class="bar">{bar}</span><span>{amount}</span>'
        )
    body = f'<div class="bars">{"".join(rows)}</div><p>Solid: claimed. Pale: not yet claimed.</p>'
    return _card("Payouts", body, f"{asset.format(payouts.deposited)} {asset.name} deposited")


def _plot(
    title: str,
    lines: dict[str, Series],
    span: tuple[int, int],
    label: Callable[[float], str],
    *,
    from_zero: bool = True,
) -> str:
    """The drawing stretches with the screen; its labels are HTML, so they keep their size."""
    values = [value for series in lines.values() for _, value in series]
    ticks = _ticks(min(0, *values) if from_zero else min(values), max(values))
    first, last = span

    def height(value: float) -> str:
        return f"{100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]):.2f}"

    def point(index: int, value: float) -> str:
        return (
            f"{100 * (index - first) / (last - first) if last > first else 50:.2f} {height(value)}"
        )

    paths = [f'<path class="grid" d="M0 {height(tick)}H100"/>' for tick in ticks]
    for colour, series in lines.items():
        route = "L".join(point(*pair) for pair in series)
        paths.append(f'<path style="stroke:{colour}" d="M{route}"/>')
        paths.append(f'<path class="dot" style="stroke:{colour}" d="M{point(*series[-1])}h0"/>')
    return (
        f'<div class="plot"><div class="axis y">'
        f"{''.join(f'<span>{label(tick)}</span>' for tick in ticks)}</div>"
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" '
        f'aria-label="{title}, by round">{"".join(paths)}</svg>'
        f'<div class="axis x"><span>{first}</span><span>round</span><span>{last}</span></div></div>'
    )


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers, evenly spaced, that enclose a range."""
    width = max(high - low, 1e-2 * abs(high), 1e-9) if high or low else 1.0
    power = 10.0 ** math.floor(math.log10(width / 4))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= width / 4)
    start = math.floor(low / step)
    return [step * count for count in range(start, max(math.ceil(high / step), start + 1) + 1)]
