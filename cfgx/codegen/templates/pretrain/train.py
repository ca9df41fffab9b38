"""Trains a GPT with megatron-core 0.21.0, from Megatron's own flags. Start it with launch.sh."""

import contextlib
import importlib.util
import math
import os
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Literal

import megatron.core
import torch
from megatron.core import mpu, num_microbatches_calculator, utils
from megatron.core.distributed.fsdp.src.megatron_fsdp import MegatronFSDP
from megatron.core.enums import ModelType
from megatron.core.optimizer import USING_PYTORCH_OPTIMIZER, MegatronOptimizer, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import get_canonical_lr_for_logging
from megatron.training import argument_utils, initialize, is_last_rank, training
from megatron.training.arguments import parse_and_validate_args
from megatron.training.callbacks import Callback
from megatron.training.checkpointing import checkpoint_exists
from megatron.training.config import container
from megatron.training.datasets.providers import build_gpt_datasets
from megatron.training.global_vars import get_run_config, set_run_config
from megatron.training.losses import build_loss_func

from ..constants import WORLD_SIZE
from ..job.data import check_split, check_whole
from ..job.records import add_metrics, converted_start, output_folder, trim_metrics


class When:
    ramps_by_samples: bool
    counts_in_groups: bool
    saves_fused_in_fp32: bool
    needs_limit_for_norm: bool
    lazy_state: Literal["none", "adam", "offloaded", "sgd"]
    """The optimizer, if Megatron cannot resume it unaided."""


def add_arguments(parser):
    parser.add_argument("--stop-at-step", type=int, metavar="N", help="save and exit after this step")
    return parser


def check_inputs(args, dataset):
    """Stops with the cause, before a model is built."""
    if args.stop_at_step is not None and args.stop_at_step < 1:
        sys.exit("--stop-at-step counts from 1")
    if args.transformer_impl == "transformer_engine" and not importlib.util.find_spec("transformer_engine"):
        sys.exit("Transformer Engine is not installed: see requirements.txt")
    blends = [blend for blend in (dataset.blend, *(dataset.blend_per_split or ())) if blend]
    if not blends and not args.mock_data:  # Megatron would fall back to mock data
        sys.exit("no data is given: add --data-path, or --mock-data")
    local = [prefix for prefixes, _ in blends for prefix in prefixes if "://" not in prefix]
    for path in (prefix + suffix for prefix in local for suffix in (".bin", ".idx")):
        if not Path(path).is_file():
            sys.exit(f"the data file {Path(path).absolute()} is missing")
    for prefix in local:
        check_whole(prefix)
        if dataset.blend:
            check_split(prefix, dataset.split)


def saved_step(folder):
    """That of the newest whole checkpoint, or 0."""
    tracker, older = folder / "latest_train_state.pt", folder / "latest_checkpointed_iteration.txt"
    with contextlib.suppress(FileNotFoundError):
        if tracker.stat().st_size:
            return int(torch.load(tracker)["step"])
        tracker.unlink()  # killed while it was written; the .txt names the save before
    return int(older.read_text()) if older.exists() else 0


def choose_checkpoint(args, folder):
    """This run's own, whatever it first started from, else the converted one in START_CHECKPOINT."""
    if args.save is not None and Path(args.save).resolve() != folder:
        sys.exit("give the folder for checkpoints as OUTPUT_DIR, not as --save")
    args.save = str(folder)
    if converted := converted_start(saved_step(folder)):
        args.load, args.no_load_optim = str(converted[0]), False
        if not checkpoint_exists(args.load):  # Megatron would start anew
            sys.exit(f"START_CHECKPOINT {args.load} was not converted for Megatron")
    elif checkpoint_exists(args.save):
        args.load, args.no_load_optim, args.no_load_rng = args.save, args.no_save_optim, args.no_save_rng
    else:
        return
    args.finetune, args.ckpt_step, args.override_ckpt_iteration = False, None, None


def datasets(counts, vp_stage=None):
    """For training, validation and testing. One rank of each tensor-parallel group reads them."""
    return build_gpt_datasets(counts, built_on_rank=lambda **_: mpu.get_tensor_model_parallel_rank() == 0)


def next_batch(batches, is_training):
    """This rank's part of the next micro-batch."""
    config, rank = get_run_config(), mpu.get_tensor_model_parallel_rank()
    size = config.train.micro_batch_size if is_training else config.validation.eval_micro_batch_size
    batch = {key: value.cuda(non_blocking=True) for key, value in next(batches).items()} if rank == 0 else {}
    batch = utils.get_batch_on_this_tp_rank(
        batch,
        has_cu_seqlens=False,
        dynamic_cp=False,
        create_attention_mask_in_dataloader=config.data.dataset.create_attention_mask,
        broadcast_src_rank=mpu.get_tensor_model_parallel_src_rank(),
        broadcast_group=mpu.get_tensor_model_parallel_group(),
        cp_size=mpu.get_context_parallel_world_size(),
        tp_rank=rank,
        micro_batch_size=size,
        seq_length=config.data.dataset.sequence_length,
        mtp_on_this_rank=False,
        pipeline_model_parallel_size=1,  # every stage gets the whole batch, as a single stage does
    )
    return utils.get_batch_on_this_cp_rank(batch, dynamic_cp=False, cp_group=mpu.get_context_parallel_group())


def forward_step(loss_function, batches, model):
    batch = next_batch(batches, model.training)
    token_losses = model(
        batch["tokens"],
        batch["position_ids"],
        batch.get("attention_mask"),
        labels=batch["labels"],
        loss_mask=batch["loss_mask"],
    )
    return token_losses, partial(loss_function, batch["loss_mask"], model=model)


class Log(Callback):
    """Writes metrics.jsonl on the last rank, whose stage knows the loss, and adds to Megatron's log line."""

    def __init__(self, folder):
        self.folder = folder

    def on_train_start(self, context):
        if is_last_rank():
            trim_metrics(self.folder, context.train_state.iteration)

    def on_train_step_start(self, context):
        self.rate = get_canonical_lr_for_logging(context.optimizer.param_groups)

    def on_train_step_end(self, context):
        if is_last_rank():
            state = context.train_state
            size = num_microbatches_calculator.get_current_running_global_batch_size()
            metrics = {
                "step": state.iteration + 1,
                "loss": float(context.loss_dict["lm loss"]),
                "lr": self.rate,
                "grad_norm": float(context.grad_norm) if context.grad_norm else None,
                "samples": state.consumed_train_samples + size,
            }
            add_metrics(self.folder, metrics)

    def on_log(self, context):
        config, seconds = get_run_config(), context.elapsed_time_per_iteration
        speed = context.batch_size * config.data.dataset.sequence_length / seconds
        left = timedelta(seconds=round(seconds * (config.train.train_iters - context.train_state.iteration)))
        context.log_fragments.append(f" tokens/s: {speed:,.0f} | time left: {left} |")


class StopAtStep(Callback):
    """Has Megatron save and exit after a step, while the schedule and the data stay the whole run's."""

    def __init__(self, step):
        self.step = step

    def on_train_start(self, context):
        if context.train_state.iteration >= self.step:
            sys.exit(0)

    def on_train_step_end(self, context):
        if context.train_state.iteration + 1 >= self.step:
            get_run_config().train.exit_interval = 1


def wrappers_of(optimizer):
    chain = getattr(optimizer, "chained_optimizers", [optimizer])
    return [wrapper for wrapper in chain if not wrapper.is_stub_optimizer]


def optimizer_with_state(*args, **kwargs):
    """Megatron saves and loads only the state that exists, and this optimizer makes its own in a step."""
    optimizer = get_megatron_optimizer(*args, **kwargs)
    for wrapper in wrappers_of(optimizer):
        inner = wrapper.optimizer
        if When.lazy_state == "offloaded":
            inner.dummy_step()
            for state in inner.state.values():
                for name in state.keys() & {"step", "exp_avg", "exp_avg_sq"}:
                    state[name].zero_()
        elif When.lazy_state == "sgd":
            wrapper.init_state_fn = lambda *_: None
            for weight in (each for group in inner.param_groups for each in group["params"]):
                inner.state[weight] = {"momentum_buffer": torch.zeros_like(weight)}
        else:
            for weight in (each for group in inner.param_groups for each in group["params"]):
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                inner.state[weight] = {"step": torch.tensor(0.0), **moments}
    return optimizer


class OwnStepCounters(Callback):
    """A load leaves weights with one shared counter, which each would advance, or under FSDP a stale one."""

    def on_train_start(self, context):
        for wrapper in wrappers_of(context.optimizer):
            states = wrapper.optimizer.state.values()
            step = max((float(state["step"]) for state in states), default=0.0)
            for state in states:
                state["step"] = torch.tensor(step)


def count_steps_of_batch_schedule(config):
    """To turn --train-samples into steps, Megatron asks a batch calculator that it has not made yet."""
    calculator = container._build_step_batch_size_calculator(config)
    container.update_num_microbatches = calculator.update
    container.get_current_global_batch_size = calculator.get_current_global_batch_size


def parameter_by_any_prefix(fsdp, name):
    """A save looks fused weights up by a name that counts on the wrapper of a 16-bit model."""
    return utils.unwrap_model(fsdp.module).get_parameter(name.removeprefix("module.").removeprefix("module."))


def main():
    if (ranks := int(os.environ.get("WORLD_SIZE", "1"))) != WORLD_SIZE:
        sys.exit(f"the layout and the batch sizes are for {WORLD_SIZE} ranks, not {ranks}")
    args = parse_and_validate_args(add_arguments)
    data = argument_utils.gpt_data_config_from_args(args)
    check_inputs(args, data.dataset)
    folder = output_folder()
    choose_checkpoint(args, folder)
    config = argument_utils.pretrain_cfg_container_from_args(args, data_cfg=data)
    if When.needs_limit_for_norm:
        # Under FSDP the gradient norm is computed only for clipping, so give it a limit that never clips.
        config.optimizer.clip_grad = config.optimizer.clip_grad or math.inf
    set_run_config(config)

    callbacks: list[Callback] = [Log(folder)]
    if args.stop_at_step:
        callbacks.append(StopAtStep(args.stop_at_step))
    if megatron.core.__shortversion__ == "0.21.0":
        # It runs make for the index builder, which a pip install has built already, and has no Makefile for.
        initialize._compile_dependencies = lambda: None
        if When.counts_in_groups:
            if not USING_PYTORCH_OPTIMIZER:
                # A converted checkpoint also has torch's count for each weight, which the fused Adam refuses.
                MegatronOptimizer._restore_common_per_param_step = staticmethod(lambda *_: None)
        if When.ramps_by_samples:
            count_steps_of_batch_schedule(config)
        if When.saves_fused_in_fp32:
            MegatronFSDP.get_parameter = parameter_by_any_prefix
        if When.lazy_state == "sgd":
            training.get_megatron_optimizer = optimizer_with_state
        elif When.lazy_state != "none":
            if USING_PYTORCH_OPTIMIZER:  # there is no Transformer Engine or Apex
                training.get_megatron_optimizer = optimizer_with_state
                callbacks.append(OwnStepCounters())

    datasets.is_distributed = True  # all ranks call it, since the builder has barriers
    step = partial(forward_step, build_loss_func(config))
    training.pretrain(
        config,
        datasets,
        ModelType.encoder_or_decoder,
        step,
        callbacks=callbacks,
        suppress_microbatch_rampup_handling=True,  # or it would exit each time that the batch grows
    )


if __name__ == "__main__":
    main()
