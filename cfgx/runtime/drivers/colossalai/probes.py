"""Looking into a boosted optimizer: its settings, its master weights and its gradients before clipping."""

from __future__ import annotations

from typing import Any

import torch
from colossalai.amp.naive_amp.mixed_precision_optimizer import MixedPrecisionOptimizer
from colossalai.booster.plugin.hybrid_parallel_plugin import HybridParallelNaiveOptimizer
from colossalai.nn.optimizer import CPUAdam
from colossalai.zero import GeminiOptimizer, LowLevelZeroOptimizer

from ..colossalai_shared.probe import DTYPES, AutocastWatch, OptimizerProbe, before, real_limit
from ..protocol import Facts


class HybridProbe(OptimizerProbe):
    """For a hybrid plugin in fp32 without ZeRO, which reduces gradients in its step."""

    def watch(self) -> None:
        before(self.optimizer, "step", self.keep_gradients)


class HybridHalfProbe(OptimizerProbe):
    """For a hybrid plugin in 16 bits without ZeRO, which has whole master weights."""

    has_masters = True

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer.mixed_precision, "grad_scaler", None)

    def watch(self) -> None:
        before(self.optimizer, "_unscale_and_clip_grads", self.keep_gradients)

    def locate(self, tensor: Any) -> tuple[Any, int]:
        return self.optimizer.master_to_working_map[tensor], 0


class LowLevelZeroProbe(OptimizerProbe):
    """For ZeRO-1 and ZeRO-2, where each rank has a flat shard of the master weights."""

    has_masters = True

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer.mixed_precision_mixin, "grad_scaler", None)

    def describe(self, facts: Facts) -> None:
        facts.dtype = self.dtype
        facts.clip_norm = real_limit(self.optimizer._clip_grad_norm)
        facts.stage = 2 if self.optimizer._partition_grads else 1
        facts.offload_optimizer = "cpu" if self._offloaded() else "none"

    def watch(self) -> None:
        before(self.optimizer, "_unscale_and_clip_grads", self.keep_gradients)
        before(self.optimizer, "step", self._observe)

    def locate(self, tensor: Any) -> tuple[Any, int]:
        parameter = self.optimizer.master_to_working_param[id(tensor)]
        return parameter, self.optimizer.pid_to_bucket_store[id(parameter)].local_rank * tensor.numel()

    def _offloaded(self) -> bool:
        master = next(self.held())
        return master.is_cpu if torch.cuda.is_available() else getattr(master, "on_host", False)

    def _observe(self) -> None:
        whole = gradients = 0
        for index, parameters in self.optimizer._working_param_groups.items():
            for parameter in parameters:
                store = self.optimizer.pid_to_grad_store[id(parameter)]
                parts = store.get_partitioned_gradients_by_param_id(index, id(parameter))
                gradients += sum(part.numel() for part in parts)
                whole += parameter.numel()
        masters = sum(tensor.numel() for tensor in self.held())
        if masters >= whole:
            self.observed.stage = 0
        else:
            self.observed.stage = 1 if gradients >= whole else 2
        self.observed.offload_optimizer = self._offloaded()


class GeminiProbe(OptimizerProbe):
    """For Gemini, which keeps weights and gradients in chunks."""

    has_masters = True

    def __init__(self, optimizer: Any, names: dict[int, str]) -> None:
        super().__init__(optimizer, names)
        self.indices = {id(tensor): index for index, tensor in optimizer.id_to_fake_params.items()}
        policy = optimizer.gemini_manager._placement_policy
        # The automatic policy has no fractions: it shards everything, and may move anything.
        self.sharded, self.optimizer_moved, self.parameters_moved = (
            getattr(policy, f"{name}_frac", 1.0) for name in ("shard_param", "offload_optim", "offload_param")
        )
        self.static = optimizer.gemini_manager.policy_name == "static"

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer.mix_precision_mixin, "grad_scaler", None)

    @property
    def dtype(self) -> str:
        return DTYPES[self.optimizer.module.mixed_precision]

    def describe(self, facts: Facts) -> None:
        super().describe(facts)
        facts.stage = 3 if self.sharded > 0 else 2
        facts.offload_optimizer = "cpu" if self.optimizer_moved > 0 else "none"
        facts.offload_parameters = "cpu" if self.parameters_moved > 0 else "none"
        # Gemini clips by a divisor, which Adam's bf16 update on the host ignores unless a hook applies it.
        on_host = self.static and self.optimizer_moved == 1 and isinstance(self.inner, CPUAdam)
        if facts.clip_norm and on_host and facts.dtype == "bf16" and not self.inner._optimizer_step_pre_hooks:
            facts.clip_norm = 0.0
            facts.idle.append("optimizer.clip_norm")

    def watch(self) -> None:
        # Gemini hands Adam the scaled, unclipped gradients, with one number to divide them by.
        before(self.optimizer, "_get_combined_scale", self.keep_gradients)
        before(self.optimizer, "backward", self._observe)

    def locate(self, tensor: Any) -> tuple[Any, int]:
        index = self.indices[id(tensor)]
        return self.optimizer.id_to_real_params[index], self.optimizer.get_offsets(index)[1]

    def _weight(self, tensor: Any) -> Any:
        begin, end = self.optimizer.param_to_range[tensor]
        return self._master(self.optimizer.param_to_chunk16[tensor]).payload[begin:end]

    def _master(self, chunk: Any) -> Any:
        return chunk.paired_chunk if self.optimizer.module.master_weights else chunk

    def _observe(self) -> None:
        """Between the two passes, each chunk is where the placement policy left it."""
        chunks = self.optimizer.chunk16_set
        split = any(chunk.pg_size > 1 and not chunk.keep_gathered for chunk in chunks)
        released = any(not chunk.is_gathered for chunk in chunks)
        places = self.optimizer.module.grads_device.values()
        masters = [chunk.paired_chunk for chunk in chunks if chunk.paired_chunk]
        # What a fraction or the automatic policy moves depends on the model's size.
        if self.static and self.sharded in (0, 1):
            sharded_stage = 3 if released else 2
            self.observed.stage = sharded_stage if split else 0
        else:
            self.observed.stage = None
        moved = any(chunk.device_type == "cpu" for chunk in chunks)
        self.observed.offload_parameters = moved if self.static and self.parameters_moved in (0, 1) else None
        if masters:
            self.observed.offload_optimizer = any(chunk.device_type == "cpu" for chunk in masters)
        else:  # the state then lives beside the gradients
            self.observed.offload_optimizer = torch.device("cpu") in places


def probe(optimizer: Any, names: dict[int, str], autocast: AutocastWatch) -> OptimizerProbe:
    kinds = (
        (GeminiOptimizer, GeminiProbe),
        (LowLevelZeroOptimizer, LowLevelZeroProbe),
        (MixedPrecisionOptimizer, HybridHalfProbe),
        (HybridParallelNaiveOptimizer, HybridProbe),
    )
    for wrapper, kind in kinds:
        if isinstance(optimizer, wrapper):
            return kind(optimizer, names)
    plain = OptimizerProbe(optimizer, names)
    plain.autocast = autocast
    return plain
