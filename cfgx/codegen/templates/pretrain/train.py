"""Trains a GPT with megatron-core 0.21.0, from Megatron's own flags. Start it with launch.sh."""

import contextlib
import importlib.util
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import megatron.core
import torch
from megatron.core import mpu, utils
from megatron.core.enums import ModelType
from megatron.core.num_microbatches_calculator import get_current_running_global_batch_size
from megatron.core.optimizer import distrib_optimizer
from megatron.core.optimizer_param_scheduler import get_canonical_lr_for_logging
from megatron.training import argument_utils, get_run_config, initialize, is_last_rank, pretrain
from megatron.training.arguments import parse_and_validate_args
from megatron.training.callbacks import Callback
from megatron.training.checkpointing import checkpoint_exists
from megatron.training.datasets.providers import build_gpt_datasets
from megatron.training.global_vars import set_run_config
from megatron.training.losses import build_loss_func

from ..job.records import add_metrics, output_folder, trim_metrics


class When:
    distributed_optimizer: bool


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


def resume_own_run(args, folder):
    """Once this run has saved, it continues from there, whatever it first started from."""
    if args.save is not None and Path(args.save).resolve() != folder:
        sys.exit("give the folder for checkpoints as OUTPUT_DIR, not as --save")
    args.save, tracker = str(folder), folder / "latest_train_state.pt"
    with contextlib.suppress(FileNotFoundError):
        if tracker.stat().st_size == 0:  # killed while it was written; the .txt names the save before
            tracker.unlink()
    if checkpoint_exists(args.save):
        args.load, args.ckpt_step, args.override_ckpt_iteration = args.save, None, None
        args.finetune, args.no_load_optim, args.no_load_rng = False, args.no_save_optim, args.no_save_rng


def datasets(counts, vp_stage=None):
    """For training, validation and testing. One rank of each tensor-parallel group reads them."""
    return build_gpt_datasets(counts, built_on_rank=lambda **_: mpu.get_tensor_model_parallel_rank() == 0)


def next_batch(batches, training):
    """This rank's part of the next micro-batch."""
    config, rank = get_run_config(), mpu.get_tensor_model_parallel_rank()
    size = config.train.micro_batch_size if training else config.validation.eval_micro_batch_size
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
            metrics = {
                "step": state.iteration + 1,
                "loss": float(context.loss_dict["lm loss"]),
                "lr": self.rate,
                "grad_norm": float(context.grad_norm) if context.grad_norm else None,
                "samples": state.consumed_train_samples + get_current_running_global_batch_size(),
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


def fix_resuming_with_torch_adam():
    """Without Transformer Engine or Apex, the distributed optimizer cannot load its state correctly."""
    wrapper = distrib_optimizer.DistributedOptimizer
    save, load = wrapper.state_dict, wrapper.load_state_dict

    def state_dict(self):
        # A load first asks for the state to fill, which torch's Adam makes only in its first step.
        if isinstance(self.optimizer, torch.optim.Adam) and not self.optimizer.state:
            for weight in (weight for group in self.optimizer.param_groups for weight in group["params"]):
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.optimizer.state[weight] = {"step": torch.tensor(0.0), **moments}
        return save(self)

    def load_state_dict(self, saved):
        # It gives all weights one step counter, which each of them would then advance.
        load(self, saved)
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"] = state["step"].clone()

    wrapper.state_dict, wrapper.load_state_dict = state_dict, load_state_dict


def main():
    args = parse_and_validate_args(add_arguments)
    data = argument_utils.gpt_data_config_from_args(args)
    check_inputs(args, data.dataset)
    folder = output_folder()
    resume_own_run(args, folder)
    config = argument_utils.pretrain_cfg_container_from_args(args, data_cfg=data)
    set_run_config(config)

    if megatron.core.__shortversion__ == "0.21.0":
        # It runs make for the index builder, which a pip install has built already, and has no Makefile for.
        initialize._compile_dependencies = lambda: None
        if When.distributed_optimizer:
            if not distrib_optimizer.HAVE_APEX_OR_TE:
                fix_resuming_with_torch_adam()

    callbacks: list[Callback] = [Log(folder)]
    if args.stop_at_step:
        callbacks.append(StopAtStep(args.stop_at_step))
    datasets.is_distributed = True  # all ranks call it, since the builder has barriers
    step = partial(forward_step, build_loss_func(config))
    pretrain(config, datasets, ModelType.encoder_or_decoder, step, callbacks=callbacks)


if __name__ == "__main__":
    main()
