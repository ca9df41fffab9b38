"""The plugin that suits a Plan, and the nearest layout that it can run."""

from __future__ import annotations

import math

from cfgx.translator.arithmetic import largest_divisor
from cfgx.translator.layout import refit
from cfgx.translator.output import Keys, Outcome, Output

DDP = "TorchDDPPlugin"
FSDP = "TorchFSDPPlugin"
LOW_LEVEL = "LowLevelZeroPlugin"
GEMINI = "GeminiPlugin"
HYBRID = "HybridParallelPlugin"
MOE = "MoeHybridParallelPlugin"


class BoosterLayout:
    """What is written. `moved` holds the outcome of each key that could not stay as the Plan has it."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._plan = plan = output.plan
        self.moved: list[tuple[Keys, Outcome]] = []
        self.half = plan.precision.dtype != "fp32"
        self.data = plan.parallel.data or 1
        self.tensor = plan.parallel.tensor or 1
        self.pipeline = plan.parallel.pipeline or 1
        self.context = plan.parallel.context or 1
        self.expert = plan.parallel.expert or 1
        self.chunks = plan.parallel.chunks or 1
        self.sequence = bool(plan.parallel.sequence) or output.reading.is_unknown("parallel.sequence")
        self.context_mode = "all_to_all"
        self.micro = plan.batch.micro or 1
        self.stage = plan.sharding.stage or 0
        self.offloads_optimizer = plan.offload.optimizer != "none"
        self.offloads_parameters = plan.offload.parameters != "none"
        final = plan.batch.global_ or self.micro * (plan.batch.accumulation or 1) * self.data
        self._sizes = [final, *(size for _, size in plan.batch.ramp or ())]
        self._fit_context()
        self._fit_pipeline()
        self._fit_sequence()
        self._fit_experts()
        self.accumulation = final // (self.micro * self.data)
        self.accumulates = self.accumulation > 1 or bool(plan.batch.ramp)
        self.plugin = self._choose_plugin()
        self._fit_stage()
        self._fit_offload()
        self._note_batch()

    @property
    def world(self) -> int:
        return self.data * self.tensor * self.pipeline * self.context

    @property
    def hybrid(self) -> bool:
        return self.plugin in (HYBRID, MOE)

    def _move(self, keys: Keys, target: str | None, note: str) -> None:
        self.moved.append((keys, Outcome("manual", target, note)))

    def _fit_context(self) -> None:
        if self.context == 1:
            return
        model = self._plan.model
        rotary = model.positions in (None, "rope")
        heads = model.kv_heads or model.heads
        if rotary and (heads is None or heads % (self.tensor * self.context) == 0):
            return
        if rotary and self.half and self.expert == 1:
            self.context_mode = "ring_attn"
            return
        note = "ColossalAI cannot split this model's sequences, so each rank holds whole ones"
        self._move("parallel.context", None, f"{note}: {self.context} times the activation memory")
        folded = refit(self._output, self.tensor * self.pipeline, "sequences are not split")
        self.data, self.micro, self.context = folded.data, folded.micro, 1

    def _fit_pipeline(self) -> None:
        fewest, shared = min(self._sizes) // self.data, math.gcd(*self._sizes) // self.data
        if fewest < self.pipeline:
            self.pipeline = largest_divisor(self.pipeline, fewest)
            note = f"ColossalAI needs a micro-batch for each stage, and a step has only {fewest} on a rank"
            self._move("parallel.pipeline", "PIPELINE_PARALLEL", f"{note}; each stage holds more layers")
        if fewest // self.micro < self.pipeline:
            self.micro = largest_divisor(shared, fewest // self.pipeline)
        if self.chunks > 1 and (self.pipeline == 1 or shared // self.micro % self.pipeline):
            self.chunks = 1
            note = "ColossalAI interleaves only a multiple of the stages in micro-batches; the bubble grows"
            self._move("parallel.chunks", None, note)

    def _fit_sequence(self) -> None:
        if self.sequence and (self.tensor == 1 or self.context > 1):
            self.sequence = False
            if self.tensor > 1 or self._plan.parallel.sequence:
                why = "beside context parallelism" if self.tensor > 1 else "without tensor parallelism"
                self._move("parallel.sequence", None, f"not available {why}; activations take more memory")

    def _fit_experts(self) -> None:
        if self._output.reading.is_unknown("parallel.expert"):
            self._move("parallel.expert", None, "its value is not known, so every rank holds all experts")
        elif self.expert > 1 and (not self.half or self.data % self.expert):
            self.expert = 1
            note = "ColossalAI splits experts only in 16 bits and over the data-parallel ranks"
            self._move("parallel.expert", None, f"{note}; every rank holds all experts")

    def _choose_plugin(self) -> str:
        plan = self._plan
        if self.expert > 1:
            return MOE
        if self.tensor * self.pipeline * self.context > 1:
            return HYBRID
        if self.half and plan.optimizer.name in (None, "adam") and self.stage == 3:
            return GEMINI
        if self.stage or self.offloads_optimizer:
            return LOW_LEVEL
        plain = plan.precision.weights == "autocast" and plan.precision.fp8 is False
        return DDP if plain or not self.half else HYBRID

    def _fit_stage(self) -> None:
        lowest, highest, why = self._stage_limits()
        stage = min(max(self.stage, lowest), highest)
        if stage != self.stage:
            whole = ("optimizer state", "gradients", "weights")[stage : self.stage]
            cost = f"; each rank holds its {' and '.join(whole)} unsharded" if whole else ""
            self.stage = stage
            self._move("sharding.stage", "ZERO_STAGE" if stage else None, f"stage {stage}, since {why}{cost}")

    def _stage_limits(self) -> tuple[int, int, str]:
        if self.plugin in (GEMINI, DDP):
            return self.stage, self.stage, ""
        if self.plugin == MOE:
            return 1, 1, "expert parallelism works with no other"
        if self.plugin == HYBRID and not self.half:
            return 0, 0, f"{HYBRID} refuses ZeRO in fp32"
        if self.stage == 0:
            return int(self.offloads_optimizer), 1, "ColossalAI offloads only a sharded optimizer"
        if self.plugin == LOW_LEVEL:
            return 1, 2, f"{GEMINI} takes only Adam in 16 bits"
        if self.pipeline > 1:
            return 1, 1, "a pipeline allows no higher one"
        if self.sequence and self.accumulates:
            return 1, 1, "a higher one sums accumulated gradients wrongly under sequence parallelism"
        return 1, 2, f"{GEMINI} has no context parallelism, and clips each tensor rank by its own norm"

    def _fit_offload(self) -> None:
        offload = self._plan.offload
        partly = offload.fraction not in (None, 1)
        if self.offloads_parameters and self.plugin != GEMINI:
            self.offloads_parameters = False
            self._move("offload.parameters", None, f"{self.plugin} keeps the weights on the GPU")
        if offload.parameters == "nvme" and self.offloads_parameters:
            self._move(
                "offload.parameters", "OFFLOAD_PARAMETERS", "to host memory: weights cannot go to NVMe"
            )
        if self.offloads_parameters and (partly or not self.offloads_optimizer):
            self.offloads_optimizer = True
            note = "weights are offloaded only with the whole optimizer: 14 host bytes for each parameter"
            self._move("offload.fraction" if partly else "offload.optimizer", "OFFLOAD_OPTIMIZER", note)
        elif self.offloads_optimizer and self.stage == 0:
            self.offloads_optimizer = False
            keys: Keys = ("offload.optimizer", "offload.fraction", "offload.path")
            self._move(keys, None, "offload needs ZeRO, so the optimizer state stays on the GPU")
        elif self.offloads_optimizer and partly and self.plugin != GEMINI and offload.optimizer == "cpu":
            self._move("offload.fraction", "CPU_OFFLOAD", f"{self.plugin} offloads the whole optimizer state")
        self.nvme = self.offloads_optimizer and offload.optimizer == "nvme"
        if self.nvme and self._plan.optimizer.name != "adam":
            self.nvme = False
            note = "to host memory: only HybridAdam can keep its state on NVMe"
            self._move(("offload.optimizer", "offload.path"), None, note)

    def _note_batch(self) -> None:
        batch, parallel = self._plan.batch, self._plan.parallel
        if self.world != parallel.world:
            note = f"{self.world} ranks, as more could not keep the global batch"
            self._move(("parallel.world", "parallel.ranks_per_node"), "WORLD_SIZE", note)
        if self.data != parallel.data:
            self._move(
                "parallel.data", "WORLD_SIZE", f"the context ranks join these, which makes {self.data}"
            )
        if (self.micro, self.accumulation) != (batch.micro, batch.accumulation):
            note = f"the same global batch, as {self.accumulation} micro-batches of {self.micro}"
            outcome = Outcome("equivalent", "MICRO_BATCH, ACCUMULATION", note)
            self.moved.append((("batch.micro", "batch.accumulation"), outcome))
