"""Starting the train.py that was written for Megatron, and drawing any job's samples with its own loader."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any
from unittest import mock

from megatron.core import mpu
from megatron.core.models.gpt import GPTModel
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.training import argument_utils, global_vars, training
from megatron.training.datasets.data_samplers import build_pretraining_data_loader
from megatron.training.datasets.providers import build_gpt_datasets

from ..protocol import IGNORED, CannotRun, Sample, StartedStep
from ..standins import megatron_sequences
from ..starting import corpus
from ..starting.run import EVALUATED_AFTER, JobRun
from ..starting.watching import samples_from
from . import flags, shrink
from .job import ConfiguredJob, at_full_size

# By the attribute that a flag sets. A start keeps these, which a miniature does without.
_CHECKPOINT_FORM = {"ckpt_format", "dist_ckpt_optim_fully_reshardable"}
_KEPT = _CHECKPOINT_FORM | {
    "create_attention_mask_in_dataloader", "data_sharding", "dataloader_type", "eod_mask_loss",
    "mid_level_dataset_surplus", "mock_data", "reset_attention_mask", "reset_position_ids",
}  # fmt: skip
_SCHEDULE_GROUP = "learning rate and weight decay"
_LENGTHS = ("train_iters", "train_samples")
_PLACES = {
    "data_args_path", "data_cache_path", "data_path", "dataloader_defer_npy_index_mmap",
    "dataloader_fast_cache_load", "per_dataset_sequences_path", "per_split_data_args_path", "split",
    "test_data_path", "train_data_path", "valid_data_path",
}  # fmt: skip


def draw(run: JobRun) -> None:
    """No code of cfgx's runs here, so a failure says nothing against a translation."""
    try:
        _draw(run)
    except Exception as error:
        raise CannotRun(f"Megatron does not load its data here ({type(error).__name__}: {error})") from error


def _draw(run: JobRun) -> None:
    kept = [flag for flag in flags.split(run.native["argv"]) if flag.dest not in _PLACES]
    job = at_full_size(run.native | {"argv": [*flags.join(kept), *_data_flags(run)]})
    data = job.config.data = argument_utils.gpt_data_config_from_args(job.args)
    data.bind_tokenizer(corpus.Tokenizer())
    data.dataloader.num_workers, data.dataloader.pin_memory = 0, False
    counts = training.get_train_valid_test_num_samples()
    train, _, _ = build_gpt_datasets((counts[0], 0, 0), built_on_rank=lambda **_: True)
    micro, ranks = run.cut
    job.config.train.micro_batch_size = micro
    run.log.steps += [StartedStep() for _ in range(run.last_step)]
    mpu.get_data_parallel_world_size = mock.Mock(return_value=ranks)
    for rank in range(ranks):
        mpu.get_data_parallel_rank = mock.Mock(return_value=rank)
        batches = iter(build_pretraining_data_loader(train, 0))
        for step in run.log.steps:
            for _ in range(run.mini.global_batch // (micro * ranks)):
                step.samples += _samples(run, job, next(batches))


def _data_flags(run: JobRun) -> list[str]:
    """Not the tokenizer's files. Older releases let a split stand beside data that has no use for it."""
    stated = [flag for flag in flags.split(run.data_words) if flag.dest in _PLACES]
    splits = flags.has(stated, "data_path", "data_args_path")
    return flags.join(flag for flag in stated if splits or flag.dest != "split")


def _samples(run: JobRun, job: ConfiguredJob, batch: Mapping[str, Any]) -> list[Sample]:
    """Only a table of positions reads them, and only some attention kernels read the mask."""
    labels, hidden = batch["labels"], batch.get("attention_mask")
    if batch.get("loss_mask") is not None:
        labels = labels.masked_fill(batch["loss_mask"] == 0, IGNORED)
    has_table = job.args.position_embedding_type == "learned_absolute"
    attends = ~hidden if hidden is not None and run.native["job"]["resets_attention"] else None
    return samples_from(batch["tokens"], labels, batch["position_ids"] if has_table else None, attends)


def start(run: JobRun) -> None:
    job = at_full_size(run.native)
    global_vars.unset_global_variables()
    run.log.asked["model.sequence"] = job.args.seq_length
    words = _command_line(run, job)
    print("cfgx: the job's flags:", *words)
    shrink.set_connections(job)
    if run.device == "cpu":
        from ..standins import megatron_job

        megatron_job.install()
    if "--sequence-parallel" in words:
        megatron_sequences.split_norms()
        megatron_sequences.split_latent_projection()
    if run.mini.is_hop:
        _keep_pace(run, job)
    _watch_steps(run, job)
    run.run_program(words, WORLD_SIZE=run.mini.world)


def _command_line(run: JobRun, job: ConfiguredJob) -> list[str]:
    stated, small = flags.split(run.native["argv"]), flags.split(shrink.command_line(run, job))
    if flags.has(stated, *_LENGTHS):
        small = [flag for flag in small if flag.dest not in _LENGTHS]
    kept = [flag for flag in stated if flag.dest in (*_KEPT, *_LENGTHS) or flag.group == _SCHEDULE_GROUP]
    if run.mini.is_hop:
        words = _for_a_hop([*kept, *small], job)
    else:
        words = [*flags.join(kept), *flags.join(small), *_data_flags(run)]
        words += ["--eval-iters", str(min(job.args.eval_iters, 1))]
    words += ["--num-workers", "0", "--eval-interval", str(EVALUATED_AFTER)]
    return [*words, "--save", run.output, "--save-interval", str(run.last_step)]


def _for_a_hop(given: list[flags.Flag], job: ConfiguredJob) -> list[str]:
    """The shared samples in their order, and a checkpoint of the job's own form."""
    dropped = _KEPT - _CHECKPOINT_FORM
    if job.config.model.transformer.moe_layer_freq == 1:  # under a list, layers are saved one by one
        dropped.add("moe_layer_freq")
    return [*flags.join(flag for flag in given if flag.dest not in dropped), "--mock-data"]


def _keep_pace(run: JobRun, job: ConfiguredJob) -> None:
    """The schedule counts samples. This gives the small batch the rates of the job's steps."""
    create, full = OptimizerParamScheduler.__init__, job.config.scheduler
    batch = job.config.train.global_batch_size

    def create_small(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        for name in ("lr_warmup_steps", "lr_decay_steps", "wd_incr_steps", "wsd_decay_steps"):
            if samples := getattr(full, name):
                kwargs[name] = samples * run.mini.global_batch / batch
        create(scheduler, *args, **kwargs)

    OptimizerParamScheduler.__init__ = create_small


def _watch_steps(run: JobRun, job: ConfiguredJob) -> None:
    train_step, forward = training.train_step, GPTModel.forward
    signature = inspect.signature(forward)

    def watched_step(*args: Any, **kwargs: Any) -> Any:
        with run.watch.step():
            return train_step(*args, **kwargs)

    def watched_forward(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if given.get("input_ids") is not None and given.get("labels") is not None:
            run.watch.drew(_samples(run, job, given | {"tokens": given["input_ids"]}))
        return forward(*args, **kwargs)

    training.train_step, GPTModel.forward = watched_step, watched_forward
