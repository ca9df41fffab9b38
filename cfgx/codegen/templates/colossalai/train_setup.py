"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

from contextlib import nullcontext
from itertools import islice
from types import SimpleNamespace
from typing import Any, Literal

import colossalai
import torch
import torch.distributed as dist
from colossalai.booster import Booster
from colossalai.booster.mixed_precision import FP16TorchMixedPrecision
from colossalai.booster.plugin import (
    GeminiPlugin,
    HybridParallelPlugin,
    LowLevelZeroPlugin,
    MoeHybridParallelPlugin,
    TorchDDPPlugin,
    hybrid_parallel_plugin,
)
from colossalai.shardformer.layer import DropoutForParallelInput, GPT2FusedLinearConv1D_Row, Linear1D_Row
from colossalai.shardformer.policies.base_policy import Policy
from colossalai.tensor import d_tensor
from colossalai.utils import get_current_device

from cfgx.codegen.marks import OMIT, inline

from ..batches import full_batches, global_batch, label_weights, weighted
from ..constants import ACCUMULATION, BATCH_RAMP, CLIP_NORM, PRECISION, RECOMPUTE, SEED, WORLD_SIZE
from ..corrections import keep_rope_in_fp32, run_idle_experts
from ..curve import learning_rate
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups

__all__ = ["build_model", "full_batches", "learning_rate", "parameter_groups"]


class When:
    plugin: Literal[
        "TorchDDPPlugin",
        "LowLevelZeroPlugin",
        "GeminiPlugin",
        "HybridParallelPlugin",
        "MoeHybridParallelPlugin",
    ]
    hybrid: bool
    keeps_model: bool
    completes_model: bool
    seeded: bool
    piped: bool
    ramped: bool
    weighs_labels: bool
    may_overflow: bool
    autocast: Literal["none", "fp16", "bf16"]
    skips_sync: bool
    clips_in_loop: Literal["never", "always", "if-set"]
    # Workarounds
    counts_fused_weights: bool
    sums_row_biases: bool
    restores_dropout: bool
    restores_attention_dropout: bool
    recomputes_with_keywords: bool
    counts_every_expert: bool
    runs_idle_experts: bool
    keeps_rope: bool
    clips_on_host: bool
    resets_accumulation: bool
    # The target's release
    launch_takes_config: bool
    schedule_renamed: bool
    chunk_manager_accumulates: bool


class Hole:
    plugin_arguments: dict[str, Any]
    loss_scale: dict[str, Any]


class KeepModel(Policy):
    """Nothing is split, so the model stays as it is. ColossalAI has its own policy for only some classes."""

    def config_sanity_check(self):
        pass

    def module_policy(self):
        return {}

    def preprocess(self):
        return self.model

    def postprocess(self):
        return self.model


def build_plugin():
    if When.keeps_model:
        return plugin_class()(
            custom_policy=KeepModel(),
            **Hole.plugin_arguments,
        )
    else:
        return plugin_class()(
            **Hole.plugin_arguments,
        )


@inline
def plugin_class():
    if When.plugin == "LowLevelZeroPlugin":
        return LowLevelZeroPlugin
    if When.plugin == "GeminiPlugin":
        return GeminiPlugin
    if When.plugin == "HybridParallelPlugin":
        return HybridParallelPlugin
    if When.plugin == "MoeHybridParallelPlugin":
        return MoeHybridParallelPlugin
    return TorchDDPPlugin


def count_fused_weights():
    """ColossalAI's gradient norm takes GPT-2's split QKV weights for copies, and so clips too little."""
    tests = (d_tensor.is_distributed_tensor, d_tensor.is_customized_distributed_tensor)
    hybrid_parallel_plugin.is_distributed_tensor = lambda p: any(test(p) for test in tests)


def apply_clipping(optimizer, args, kwargs):
    """Gemini clips by handing HybridAdam a divisor, which its bf16 update on the host ignores."""
    divisor = kwargs.pop("div_scale", -1)
    for group in optimizer.param_groups if divisor > 0 else []:
        for p in group["params"]:
            if p.grad is not None:
                p.grad.div_(divisor)
    return args, kwargs


def sum_row_biases(model):
    """Over a split sequence, ColossalAI leaves the gradients of these biases unsummed in some models."""
    for layer in model.modules():
        if isinstance(layer, (Linear1D_Row, GPT2FusedLinearConv1D_Row)) and layer.bias is not None:
            layer.bias.partial_derived = True


def restore_dropout(model):
    """ColossalAI gives GPT-2's tensor ranks different masks for the same input, so their copies drift."""
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, DropoutForParallelInput):
                setattr(layer, name, torch.nn.Dropout(child.p))


def restore_attention_dropout(model):
    """ColossalAI's attention leaves the model's dropout out, but takes a rate among the mask's arguments."""

    def add_rate(attention, args, kwargs):
        if attention.training and isinstance(kwargs.get("attention_mask"), dict):
            kwargs["attention_mask"] = {**kwargs["attention_mask"], "dropout_p": attention.attention_dropout}
        return args, kwargs

    for layer in model.modules():
        if isinstance(getattr(layer, "attention_dropout", None), float):
            layer.register_forward_pre_hook(add_rate, with_kwargs=True)


def count_every_expert(optimizer, plugin):
    """ColossalAI would clip each rank by the norm of its own experts, added to the norm of the rest."""
    norm, clip, squares = optimizer._compute_grad_norm, optimizer._unscale_and_clip_grads, []

    def keep_square(dp_pg, gradients):
        squares.append(torch.tensor(norm(dp_pg, gradients) ** 2, device=get_current_device()))
        if dp_pg is plugin.moe_dp_group:
            dist.all_reduce(squares[-1], group=plugin.ep_group)
        return 0.0

    def clip_by_whole_norm(gradients, _):
        clip(gradients, float(sum(squares)) ** 0.5)
        squares.clear()

    optimizer._compute_grad_norm, optimizer._unscale_and_clip_grads = keep_square, clip_by_whole_norm


def setup(model):
    """Start the runtime and boost `model`, a Hugging Face model that returns its loss."""
    if When.launch_takes_config:
        colossalai.launch_from_torch(config={}, seed=SEED if When.seeded else OMIT)
    else:
        colossalai.launch_from_torch(seed=SEED if When.seeded else OMIT)
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the global batch needs {WORLD_SIZE} ranks, not {dist.get_world_size()}")
    if When.counts_fused_weights:
        count_fused_weights()
    model.train()
    if When.completes_model:
        complete_model(model)
    if When.keeps_rope:
        keep_rope_in_fp32(model, get_current_device())
    if When.runs_idle_experts:
        run_idle_experts(model)
    if RECOMPUTE:
        if When.recomputes_with_keywords:
            # This model's pipeline calls its layers with keywords, which the reentrant form refuses.
            model.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            model.gradient_checkpointing_enable()
    optimizer = build_optimizer(model)
    scheduler = build_scheduler(optimizer)
    if When.may_overflow:
        # An fp16 overflow skips the update, so the schedule moves only with one that is applied.
        optimizer.register_step_post_hook(lambda *_: scheduler.step())
    if When.clips_on_host:
        optimizer.register_step_pre_hook(apply_clipping)
    if When.autocast == "fp16":
        fp16 = FP16TorchMixedPrecision(**Hole.loss_scale)
        booster = Booster(plugin=build_plugin(), mixed_precision=fp16 if PRECISION == "fp16" else None)
    else:
        booster = Booster(plugin=build_plugin())
    model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
    if When.sums_row_biases:
        sum_row_biases(model)
    if When.restores_dropout:
        restore_dropout(model)
    if When.restores_attention_dropout:
        restore_attention_dropout(model)
    if When.counts_every_expert:
        count_every_expert(optimizer, booster.plugin)
    return SimpleNamespace(
        booster=booster,
        model=model,
        optimizer=optimizer,
        scheduler=scheduler,
        data_rank=dist.get_rank(booster.plugin.dp_group if When.hybrid else OMIT),
        data_size=dist.get_world_size(booster.plugin.dp_group if When.hybrid else OMIT),
    )


def train_step(state, batches):
    if When.piped:
        """One optimizer step, drawing micro-batches from `batches`. The last stage returns the mean loss."""
    else:
        """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    if When.ramped:
        count = ACCUMULATION * global_batch(state.scheduler.last_epoch) // BATCH_RAMP[-1][1]
    if When.piped:
        drawn = list(islice(batches, passes(count)))
        batch = {name: torch.cat([micro[name] for micro in drawn]) for name in drawn[0]}
        if When.ramped:
            # The pipeline remembers its first batch size, and refuses any other.
            pipeline = pipeline_schedule(state.booster.plugin)
            pipeline.last_batch_size = pipeline.num_microbatches = pipeline.num_microbatch = None
        # This splits the batch again, averages the loss over the micro-batches, and runs backward.
        result = state.booster.execute_pipeline(
            iter([batch]), state.model, lambda outputs, _: outputs.loss, state.optimizer, return_loss=True
        )
    else:
        batches, device, total = iter(batches), get_current_device(), 0.0
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(passes(count))]
            batches, weights = iter(drawn), iter(label_weights(drawn, device))
        if When.skips_sync:
            for index in range(passes(count)):
                batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
                last = index == passes(count) - 1
                with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):
                    if When.autocast == "bf16":
                        with torch.autocast(device.type, torch.bfloat16, enabled=PRECISION == "bf16"):
                            loss = weighted(state.model(**batch).loss, weights) / passes(count)
                    else:
                        loss = weighted(state.model(**batch).loss, weights) / passes(count)
                    state.booster.backward(loss, state.optimizer)
                total += loss.detach().float()
        else:
            for _ in range(passes(count)):
                batch = {name: tensor.to(device) for name, tensor in next(batches).items()}
                if When.autocast == "bf16":
                    with torch.autocast(device.type, torch.bfloat16, enabled=PRECISION == "bf16"):
                        loss = weighted(state.model(**batch).loss, weights) / passes(count)
                else:
                    loss = weighted(state.model(**batch).loss, weights) / passes(count)
                state.booster.backward(loss, state.optimizer)
                total += loss.detach().float()
    if When.clips_in_loop == "always":
        state.optimizer.clip_grad_by_norm(CLIP_NORM)
    elif When.clips_in_loop == "if-set":
        if CLIP_NORM > 0:
            state.optimizer.clip_grad_by_norm(CLIP_NORM)
    state.optimizer.step()
    state.optimizer.zero_grad()
    if not When.may_overflow:
        state.scheduler.step()
    elif When.resets_accumulation:
        if PRECISION == "fp16":  # after an overflow, Gemini would keep the infinite gradients
            if When.chunk_manager_accumulates:
                state.model.chunk_manager.accumulating_grads = False
            else:
                state.model.accumulating_grads = False
    if When.piped:
        return None if result["loss"] is None else result["loss"].item()
    else:
        return float(total)


@inline
def passes(count):
    """The micro-batches in this step."""
    return count if When.ramped else ACCUMULATION


@inline
def pipeline_schedule(plugin):
    return plugin.scheduler if When.schedule_renamed else plugin.schedule
