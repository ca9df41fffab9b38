"""A verification as one HTML page that needs nothing else: no script, font or image."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape

from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke.results import Curve, Verification, show

_HEADLINES = {
    "passed": "The two jobs train the same",
    "failed": "The smoke run failed",
    "partial": "No difference was found, but not everything could be checked",
    "not-run": "No smoke run took place",
}
_EFFECTS = {"fails": "fails", "allowed": "allowed", "layout": "layout only"}
_WIDTH, _HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 456, 12, 208

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --source: #1f77c4; --target: #e2711d; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1020px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem; }
.status { color: #fff; background: #666; border-radius: 4px; padding: .1em .5em; margin-right: .4em; }
.passed { background: #1a7f37; } .failed { background: #c62828; } .partial { background: #9a6700; }
.table { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: .3rem .7rem .3rem 0; border-bottom: 1px solid var(--line); }
td { vertical-align: top; } li, p { overflow-wrap: anywhere; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); gap: 1rem; }
figure { margin: 0; } figcaption { font-weight: 600; } svg { width: 100%; }
svg text { font-size: 12px; fill: currentColor; } svg line { stroke: var(--line); }
polyline { fill: none; stroke-linejoin: round; }
polyline.source { stroke: var(--source); stroke-width: 4; }
polyline.target { stroke: var(--target); stroke-width: 2; stroke-dasharray: 6 4; }
.key { display: inline-block; width: 2em; vertical-align: middle; margin-right: .4em; }
.key.source { border-top: 4px solid var(--source); } .key.target { border-top: 2px dashed var(--target); }
"""


def render_html(verdict: Verification, source_name: str = "source", target_name: str = "target") -> str:
    device = f"<p>Ran on <b>{escape(verdict.device)}</b>.</p>" if verdict.device else ""
    sides = (("source", source_name), ("target", target_name))
    charts = "".join(_chart(curve) for curve in verdict.curves)
    body = [
        f'<h1><span class="status {verdict.status}">{verdict.status}</span>{_HEADLINES[verdict.status]}</h1>',
        *(_side(side, name, verdict.releases.get(side, {})) for side, name in sides),
        device,
        _list("Faults", verdict.faults),
        _table(
            "Differences",
            ("Quantity", "Stage", "Step", "Source", "Target", "Likely setting", "Effect", ""),
            [
                (
                    d.quantity,
                    d.stage,
                    d.step or "",
                    d.source,
                    d.target,
                    d.setting,
                    _EFFECTS[d.effect],
                    d.detail,
                )
                for d in verdict.differences
            ],
        ),
        _list("Not checked", [*verdict.gaps, *verdict.left_out]),
        f'<h2>Curves</h2><div class="charts">{charts}</div>' if charts else "",
        _list("Checked", verdict.checked),
        _table(
            "Measured on the GPU",
            ("Side", "Precision", "Peak memory (bytes)", "Step time (s)"),
            [tuple(each.values()) for each in verdict.measurements],
        ),
        _list("Shrunk for the miniature", verdict.shrunk),
        _list("Notes", [note for note in verdict.notes if LEFT_OUT not in note]),
    ]
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">',
        f"<title>cfgx verify: {verdict.status}</title><style>{_STYLE}</style>",
    ]
    return "\n".join(filter(None, [*head, *body, "</html>\n"]))


def _side(side: str, name: str, releases: dict[str, str]) -> str:
    versions = ", ".join(f"{package} {release}" for package, release in releases.items())
    label = f'<span class="key {side}"></span>{side.title()}: <code>{escape(name)}</code>'
    return f"<p>{label}{f' on {escape(versions)}' if versions else ''}</p>"


def _list(title: str, sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return f"<h2>{title}</h2><ul>{items}</ul>" if items else ""


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    cells = ("".join(f"<td>{escape(show(cell))}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f'<h2>{title}</h2><div class="table"><table><tr>{head}</tr>{body}</table></div>' if rows else ""


def _ticks(low: float, high: float, smallest: float = 0.0) -> list[float]:
    """Round values that enclose the range."""
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = max(smallest, next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= span / 5))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [index * step for index in range(first - (first == last), last + (first == last) + 1)]


def _chart(curve: Curve) -> str:
    lines = {
        side: [(step, value) for step, value in points if math.isfinite(value)]
        for side, points in (("source", curve.source), ("target", curve.target))
    }
    points = [*lines["source"], *lines["target"]]
    if not points:
        return ""
    steps = _ticks(min(step for step, _ in points), max(step for step, _ in points), smallest=1)
    values = _ticks(min(value for _, value in points), max(value for _, value in points))

    def x(step: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (step - steps[0]) / (steps[-1] - steps[0]):.1f}"

    def y(value: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (value - values[0]) / (values[-1] - values[0]):.1f}"

    marks = [f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">optimizer step</text>']
    for value in values:
        marks.append(f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y(value)}" y2="{y(value)}"/>')
        marks.append(f'<text x="{_LEFT - 8}" y="{y(value)}" dy="4" text-anchor="end">{value:.4g}</text>')
    marks += [f'<text x="{x(s)}" y="{_BOTTOM + 18}" text-anchor="middle">{s:,.0f}</text>' for s in steps]
    for side, line in lines.items():
        path = " ".join(f"{x(step)},{y(value)}" for step, value in line)
        marks.append(f'<polyline class="{side}" points="{path}"/>')
    title = escape(f"{curve.quantity.capitalize()}, {curve.stage}")
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(marks)}</svg>'
    return f"<figure><figcaption>{title}</figcaption>{svg}</figure>"
