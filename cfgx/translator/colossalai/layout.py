"""The plugin that suits a Plan, and the nearest layout that it can run."""

from __future__ import annotations

import math

from cfgx.frameworks import colossalai
from cfgx.frameworks.booster_plugins import data_parallel_plugin
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import largest_divisor
from cfgx.translator.colossalai import policies
from cfgx.translator.fallback import fall_back
from cfgx.translator.layout import refit
from cfgx.translator.output import Keys, Outcome, Output
from cfgx.translator.pytorch.model_code import stock_config

DDP = "TorchDDPPlugin"
FSDP = "TorchFSDPPlugin"
LOW_LEVEL = "LowLevelZeroPlugin"
GEMINI = "GeminiPlugin"
HYBRID = "HybridParallelPlugin"
MOE = "MoeHybridParallelPlugin"
VOCABULARY_BLOCK = 64
"""The hybrid plugins pad each tensor rank's share of the vocabulary to a multiple of this."""


class BoosterLayout:
    """What is written. `moved` holds the outcome of each key that could not stay as the Plan has it.

    Make it once model/config.json is written, since what ColossalAI can split depends on the model's class.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        source = policies.Pairing(output.plan, stock_config(output))
        missing = policies.missing_layouts(source, output.release)
        # Without sequence parallelism the ranks stay what they are.
        no_sequence = missing.pop(policies.SEQUENCE, "")
        self.fallback = fall_back(output, missing, highest_stage=_highest_stage(source, missing))
        self._plan = plan = output.plan
        self.model_type = source.model_type
        """Empty where the model is the user's to build."""
        self.vocabulary: int | None = source.config.get("vocab_size")
        self.moved: list[tuple[Keys, Outcome]] = []
        self.half = plan.precision.dtype != "fp32"
        self.data = plan.parallel.data or 1
        self.tensor = plan.parallel.tensor or 1
        self.pipeline = plan.parallel.pipeline or 1
        self.context = plan.parallel.context or 1
        self.expert = plan.parallel.expert or 1
        self.chunks = plan.parallel.chunks or 1
        self.sequence = bool(plan.parallel.sequence) or output.reading.is_unknown("parallel.sequence")
        by_heads = policies.Pairing(plan, source.config).splits_context_by_heads()
        self.context_mode = "all_to_all" if by_heads else "ring_attn"
        self.micro = plan.batch.micro or 1
        self.stage = plan.sharding.stage or 0
        self.offloads_optimizer = plan.offload.optimizer != "none"
        self.offloads_parameters = plan.offload.parameters != "none"
        final = plan.batch.global_ or self.micro * (plan.batch.accumulation or 1) * self.data
        self._sizes = [final, *(size for _, size in plan.batch.ramp or ())]
        self._take_freed_ranks()
        self._fit_pipeline()
        self._fit_sequence(no_sequence)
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

    @property
    def splits_model(self) -> bool:
        return self.tensor * self.pipeline * self.context * self.expert > 1

    @property
    def pads_vocabulary(self) -> bool:
        """Whether ColossalAI may add rows to the embedding before it gives each tensor rank its share."""
        pads = self.tensor > 1 and colossalai.HYBRID_PADS_VOCABULARY.holds_in(self._output.release)
        return pads and (self.vocabulary is None or self.vocabulary % (VOCABULARY_BLOCK * self.tensor) != 0)

    @property
    def uses_own_attention(self) -> bool:
        """Whether ColossalAI's attention replaces the class's. It has no window, so it is on only if needed.

        GPT-2, and any model over a split sequence, would lose the causal mask without it.
        """
        if self.sequence or self.context > 1:
            return True
        may_be_gpt2 = self.model_type == "gpt2" or self.model_type not in policies.GAPS
        return self.plugin == HYBRID and self.splits_model and may_be_gpt2

    def _move(self, keys: Keys, target: str | None, note: str) -> None:
        self.moved.append((keys, Outcome("manual", target, note)))

    def _take_freed_ranks(self) -> None:
        if self.world != self._plan.parallel.world and self.fallback.why:
            replica = self.tensor * self.pipeline * self.context
            folded = refit(self._output, replica, self.fallback.why)
            self.data, self.micro = folded.data, folded.micro

    def _fit_pipeline(self) -> None:
        fewest, shared = min(self._sizes) // self.data, math.gcd(*self._sizes) // self.data
        final = self._sizes[0] // self.data
        if final < self.pipeline:
            self.pipeline = largest_divisor(self.pipeline, final)
            note = f"ColossalAI needs a micro-batch for each stage, and a step has only {final} on a rank"
            self._move("parallel.pipeline", "PIPELINE_PARALLEL", f"{note}; each stage holds more layers")
        self.pads_pipeline = fewest < self.pipeline
        """Whether the first steps of a ramp are filled up with micro-batches that count for nothing."""
        unpadded = final if self.pads_pipeline else fewest
        if unpadded // self.micro < self.pipeline:
            self.micro = largest_divisor(shared, unpadded // self.pipeline)
        if self.pads_pipeline:
            message = (
                f"the pipeline needs one micro-batch for each of its {self.pipeline} stages, but the "
                f"ramp-up starts with {fewest // self.micro}: train_step pads those steps with copies that "
                "do not count, which costs time but no extra GPUs or memory"
            )
            hint = "To avoid the cost, start the ramp-up at a larger batch size."
            self._output.report("warning", "layout-fallback", message, hint)
        if self.chunks > 1 and (self.pipeline == 1 or shared // self.micro % self.pipeline):
            self.chunks = 1
            note = (
                "ColossalAI interleaves only if the number of micro-batches is a multiple of the number of "
                "stages, so the pipeline bubble grows"
            )
            self._move("parallel.chunks", None, note)

    def _fit_sequence(self, gap: str) -> None:
        if self.sequence and gap and self.tensor > 1:
            self.sequence = False
            self._move("parallel.sequence", None, f"{gap}; activations take more memory")
            message = f"sequence parallelism is off: {gap}. Activations need more memory on each GPU"
            hint = "Run `cfgx memory` on the output. If it does not fit, lower the micro batch."
            self._output.report("warning", "layout-fallback", message, hint)
        elif self.sequence and (self.tensor == 1 or self.context > 1):
            self.sequence = False
            if self.tensor > 1 or self._plan.parallel.sequence:
                why = "beside context parallelism" if self.tensor > 1 else "without tensor parallelism"
                self._move("parallel.sequence", None, f"not available {why}; activations take more memory")

    def _fit_experts(self) -> None:
        if self._output.reading.is_unknown("parallel.expert"):
            self._move("parallel.expert", None, "its value is not known, so every rank holds all experts")
        elif self.model_type == "mixtral" and self.tensor > 1 and self.expert == 1:
            message = "without expert parallelism, ColossalAI's tensor ranks split attention but no expert"
            hint = "Each GPU needs memory for whole experts. Give --set parallel.expert=N to divide them."
            self._output.report("warning", "layout-fallback", message, hint)

    def _choose_plugin(self) -> str:
        plan = self._plan
        if self.expert > 1:
            return MOE
        if self.splits_model:
            return HYBRID
        is_adam = plan.optimizer.name in (None, "adam")
        plugin = data_parallel_plugin(self.stage, self.half, self.offloads_optimizer, is_adam)
        autocasts = plan.precision.weights == "autocast" and plan.precision.fp8 is False
        return DDP if plugin == HYBRID and autocasts else plugin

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
            return 0, 0, f"{HYBRID} rejects ZeRO in fp32"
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
            note = f"{self.world} GPUs, because more could not keep the global batch size"
            self._move(("parallel.world", "parallel.ranks_per_node"), "WORLD_SIZE", note)
        if self.data != parallel.data:
            self._move("parallel.data", "WORLD_SIZE", f"the freed ranks join these, which makes {self.data}")
        if (self.micro, self.accumulation) != (batch.micro, batch.accumulation):
            note = f"the global batch is the same, now as {self.accumulation} micro-batches of {self.micro}"
            outcome = Outcome("equivalent", "MICRO_BATCH, ACCUMULATION", note)
            self.moved.append((("batch.micro", "batch.accumulation"), outcome))


def _highest_stage(job: policies.Pairing, missing: dict[PlanKey, str]) -> int:
    """The ZeRO stage that goes with the kinds of parallelism that stay."""
    kinds = (policies.TENSOR, policies.PIPELINE, policies.CONTEXT, policies.EXPERT)
    half = job.plan.precision.dtype != "fp32"
    if any(job.size(kind) > 1 and kind not in missing for kind in kinds):
        return 1 if half else 0
    return 3 if half and job.plan.optimizer.name == "adam" else 2
