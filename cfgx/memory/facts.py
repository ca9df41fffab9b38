"""What an estimate is made from: the Plan, the job's other settings, and what had to be assumed."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.frameworks.behaviour import Behaviour
from cfgx.memory.hardware import USUAL_NODE
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

T = TypeVar("T")

_NEEDED: dict[PlanKey, str] = {
    "parallel.world": "8",
    "parallel.tensor": "1",
    "parallel.pipeline": "1",
    "parallel.context": "1",
    "precision.dtype": "bf16",
    "sharding.stage": "2",
    "offload.optimizer": "none",
    "offload.parameters": "none",
}
_MOMENTS = {
    **dict.fromkeys(("adam", "lamb", "adamax", "nadam", "radam"), 2),
    **dict.fromkeys(("lion", "adagrad", "rmsprop", "muon", "dist_muon"), 1),
}
_MOST_STAGES = 4096


class MemoryFacts:
    """The job as an estimate asks about it. It collects the assumptions that the estimate prints."""

    def __init__(self, reading: Reading, plan: Plan) -> None:
        self.reading, self.plan = reading, plan
        self.assumptions: list[str] = []
        self._values = {setting.name: setting.value for setting in reading.settings}
        self._require()
        parallel = plan.parallel
        self.world = parallel.world or 1
        self.tensor, self.pipeline = parallel.tensor or 1, parallel.pipeline or 1
        self.context, self.expert = parallel.context or 1, parallel.expert or 1
        self.replicas, left = divmod(self.world, self.tensor * self.pipeline)
        """The ranks that hold the same weights, and so can shard them."""
        if left or self.pipeline > _MOST_STAGES:
            message = f"{self.world} GPUs cannot hold tensor {self.tensor} x pipeline {self.pipeline}"
            hint = "Give another --world-size, or run `cfgx check` on the job."
            raise CfgxError("world-not-divisible", message, Position(reading.path), hint)
        self.ranks_per_node = min(self.world, parallel.ranks_per_node or USUAL_NODE)
        if parallel.ranks_per_node is None and self.world > 1:
            self.assume(
                f"The estimate assumes {self.ranks_per_node} GPUs on each node (--set "
                "parallel.ranks_per_node=N)."
            )
        self.stage = plan.sharding.stage or 0
        self.accumulation = plan.batch.accumulation or 1
        self.half = plan.precision.dtype != "fp32"
        self.autocast = self.half and plan.precision.weights == "autocast"
        self.weight = 2 if self.half and not self.autocast else 4
        """Bytes for each parameter, like `gradient` and `master`."""
        self.gradient = 4 if plan.precision.gradients == "fp32" else self.weight
        self.master = 4 if self.weight == 2 and plan.precision.weights != "half" else 0
        self.moments = self._moments()
        """Values that the optimizer keeps for each parameter."""
        fraction = 1.0 if plan.offload.fraction is None else plan.offload.fraction
        self.host_share = 0.0 if plan.offload.optimizer == "none" else fraction
        """The share of the optimizer state that is offloaded."""
        self.offloads_weights = plan.offload.parameters != "none"

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def value(self, *names: str) -> Any:
        """The first known value of a setting with one of these names, whatever section or class holds it."""
        for name in names:
            for spelled, value in self._values.items():
                if (spelled == name or spelled.endswith(f".{name}")) and not isinstance(value, Unknown):
                    return value
        return None

    def number(self, name: str, default: T) -> float | T:
        value = self.value(name)
        return value if isinstance(value, int | float) and 0 <= value < 2**62 else default

    def switch(self, name: str, default: bool = False) -> bool:
        value = self.value(name)
        return value if isinstance(value, bool) else default

    def states(self, pattern: str) -> bool:
        """Whether the job has a setting whose name matches, and does not turn it off."""
        return any(
            re.search(pattern, name) and (isinstance(value, Unknown) or value not in (None, False, 0, ""))
            for name, value in self._values.items()
        )

    @property
    def trains_adapters(self) -> bool:
        trained = self.plan.objective.trained
        if trained is not None or self.plan.objective.lora_rank:
            return trained == "adapters" or bool(self.plan.objective.lora_rank)
        return self.states(r"(?i)(^|[^a-z])(q?lora|peft)([^a-z]|$)")

    @property
    def lacks_adapter_size(self) -> bool:
        """Whether the estimate is for training all weights, although the job seems to train only adapters."""
        return self.trains_adapters and self.lora_rank is None

    @property
    def lora_rank(self) -> int | None:
        """The Plan's, else that of a train script's own flag."""
        own = self.value("--lora_r", "--lora_rank", "--lora_dim") if self.trains_adapters else None
        rank = self.plan.objective.lora_rank or (int(str(own)) if str(own).isdecimal() else 0)
        return rank or None

    def does(self, behaviour: Behaviour) -> bool:
        """Whether the job's release of its framework has this behaviour."""
        return behaviour.holds_in(self.reading.release)

    def has(self, key: str) -> bool:
        """Whether the job's release has this key."""
        found = schema(self.reading.dialect).get(key)
        return found is not None and found.exists_in(self.reading.release)

    def _require(self) -> None:
        missing = [key for key in _NEEDED if self.plan.get(key) is None]
        if missing:
            options = {
                key: "--world-size 8" if key == "parallel.world" else f"--set {key}={_NEEDED[key]}"
                for key in missing
            }
            origin = self.reading.origins.get(missing[0])
            why = f" ({origin.detail})" if origin and origin.detail else ""
            raise CfgxError(
                "missing-fact",
                f"memory depends on {', '.join(missing)}, which cfgx cannot determine from the job{why}",
                (origin and origin.position) or Position(self.reading.path),
                f"Give, for example, {' '.join(options.values())}.",
                needs=["--world-size" if key == "parallel.world" else key for key in missing],
            )

    def _moments(self) -> int:
        optimizer = self.plan.optimizer
        if optimizer.name == "sgd":
            return int(optimizer.momentum != 0)
        if optimizer.name not in _MOMENTS:
            self.assume(f"The optimizer ({optimizer.name or 'not found'}) keeps two moments, as Adam does.")
        return _MOMENTS.get(optimizer.name or "", 2)
