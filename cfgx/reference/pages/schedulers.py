"""Schedulers that share a name but not a curve, read from small jobs and drawn as SVG."""

from __future__ import annotations

from functools import cache

from cfgx.base import chart
from cfgx.base.findings import CfgxError
from cfgx.reference.dialects import references
from cfgx.reference.markdown import Page
from cfgx.reference.probes import PEAK_RATE, TOTAL_STEPS, WARMUP_STEPS, ProbeJob

PICTURE = "schedulers.svg"
_LAST = 32
_TABULATED = (0, 1, 2, WARMUP_STEPS - 1, WARMUP_STEPS, WARMUP_STEPS + 1, 16, TOTAL_STEPS, _LAST)
_STEP_NAMES = {WARMUP_STEPS: ": end of warm-up", TOTAL_STEPS: ": end of run"}


@cache
def curves() -> dict[str, dict[str, list[float]]]:
    """Each step's rate as a share of the peak, by shape and scheduler."""
    panels: dict[str, dict[str, list[float]]] = {}
    for reference in references():
        for shape, (label, job) in reference.schedulers.items():
            panels.setdefault(shape, {})[label] = _rates(label, job)
    return panels


def _rates(label: str, job: ProbeJob) -> list[float]:
    reading = job.read()
    if reading.unknown_keys("schedule."):
        raise CfgxError(
            "internal-error",
            f"the schedule of {label} could not be read",
            hint="Please report this as a bug in cfgx.",
        )
    return [reading.plan.learning_rate(step) / PEAK_RATE for step in range(_LAST + 1)]


def describe(page: Page) -> None:
    page.add(
        "## Schedulers that share a name",
        f"Each job asks for {WARMUP_STEPS} steps of warm-up in a run of {TOTAL_STEPS}, and uses the "
        "defaults for everything else. The run is this short so that a difference of one step is visible.",
        f"![The learning rate at each step under each framework's cosine and linear scheduler]({PICTURE})",
        "The table shows the learning rate, in percent of its peak, after each number of finished steps:",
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
        "`convert` keeps the learning rate curve, not the scheduler's name. If no scheduler of the target "
        "gives that curve, it writes a function that does."
    )


def picture() -> str:
    steps = {step: f"{step}{_STEP_NAMES.get(step, '')}" for step in range(0, _LAST + 1, WARMUP_STEPS)}
    charts = {}
    for shape, panel in curves().items():
        title = f"Warm-up, then {shape} decay"
        lines = {label: list(enumerate(rates)) for label, rates in panel.items()}
        charts[title] = chart.line_chart(title, lines, step_labels=steps, value_format=".0%")
    return chart.picture("Learning rates of schedulers that share a name", charts)
