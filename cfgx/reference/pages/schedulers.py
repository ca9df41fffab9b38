"""Schedulers that share a name but not a curve, read from small jobs and drawn as SVG."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from cfgx.base.findings import CfgxError
from cfgx.reference import probes
from cfgx.reference.markdown import Page
from cfgx.reference.probes import Probe

PICTURE = "schedulers.svg"
_PEAK, _WARMUP, _TOTAL, _LAST = 1e-3, 8, 24, 32
_TABULATED = (0, 1, 2, _WARMUP - 1, _WARMUP, _WARMUP + 1, 16, _TOTAL, _LAST)

# Colours that the colour-blind can tell apart. Curves that coincide stay visible, each thinner than the last.
_PENS = (("#E69F00", 9, ""), ("#0072B2", 5, ""), ("#56D9A8", 3, ""), ("#000000", 1.5, "5 4"))
_WIDTH, _PANEL_HEIGHT, _LEFT, _PLOT_WIDTH, _PLOT_HEIGHT, _TOP = 780, 350, 60, 450, 260, 40
_CEILING, _FLOOR = 1.1, -0.5


def _jobs(shape: str, deepspeed: str, colossalai: str) -> dict[str, Probe]:
    megatron = f"--micro-batch-size 1 --lr {_PEAK} --train-iters {_TOTAL} --lr-warmup-iters {_WARMUP}"
    trainer = f"--learning_rate {_PEAK} --max_steps {_TOTAL} --warmup_steps {_WARMUP}"
    lengths = {"warmup_num_steps": _WARMUP, "total_num_steps": _TOTAL}
    return {
        f"Megatron {shape}": probes.megatron(f"{megatron} --lr-decay-style {shape}"),
        f"DeepSpeed {deepspeed}": probes.deepspeed(
            optimizer={"type": "AdamW", "params": {"lr": _PEAK}},
            scheduler={"type": deepspeed, "params": lengths},
        ),
        f"ColossalAI {colossalai}": probes.booster(
            "TorchDDPPlugin()",
            f"HybridAdam(model.parameters(), lr={_PEAK})",
            f"lr_scheduler.{colossalai}(optimizer, {_TOTAL}, warmup_steps={_WARMUP})",
        ),
        f"Transformers {shape}": probes.trainer(f"{trainer} --lr_scheduler_type {shape}"),
    }


@cache
def curves() -> dict[str, dict[str, list[float]]]:
    """Each step's rate as a share of the peak, by shape and scheduler."""
    shapes = {
        "cosine": _jobs("cosine", "WarmupCosineLR", "CosineAnnealingWarmupLR"),
        "linear": _jobs("linear", "WarmupDecayLR", "LinearWarmupLR"),
    }
    return {
        shape: {label: _rates(label, job) for label, job in jobs.items()} for shape, jobs in shapes.items()
    }


def _rates(label: str, job: Probe) -> list[float]:
    reading = job.read()
    if reading.unknown_keys("schedule."):
        raise CfgxError("internal-error", f"the schedule of {label} could not be read", hint="Report it.")
    return [reading.plan.learning_rate(step) / _PEAK for step in range(_LAST + 1)]


def describe(page: Page) -> None:
    page.add(
        "## Schedulers that share a name",
        f"Each job asks for {_WARMUP} steps of warm-up in a run of {_TOTAL}, and leaves the rest to its "
        "defaults. The run is this short so that a difference of one step shows.",
        f"![The rate at each step under each framework's cosine and linear scheduler]({PICTURE})",
        "The rate, in percent of the peak, after this many finished steps:",
    )
    page.table(
        ["Scheduler", *map(str, _TABULATED)],
        (
            [label, *(str(round(100 * rates[step] + 1e-6)) for step in _TABULATED)]
            for panel in curves().values()
            for label, rates in panel.items()
        ),
    )
    page.add(
        "`convert` keeps the curve, not the name: where no scheduler of the target gives it, it writes a "
        "function."
    )


def picture() -> str:
    """On a card of its own, since an image cannot know whether the page around it is light or dark."""
    height = _PANEL_HEIGHT * len(curves())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        f'height="{height}" font-family="sans-serif" font-size="13" fill="#222" role="img">',
        "<title>Learning rates of schedulers that share a name</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for at, (shape, panel) in enumerate(curves().items()):
        lines += [
            f'<g transform="translate(0 {at * _PANEL_HEIGHT})">',
            *_axes(shape),
            *_curves(panel),
            "</g>",
        ]
    return "\n".join([*lines, "</svg>", ""])


def _x(step: float) -> str:
    return f"{_LEFT + _PLOT_WIDTH * step / _LAST:.1f}"


def _y(share: float) -> str:
    return f"{_TOP + _PLOT_HEIGHT * (_CEILING - share) / (_CEILING - _FLOOR) + 1e-6:.1f}"


def _axes(shape: str) -> Iterator[str]:
    bottom = _TOP + _PLOT_HEIGHT
    yield f'<text x="{_LEFT}" y="26" font-size="15" font-weight="bold">Warm-up, then {shape} decay</text>'
    for share in (_FLOOR, 0, 0.5, 1):
        yield f'<path d="M{_x(0)} {_y(share)}H{_x(_LAST)}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{_y(share)}" dy="4" text-anchor="end">{share:.0%}</text>'
    names = {_WARMUP: ": end of warm-up", _TOTAL: ": end of run"}
    for step in range(0, _LAST + 1, _WARMUP):
        yield f'<path d="M{_x(step)} {_TOP}V{bottom}" stroke="#ddd"/>'
        label = f"{step}{names.get(step, '')}"
        yield f'<text x="{_x(step)}" y="{bottom + 19}" text-anchor="middle">{label}</text>'
    yield f'<text x="{_x(_LAST / 2)}" y="{bottom + 38}" text-anchor="middle">finished optimizer steps</text>'


def _curves(panel: dict[str, list[float]]) -> Iterator[str]:
    left = _LEFT + _PLOT_WIDTH + 20
    for at, ((label, rates), (colour, width, dashes)) in enumerate(zip(panel.items(), _PENS, strict=True)):
        pen = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"'
        pen += f' stroke-dasharray="{dashes}"' * bool(dashes)
        points = " ".join(f"{_x(step)},{_y(rate)}" for step, rate in enumerate(rates))
        framework, name = label.split()
        y = _TOP + 22 + 46 * at
        yield f'<polyline points="{points}" {pen}/>'
        yield f'<path d="M{left} {y}h30" {pen}/>'
        yield f'<text x="{left + 40}" y="{y - 3}" font-weight="bold">{framework}</text>'
        yield f'<text x="{left + 40}" y="{y + 13}">{name}</text>'
