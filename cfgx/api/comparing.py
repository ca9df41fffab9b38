"""Two jobs side by side, from their text alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cfgx.api.reading import PathLike, Values, WorldSizes, read_pair
from cfgx.base.findings import Finding
from cfgx.schemas.plan_keys import weight
from cfgx.translator.comparison import Difference, compare, compare_unmodelled
from cfgx.translator.reading import Reading


@dataclass(frozen=True)
class Comparison:
    """Two jobs, and where they differ."""

    left: Reading
    right: Reading
    differences: list[Difference]

    @property
    def findings(self) -> list[Finding]:
        return [*self.left.findings, *self.right.findings]

    @property
    def same_training(self) -> bool | None:
        """None where the two differ in nothing that is known, but something is not."""
        if any(found.certain for found in self.differences if found.weight in ("training", "model")):
            return False
        return None if self.unknown_keys else True

    @property
    def unknown_keys(self) -> list[str]:
        """The keys that affect training and are unknown on either side."""
        keys = dict.fromkeys([*self.left.unknown_keys(), *self.right.unknown_keys()])
        unread = [
            setting.name
            for side, other in ((self.left, self.right), (self.right, self.left))
            for setting in side.settings
            if setting.role == "unknown"
            and not any(twin.name == setting.name and twin.value == setting.value for twin in other.settings)
        ]
        return [*(key for key in keys if weight(key) == "training"), *unread]

    @property
    def ok(self) -> bool:
        """No error was found, and training is not known to differ."""
        return self.same_training is not False and not any(f.severity == "error" for f in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "same_training": self.same_training,
            "differences": [found.to_json() for found in self.differences],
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
) -> Comparison:
    """Compare two jobs, in any dialects, from their text alone.

    Args:
        left: One job's launch script, config, train script or folder.
        right: The other job's.
        dialects: The dialect of each job, or None to detect it.
        world_size: The number of all ranks, for both jobs or for each. A job that states none takes the
            other's.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.

    Returns:
        The `differences`, and `same_training`: True, False, or None where something that affects training is
        unknown.

    Raises:
        CfgxError: One of the jobs cannot be read, or an option is invalid.

    Example:
        >>> import cfgx
        >>> story = "examples/stories/1-megatron-to-gpc"
        >>> cfgx.diff(f"{story}/megatron.sh", f"{story}/hand_port.py").same_training
        False
    """
    return compare_readings(*read_pair((left, right), dialects, world_size, values))


def compare_readings(a: Reading, b: Reading) -> Comparison:
    return Comparison(a, b, [*compare(a, b), *compare_unmodelled(a, b)])
