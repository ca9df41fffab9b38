"""Training setup for ColossalAI's Booster. Start it with torchrun.

Call `state = setup(build_model)` once, then `train_step(state, batches)` for each optimizer step.
`batches` yields dicts of MICRO_BATCH samples: shard `state.data_rank` of `state.data_size`.
"""

import math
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
)
from colossalai.shardformer.policies.base_policy import Policy
from colossalai.utils import get_current_device

from cfgx.codegen.marks import OMIT, inline

from ..batches import full_batches, global_batch, label_weights, weighted
from ..booster_converted import load_converted
from ..booster_fixes import (
    apply_clipping,
    count_fused_weights,
    record_padded_shapes,
    restore_attention_dropout,
    restore_dropout,
    score_every_position,
    score_own_context,
    seed_stage_weights,
    split_model_inputs,
    sum_row_biases,
    unpin_shards,
)
from ..booster_state import load_state, loss_scale, numbered_names, save_state
from ..colossalai_shared import build_lazily, check_release, first_seed, make_ranks_equal, seed_own_stream
from ..constants import (
    ACCUMULATION,
    BATCH_RAMP,
    CLIP_NORM,
    MICRO_BATCH,
    PIPELINE_PARALLEL,
    PRECISION,
    RECOMPUTE,
    SEED,
    WORLD_SIZE,
)
from ..corrections import keep_rope_in_fp32, run_idle_experts
from ..curve import learning_rate
from ..model import build_model, complete_model
from ..optimizers import build_optimizer, build_scheduler, parameter_groups

__all__ = [
    "build_model",
    "full_batches",
    "learning_rate",
    "load_converted",
    "load_state",
    "parameter_groups",
    "save_state",
]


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
    builds_lazily: bool
    maps_weights: bool
    piped: bool
    pads_pipeline: bool
    ramped: bool
    weighs_labels: bool
    may_overflow: bool
    may_scale: bool
    autocast: Literal["none", "fp16", "bf16"]
    skips_sync: bool
    clips_in_loop: Literal["never", "always", "if-set"]
    # Workarounds
    unpins_shards: bool
    shifts_labels: bool
    context_mode: Literal["none", "all_to_all", "ring_attn"]
    pads_vocabulary: bool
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
    reports_norm: bool


class Hole:
    plugin_arguments: dict[str, Any]
    loss_scale: dict[str, Any]
    data_size: int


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
    elif When.unpins_shards:
        plugin = GeminiPlugin(
            **Hole.plugin_arguments,
        )
        unpin_shards(plugin)
        return plugin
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


def count_every_expert(optimizer, plugin):
    """ColossalAI would clip each rank by the norm of its own experts, added to the norm of the rest."""
    check_release("count_every_expert")
    norm, clip, squares = optimizer._compute_grad_norm, optimizer._unscale_and_clip_grads, []

    def keep_square(dp_pg, gradients):
        squares.append(torch.tensor(norm(dp_pg, gradients) ** 2, device=get_current_device()))
        if dp_pg is plugin.moe_dp_group:
            dist.all_reduce(squares[-1], group=plugin.ep_group)
        return 0.0

    def clip_by_whole_norm(gradients, _):
        optimizer._current_grad_norm = float(sum(squares)) ** 0.5
        clip(gradients, optimizer._current_grad_norm)
        squares.clear()

    optimizer._compute_grad_norm, optimizer._unscale_and_clip_grads = keep_square, clip_by_whole_norm


def start():
    """Joins the other ranks. A second call does nothing."""
    if not dist.is_initialized():
        if When.launch_takes_config:
            colossalai.launch_from_torch(config={}, seed=SEED if When.seeded else OMIT)
        else:
            colossalai.launch_from_torch(seed=SEED if When.seeded else OMIT)
    if dist.get_world_size() != WORLD_SIZE:
        raise RuntimeError(f"the global batch needs {WORLD_SIZE} ranks, not {dist.get_world_size()}")


def batch_sizes(step):
    """The micro batch and the global batch of the optimizer step that follows `step` finished ones."""
    if When.ramped:
        return MICRO_BATCH, global_batch(step)
    else:
        return MICRO_BATCH, data_size() * MICRO_BATCH * ACCUMULATION


@inline
def data_size():
    return Hole.data_size


def setup(model):
    """Boosts `model`: a Hugging Face model that returns its loss, or a function that builds one."""
    start()
    if When.counts_fused_weights:
        count_fused_weights()
    torch.manual_seed(first_seed())
    if isinstance(model, torch.nn.Module):
        make_ranks_equal(model, get_current_device())
    else:
        if not When.builds_lazily:
            model = model()
        elif When.hybrid:
            # Not on the GPU, whose generator each split layer seeds differently on each tensor rank.
            model = build_lazily(model, "cpu")
        else:
            model = build_lazily(model, get_current_device())
    if When.maps_weights:
        if PRECISION == "fp32":  # the plugin casts only to 16 bits
            model.float()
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
    names = numbered_names(model, optimizer)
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
    if When.builds_lazily and When.piped:
        seed_stage_weights(model, booster.plugin.stage_manager)
    model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
    if When.shifts_labels and When.context_mode == "none":
        score_every_position(model.unwrap())
    elif When.shifts_labels:
        score_own_context(model.unwrap(), booster.plugin)
    if When.pads_vocabulary:
        record_padded_shapes(model, optimizer)
    if When.sums_row_biases:
        sum_row_biases(model)
    if When.restores_dropout:
        restore_dropout(model)
    if When.restores_attention_dropout:
        restore_attention_dropout(model)
    if When.counts_every_expert:
        count_every_expert(optimizer, booster.plugin)
    data_rank = dist.get_rank(booster.plugin.dp_group if When.hybrid else OMIT)
    if When.piped:
        seed_own_stream(data_rank, booster.plugin.stage_manager.stage, PIPELINE_PARALLEL)
    else:
        seed_own_stream(data_rank)
    return SimpleNamespace(
        booster=booster,
        model=model,
        optimizer=optimizer,
        scheduler=scheduler,
        names=names,
        data_rank=data_rank,
        data_size=dist.get_world_size(booster.plugin.dp_group if When.hybrid else OMIT),
        grad_norm=math.nan,
        steps=0 if When.ramped and When.may_overflow else OMIT,
    )


@inline
def inputs(batch):
    return split_model_inputs(batch) if When.shifts_labels else batch


def micro_loss(state, batch):
    device = get_current_device()
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    if When.autocast == "bf16":
        with torch.autocast(device.type, torch.bfloat16, enabled=PRECISION == "bf16"):
            return state.model(**batch).loss
    else:
        return state.model(**inputs(batch)).loss


def run_pipeline(state, drawn):
    """The mean loss of these micro-batches, on the last stage. Where gradients are on, it runs backward."""
    if When.weighs_labels:
        weights = label_weights(drawn, get_current_device())
    elif When.pads_pipeline:
        weights = [1.0] * len(drawn)
    if When.pads_pipeline:
        # ColossalAI needs a micro-batch for each stage, so a short step gets copies that count for nothing.
        copies = max(0, PIPELINE_PARALLEL - len(drawn))
        weights = [weight * (1 + copies / len(drawn)) for weight in weights] + [0.0] * copies
        drawn = drawn + drawn[:1] * copies
    batch = {name: torch.cat([micro[name] for micro in drawn]) for name in drawn[0]}
    if When.ramped:
        # The pipeline remembers its first batch size, and refuses any other.
        pipeline = pipeline_schedule(state.booster.plugin)
        if pipeline.last_batch_size is not None:
            pipeline.last_batch_size = len(batch["input_ids"])
        pipeline.num_microbatches = pipeline.num_microbatch = None
    if When.weighs_labels or When.pads_pipeline:
        weights = iter(weights)

    def criterion(outputs, _):
        if When.weighs_labels or When.pads_pipeline:
            return outputs.loss * next(weights)
        else:
            return outputs.loss

    # This splits the batch again, and averages the loss over the micro-batches.
    result = state.booster.execute_pipeline(
        iter([inputs(batch)]), state.model, criterion, state.optimizer, return_loss=True
    )
    return None if result["loss"] is None else result["loss"].item()


def gradient_norm(model):
    return torch.stack([p.grad.norm() for p in model.parameters() if p.grad is not None]).norm()


def train_step(state, batches):
    if When.piped:
        """One optimizer step, drawing micro-batches from `batches`. The last stage returns the mean loss."""
    else:
        """One optimizer step, drawing micro-batches from `batches`. Returns this rank's mean loss."""
    if When.ramped and When.may_overflow:
        count = ACCUMULATION * global_batch(state.steps) // BATCH_RAMP[-1][1]
        state.steps += 1
    elif When.ramped:
        count = ACCUMULATION * global_batch(state.scheduler.last_epoch) // BATCH_RAMP[-1][1]
    if When.piped:
        loss = run_pipeline(state, list(islice(batches, passes(count))))
    else:
        batches, total = iter(batches), 0.0
        if When.weighs_labels:
            drawn = [next(batches) for _ in range(passes(count))]
            batches, weights = iter(drawn), iter(label_weights(drawn, get_current_device()))
        if When.skips_sync:
            for index in range(passes(count)):
                last = index == passes(count) - 1
                with nullcontext() if last else state.booster.no_sync(state.model, state.optimizer):
                    loss = weighted(micro_loss(state, next(batches)), weights) / passes(count)
                    state.booster.backward(loss, state.optimizer)
                total += loss.detach().float()
        else:
            for _ in range(passes(count)):
                loss = weighted(micro_loss(state, next(batches)), weights) / passes(count)
                state.booster.backward(loss, state.optimizer)
                total += loss.detach().float()
    if When.plugin != "TorchDDPPlugin":
        if When.reports_norm and When.may_scale:
            scale = loss_scale(state.optimizer)
            state.optimizer._current_grad_norm = math.inf  # a step that overflows leaves it as it is
    elif When.clips_in_loop == "always" and not When.may_scale:
        state.grad_norm = state.optimizer.clip_grad_by_norm(CLIP_NORM)
    else:
        if When.may_scale:
            state.grad_norm = gradient_norm(state.model) / loss_scale(state.optimizer)
        else:
            state.grad_norm = gradient_norm(state.model)
        if When.clips_in_loop == "always":
            state.optimizer.clip_grad_by_norm(CLIP_NORM)
        elif When.clips_in_loop == "if-set":
            if CLIP_NORM > 0:
                state.optimizer.clip_grad_by_norm(CLIP_NORM)
    state.optimizer.step()
    if When.plugin != "TorchDDPPlugin" and When.reports_norm:
        if When.may_scale:
            state.grad_norm = (state.optimizer.get_grad_norm() or math.nan) / scale
        else:
            state.grad_norm = state.optimizer.get_grad_norm()
    state.optimizer.zero_grad()
    if not When.may_overflow:
        state.scheduler.step()
    elif When.resets_accumulation:
        if PRECISION == "fp16":  # after an overflow, Gemini would keep the infinite gradients
            if When.chunk_manager_accumulates:
                state.model.chunk_manager.accumulating_grads = False
            else:
                state.model.accumulating_grads = False
    return loss if When.piped else float(total)


@torch.no_grad()
def eval_step(state, batches, count):
    if When.piped:
        """The mean loss of a step's `count` micro-batches, on the last stage. Nothing is trained."""
    else:
        """This rank's mean loss over `count` micro-batches. Nothing is trained."""
    drawn = [next(batches) for _ in range(count)]
    state.model.eval()
    if When.piped:
        with state.model.no_sync():  # there are no gradients to reduce
            loss = run_pipeline(state, drawn)
    elif When.weighs_labels:
        weights = iter(label_weights(drawn, get_current_device()))
        loss = float(sum(micro_loss(state, batch).float() * next(weights) for batch in drawn)) / count
    else:
        loss = float(sum(micro_loss(state, batch).float() for batch in drawn)) / count
    state.model.train()
    return loss


@inline
def passes(count):
    """The micro-batches in this step."""
    return count if When.ramped else ACCUMULATION


@inline
def pipeline_schedule(plugin):
    return plugin.scheduler if When.schedule_renamed else plugin.schedule
