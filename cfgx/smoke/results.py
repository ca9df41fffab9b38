"""What a smoke run finds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from cfgx.base.findings import Finding
from cfgx.base.patterns import lazy_pattern
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.schemas.parts import Coverage, Part, nothing_compared

Status = Literal["passed", "failed", "partial", "not-run"]
FULL_SIZE = "full size"
_MOST_NAMES = 6
# Notes travel as text, also in stored bundles, and the mark is their kind. Within a sentence it stays.
_LEADING_MARK = lazy_pattern(rf"^(\w+: )?{LEFT_OUT}")


class RunDifference(NamedTuple):
    """One way in which the sides differ. `setting` is the Plan key likely to blame."""

    stage: str  # "text", "full size", or a miniature's precision
    quantity: str
    step: int | None  # the optimizer step of the real run, from 1
    source: object
    target: object
    setting: str
    effect: Literal["fails", "allowed", "layout"] = "fails"
    detail: str = ""

    def __str__(self) -> str:
        where = f" at step {self.step}" if self.step else ""
        values = f"{show(self.source)} against {show(self.target)}"
        detail = f" ({self.detail})" if self.detail else ""
        return f"{self.quantity}{where}, {self.stage}: {values}{detail}; see {self.setting}"


class CurvePair(NamedTuple):
    """One quantity over the steps, as both sides' (step, value) points."""

    quantity: str
    stage: str
    source: list[tuple[int, float]]
    target: list[tuple[int, float]]


@dataclass
class Verification:
    """The verdict of a smoke run, with all that it found.

    Every sentence names its side. A fault fails the run, a gap makes it partial, a note does neither.
    """

    status: Status = "not-run"
    device: str | None = None
    releases: dict[str, dict[str, str]] = field(default_factory=dict)  # by side
    differences: list[RunDifference] = field(default_factory=list)  # those that fail come first
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shrunk: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    measurements: list[dict[str, Any]] = field(default_factory=list)  # on CUDA: peak memory and step time
    curves: list[CurvePair] = field(default_factory=list)
    logs: str | None = None  # the folder, kept where some process did not end well
    covered: dict[Part, Coverage] = field(default_factory=nothing_compared)
    scope: str = ""  # `covered` in words, as in "for the recipe; B states no model"
    unknown: list[str] = field(default_factory=list)  # the settings that are in no schema
    drew_samples: bool | None = None  # whether both sides did; None where the run did not set out to

    @property
    def first_difference(self) -> RunDifference | None:
        return next((each for each in self.differences if each.effect == "fails"), None)

    @property
    def limits(self) -> str:
        """What the verdict covers, and the settings that it knows nothing of."""
        return with_unknown(self.scope, self.unknown)

    @property
    def left_out(self) -> list[str]:
        """The notes that limit even a pass: what was not run or compared, in a stage that did run."""
        return [_LEADING_MARK.sub(r"\1", note) for note in self.notes if LEFT_OUT in note]

    def findings(self) -> list[Finding]:
        failing = [each for each in self.differences if each.effect == "fails"]
        return [
            *(Finding("smoke-fault", "error", fault) for fault in self.faults),
            *(Finding("smoke-difference", "error", str(each)) for each in failing),
            *(Finding("smoke-gap", "warning", gap) for gap in self.gaps),
        ]

    def to_json(self) -> dict[str, object]:
        """Everything but the curves, and what `covered` says."""
        first = self.first_difference
        return {
            key: value for key, value in asdict(self).items() if key not in ("curves", "drew_samples")
        } | {
            "differences": [_as_json(each) for each in self.differences],
            "left_out": self.left_out,
            "first_difference": _as_json(first) if first else None,
        }


def not_run(reason: str) -> Verification:
    return Verification(gaps=[reason])


def with_unknown(scope: str, unknown: Sequence[str]) -> str:
    more = f" and {len(unknown) - _MOST_NAMES} more" if len(unknown) > _MOST_NAMES else ""
    names = f"unknown to cfgx: {', '.join(unknown[:_MOST_NAMES])}{more}" if unknown else ""
    return "; ".join(filter(None, (scope, names)))


def show(value: object) -> str:
    if value is None:
        return "unknown"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _as_json(difference: RunDifference) -> dict[str, object]:
    # JSON has no NaN, and a run that diverged is full of them.
    return {
        key: str(value) if isinstance(value, float) and value - value != 0 else value
        for key, value in difference._asdict().items()
    }
