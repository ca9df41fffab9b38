"""A verification as one HTML page that needs nothing else: no script, font or image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from cfgx.base.chart import line_chart
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke.results import CurvePair, Verification, show

_HEADLINES = {
    "passed": "The two jobs train the same in what was compared",
    "failed": "The smoke run failed",
    "partial": "No difference was found, but not everything could be checked",
    "not-run": "No smoke run took place",
}
_EFFECTS = {"fails": "fails", "allowed": "allowed", "layout": "layout only"}

_STYLE = """
:root { color-scheme: light dark; --line: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1020px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem; }
.status { color: #fff; background: #666; border-radius: 4px; padding: .1em .5em; margin-right: .4em; }
.passed { background: #1a7f37; } .failed { background: #c62828; } .partial { background: #9a6700; }
.table { overflow-x: auto; } table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: .3rem .7rem .3rem 0; border-bottom: 1px solid var(--line); }
td { vertical-align: top; } li, p { overflow-wrap: anywhere; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); gap: 1rem; }
figure { margin: 0; } figcaption { font-weight: 600; } svg { width: 100%; height: auto; }
"""


def render_html(verdict: Verification, source_name: str = "source", target_name: str = "target") -> str:
    device = f"<p>Ran on <b>{escape(verdict.device)}</b>.</p>" if verdict.device else ""
    sides = (("source", source_name), ("target", target_name))
    charts = "".join(_chart(curve) for curve in verdict.curves)
    body = [
        f'<h1><span class="status {verdict.status}">{verdict.status}</span>{_HEADLINES[verdict.status]}</h1>',
        f"<p>This holds {escape(verdict.limits)}.</p>" if verdict.scope else "",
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
        _table("Covered", ("Part", ""), list(verdict.covered.items())),
        _list("Not checked", [*verdict.gaps, *verdict.left_out]),
        f'<h2>Curves</h2><div class="charts">{charts}</div>' if charts else "",
        _list("Checked", verdict.checked),
        _table(
            "Measured on the GPU",
            ("Side", "Precision", "Peak memory (bytes)", "Step time (s)"),
            [tuple(each.values()) for each in verdict.measurements],
        ),
        _list("Scaled down for the smoke run", verdict.shrunk),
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
    label = f"{side.title()}: <code>{escape(name)}</code>"
    return f"<p>{label}{f' on {escape(versions)}' if versions else ''}</p>"


def _list(title: str, sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)
    return f"<h2>{title}</h2><ul>{items}</ul>" if items else ""


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    cells = ("".join(f"<td>{escape(show(cell))}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return f'<h2>{title}</h2><div class="table"><table><tr>{head}</tr>{body}</table></div>' if rows else ""


def _chart(curve: CurvePair) -> str:
    title = f"{curve.quantity.capitalize()}, {curve.stage}"
    svg = line_chart(title, {"source": curve.source, "target": curve.target})
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>" if svg else ""
