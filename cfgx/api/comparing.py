"""Two jobs side by side, from their text alone."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from cfgx.api.reading import PathLike, Values, WorldSizes, read_pair, with_dataset_size
from cfgx.base.findings import Finding
from cfgx.schemas.parts import Coverage, Part, describe_coverage, nothing_compared
from cfgx.schemas.plan import is_plan_key
from cfgx.schemas.plan_keys import weight
from cfgx.translator.comparison import compare, compare_unmodelled, describes_model, recut_note
from cfgx.translator.coverage import compare_parts
from cfgx.translator.difference import Difference
from cfgx.translator.reading import Reading


@dataclass(frozen=True)
class Comparison:
    """Two jobs, and where they differ."""

    left: Reading
    right: Reading
    differences: list[Difference]
    covered: dict[Part, Coverage] = field(default_factory=nothing_compared)
    """How far each of the six parts of a job was compared."""
    stating: tuple[Collection[Part], ...] = field(default=(), repr=False)
    """The parts that each job states."""

    @property
    def findings(self) -> list[Finding]:
        return [*self.left.findings, *self.right.findings, *self._notes()]

    @property
    def same_training(self) -> bool | None:
        """None where the two differ in nothing that is known, but something is not, or was not compared."""
        if any(found.certain for found in self.differences if found.weight in ("training", "model")):
            return False
        return None if self.unknown_keys else True

    @property
    def scope(self) -> str:
        """`covered` in words, as in "for the recipe; B states no model"."""
        return describe_coverage(self.covered, self.stating)

    @property
    def doubts(self) -> list[Difference]:
        """What may differ in the model, the objective, the data or the scripts' own code."""
        have_models = describes_model(self.left) and describes_model(self.right)
        return [found for found in self.differences if _is_doubt(found, have_models)]

    @property
    def unknown_keys(self) -> list[str]:
        """What affects training and is unknown on either side, or differs in a way that cfgx cannot judge."""
        keys = [*self.left.unknown_keys(), *self.right.unknown_keys()]
        unread = [
            setting.name
            for side, other in ((self.left, self.right), (self.right, self.left))
            for setting in side.settings
            if setting.role == "unknown"
            and not any(twin.name == setting.name and twin.value == setting.value for twin in other.settings)
        ]
        # Data that is unknown counts only where both jobs state theirs, and is then among the doubts.
        training = (key for key in keys if weight(key) == "training" and not key.startswith("data."))
        return list(dict.fromkeys([*training, *unread, *(found.key for found in self.doubts)]))

    def _notes(self) -> Iterator[Finding]:
        yield from filter(None, [recut_note(self.left, self.right)])

    @property
    def ok(self) -> bool:
        """No error was found, and training is not known to differ."""
        return self.same_training is not False and not any(f.severity == "error" for f in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "same_training": self.same_training,
            "differences": [found.to_json() for found in self.differences],
            "covered": self.covered,
            "scope": self.scope,
            "unknown": self.unknown_keys,
            "left": self.left.to_json(),
            "right": self.right.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
        }


def diff(
    left: PathLike,
    right: PathLike,
    *,
    dialects: tuple[str | None, str | None] = (None, None),
    world_size: WorldSizes = None,
    values: Values = None,
    dataset_size: int | None = None,
) -> Comparison:
    """Compare two jobs, in any dialects, from their text alone.

    Args:
        left: One job's launch script, config, train script or folder.
        right: The other job's.
        dialects: The dialect of each job, or None to detect it.
        world_size: The number of all ranks, for both jobs or for each. A job that states none takes the
            other's.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        dataset_size: The training samples in one epoch, which turn a number of epochs into steps.

    Returns:
        The `differences`, the parts that are `covered`, and `same_training`: True, False, or None where
        something that affects training is unknown or could not be compared.

    Raises:
        CfgxError: One of the jobs cannot be read, or an option is invalid.

    Example:
        >>> import cfgx
        >>> story = "examples/stories/1-megatron-to-gpc"
        >>> cfgx.diff(f"{story}/megatron.sh", f"{story}/hand_port.py").same_training
        False
    """
    values = with_dataset_size(values, dataset_size)
    return compare_readings(*read_pair((left, right), dialects, world_size, values))


def compare_readings(
    a: Reading, b: Reading, *, executes: bool = False, continues: bool = False
) -> Comparison:
    parts = compare_parts(a, b, executes=executes, continues=continues)
    differences = [*compare(a, b), *compare_unmodelled(a, b)]
    listed = {found.key.lstrip("-").replace("-", "_") for found in differences}
    differences += [found for found in parts.differences if found.key not in listed]
    comparison = Comparison(a, b, differences, parts.covered, parts.stating)
    for found in comparison.doubts:
        part: Part = "objective" if found.key == "objective.kind" else "model"
        if (found.weight == "model" or found.key == "objective.kind") and parts.covered[part] == "compared":
            comparison.covered[part] = "not-compared"
    return comparison


def _is_doubt(found: Difference, have_models: bool) -> bool:
    """An unknown of the recipe is none: a run can settle it."""
    if found.certain or found.weight not in ("training", "model") or found.key == "schedule":
        return False
    if found.key == "checkpoint.load":
        return True
    if found.key.startswith("model.") and is_plan_key(found.key):
        return have_models
    return not is_plan_key(found.key) or found.key.startswith(("objective.", "data.", "precision.weights"))
