"""Looking into a boosted optimizer: its settings, its master weights and its gradients before clipping."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from colossalai.amp.naive_amp.mixed_precision_optimizer import MixedPrecisionOptimizer
from colossalai.booster.plugin.hybrid_parallel_plugin import HybridParallelNaiveOptimizer
from colossalai.nn.optimizer import CPUAdam
from colossalai.zero import GeminiOptimizer, LowLevelZeroOptimizer

from .. import clients
from ..protocol import CannotRun, Facts, Observed
from ..recording import Run
from .common import after, before, layers_of, loss_scale, lower_loss_scale
from .shards import Piece, piece, record

DTYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}


class AutocastWatch:
    """Sees the type that a Llama computes in, which under autocast is not that of its weights."""

    def __init__(self, llama: Any) -> None:
        self.dtype: str | None = None
        llama.lm_head.register_forward_hook(self._look)

    def _look(self, module: Any, inputs: Any, output: Any) -> None:
        self.dtype = DTYPES[output.dtype]


class Probe:
    """For an optimizer that updates the model's own parameters: DDP's, with or without torch's AMP."""

    has_masters = False  # then the script's own clipping finds no gradients

    def __init__(self, optimizer: Any, names: dict[int, str]) -> None:
        self.optimizer = optimizer
        self.inner = layers_of(optimizer)[-1]
        self.names = names  # by the id of a model's parameter
        self.autocast: AutocastWatch | None = None
        self.gradients: list[Piece] = []
        self.observed = Observed(stage=0, offload_optimizer=False, offload_parameters=False)

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer, "scaler", None)

    @property
    def dtype(self) -> str:
        if isinstance(self.scaler, torch.amp.GradScaler):
            return "fp16"
        if self.autocast and self.autocast.dtype:
            return self.autocast.dtype
        return DTYPES[self.locate(next(self.held()))[0].dtype]

    def describe(self, facts: Facts) -> None:
        facts.dtype = self.dtype
        facts.clip_norm = float(getattr(self.optimizer, "max_norm", 0.0))

    def watch(self) -> None:
        """From now on, keep each step's gradients and fill in `observed`."""
        after(self.optimizer, "backward", self.keep_gradients)

    def held(self) -> Iterator[Any]:
        """The tensors that the optimizer updates on this rank."""
        return (tensor for group in self.inner.param_groups for tensor in group["params"])

    def locate(self, tensor: Any) -> tuple[Any, int]:
        """The model's parameter that a held tensor stands for, and where in it the tensor starts."""
        return tensor, 0

    def weights(self) -> list[Piece]:
        return [self._piece(tensor, self._weight(tensor)) for tensor in self.held()]

    def keep_gradients(self) -> None:
        scale = loss_scale(self.scaler)
        self.gradients = [self._piece(t, t.grad, scale) for t in self.held() if t.grad is not None]

    def decay(self) -> dict[str, float]:
        return {
            self.names[id(self.locate(tensor)[0])]: float(group.get("weight_decay", 0.0))
            for group in self.inner.param_groups
            for tensor in group["params"]
        }

    def _weight(self, tensor: Any) -> Any:
        return tensor

    def _piece(self, tensor: Any, values: Any, divisor: float = 1.0) -> Piece:
        parameter, start = self.locate(tensor)
        return piece(self.names[id(parameter)], parameter.shape, start, values, divisor)


class HybridProbe(Probe):
    def watch(self) -> None:
        before(self.optimizer, "step", self.keep_gradients)


class HybridHalfProbe(Probe):
    has_masters = True

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer.mixed_precision, "grad_scaler", None)

    def watch(self) -> None:
        before(self.optimizer, "_unscale_and_clip_grads", self.keep_gradients)

    def locate(self, tensor: Any) -> tuple[Any, int]:
        return self.optimizer.master_to_working_map[tensor], 0


class ZeroProbe(Probe):
    has_masters = True

    @property
    def scaler(self) -> Any:
        return getattr(self.optimizer.mixed_precision_mixin, "grad_scaler", None)

    def describe(self, facts: Facts) -> None:
        facts.dtype = self.dtype
        facts.clip_norm = float(self.optimizer._clip_grad_norm)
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
        self.observed.stage = 0 if masters >= whole else 1 if gradients >= whole else 2
        self.observed.offload_optimizer = self._offloaded()


class GeminiProbe(Probe):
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
            self.observed.stage = (3 if released else 2) if split else 0
        else:
            self.observed.stage = None
        moved = any(chunk.device_type == "cpu" for chunk in chunks)
        self.observed.offload_parameters = moved if self.static and self.parameters_moved in (0, 1) else None
        if masters:
            self.observed.offload_optimizer = any(chunk.device_type == "cpu" for chunk in masters)
        else:  # the state then lives beside the gradients
            self.observed.offload_optimizer = torch.device("cpu") in places


def probe(optimizer: Any, names: dict[int, str], autocast: AutocastWatch) -> Probe:
    kinds = (
        (GeminiOptimizer, GeminiProbe),
        (LowLevelZeroOptimizer, ZeroProbe),
        (MixedPrecisionOptimizer, HybridHalfProbe),
        (HybridParallelNaiveOptimizer, HybridProbe),
    )
    for wrapper, kind in kinds:
        if isinstance(optimizer, wrapper):
            return kind(optimizer, names)
    plain = Probe(optimizer, names)
    plain.autocast = autocast
    return plain


def train(
    run: Run, step: Callable[[Any, Any], float | None], state: Any, probe: Probe, size: int | None, part: int
) -> None:
    """Run the miniature's steps on batches of `size`, as tensor rank `part`, and record what `probe` sees."""
    probe.watch()
    lower_loss_scale(probe.scaler, run.mini.loss_scale)
    batches = run.batches(state.data_rank, state.data_size, size)
    rates: list[float] = []  # the last is the one that the update used, if there was an update
    probe.inner.register_step_pre_hook(lambda *_: rates.append(clients.rate(probe.inner)))
    for _ in range(run.mini.steps):
        probe.gradients = []
        rates.append(clients.rate(probe.inner))
        loss = step(state, batches)
        record(run, rates[-1], loss, probe.weights(), probe.gradients, part)
    if probe.dtype != run.mini.dtype:
        raise CannotRun(f"the job cannot be made to run in {run.mini.dtype}: it ran in {probe.dtype}")
    run.observed = probe.observed
    run.observed.decay = probe.decay()
