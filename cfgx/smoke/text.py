"""What the jobs' text shows, and its share in a verdict. A bundle keeps it until the runs come back."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypedDict

from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.schemas.parts import Coverage, Part, describe_coverage
from cfgx.smoke import blaming
from cfgx.smoke.results import FULL_SIZE, RunDifference, Verification

TEXT = "text"
# The run reads these off every real tensor, where two spellings may well spare the same ones.
_RUN_DECIDES = ("optimizer.no_decay", "optimizer.no_decay_names")


class TextDifference(TypedDict):
    setting: str
    source: object
    target: object
    detail: str
    certain: bool
    names: list[str]
    """The jobs' own spellings of it, which `--allow` may give."""


class TextFindings(TypedDict):
    differences: list[TextDifference]
    covered: dict[Part, Coverage]
    stating: list[list[Part]]
    """The parts that the source states, and those that the target does."""
    to_run: list[Part]
    """The parts that both sides state so fully that only a run of them counts as a comparison."""
    unknown: list[str]


def cover_recipe(verdict: Verification) -> bool:
    """Record that the recipe was compared, if it was. Nothing is checked unless both sides could start."""
    if verdict.checked:
        verdict.covered["recipe"] = "compared"
        verdict.scope = describe_coverage(verdict.covered)
    return bool(verdict.checked)


def add_text(verdict: Verification, text: TextFindings, allow: Collection[str]) -> None:
    """A difference that either the text or the run shows fails; a doubt that is left makes it partial."""
    has_run = cover_recipe(verdict)
    has_run_model = verdict.covered["model"] == "compared"
    run_says_why = bool(verdict.gaps) or not has_run
    blamed = {each.setting for each in verdict.differences if each.effect != "layout"}
    spellings = {name.lstrip("-") for name in allow}
    found = []
    for each in text["differences"]:
        setting = each["setting"]
        if setting in blamed or (has_run and setting in _RUN_DECIDES):
            continue
        is_allowed = blaming.names(allow, setting) or any(n.lstrip("-") in spellings for n in each["names"])
        values = each["source"], each["target"]
        if each["certain"] or is_allowed:
            difference = RunDifference(TEXT, setting, None, *values, setting, detail=each["detail"])
            found.append(difference._replace(effect="allowed") if is_allowed else difference)
        else:
            ours, theirs = ("unknown" if value is None else value for value in values)
            why = f" ({each['detail']})" if each["detail"] else ""
            verdict.gaps.append(f"{setting} was not compared: {ours} against {theirs}{why}")
    # A setting that is seen to differ is a better suspect than a guess from a miniature's numbers.
    verdict.differences = sorted(
        [*verdict.differences, *found],
        key=lambda each: (
            ["fails", "allowed", "layout"].index(each.effect),
            each.stage not in (FULL_SIZE, TEXT),
        ),
    )
    for part, coverage in text["covered"].items():
        if part == "recipe":
            continue
        if part == "data" and coverage == "compared":
            _cover_data(verdict, has_run)
        elif part not in text["to_run"] or coverage != "compared":
            verdict.covered[part] = coverage
        elif has_run_model:  # it then trained with the loss that its program or its class has
            verdict.covered[part] = "compared"
        elif verdict.covered[part] != "compared" and not run_says_why:
            verdict.gaps.append(f"both sides state their {part}, and the run did not compare it")
    verdict.unknown = text["unknown"]
    verdict.scope = describe_coverage(verdict.covered, text["stating"]) if has_run else ""
    if verdict.faults or verdict.first_difference:
        verdict.status = "failed"
    elif verdict.status == "passed" and verdict.gaps:
        verdict.status = "partial"


def _cover_data(verdict: Verification, has_run: bool) -> None:
    """Where the text compared it. A run that set out to draw the samples must have done so too."""
    if verdict.drew_samples is False:
        if not verdict.gaps and not verdict.faults:
            verdict.gaps.append("both sides state their data, and the run did not compare it")
        return
    verdict.covered["data"] = "compared"
    if verdict.drew_samples is None and has_run:
        verdict.notes.append(f"{LEFT_OUT}the samples themselves; the data was compared as text")
