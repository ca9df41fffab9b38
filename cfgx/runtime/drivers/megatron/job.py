"""A job as Megatron itself understands it, from its own command line."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

from megatron.core import num_microbatches_calculator as calculator
from megatron.training import argument_utils, arguments, global_vars
from megatron.training.datasets.utils import get_training_data_sequence_length

from .. import generated, verdict
from ..protocol import DEFAULT_HORIZON, STAND_IN_OPTIMIZER, CannotRun, Refused
from . import cluster, flags

if TYPE_CHECKING:
    from cfgx.translator.megatron.driver_input import MegatronInput

_ABOUT_THIS_MACHINE = re.compile(
    r"\binstall|upgrade Transformer|compute capability|NVIDIA driver", re.IGNORECASE
)


class ConfiguredJob(NamedTuple):
    """Megatron's own parsed arguments, and the config that it builds from them."""

    args: Any
    config: Any


def configure(argv: Sequence[str]) -> ConfiguredJob:
    """What Megatron's training script does with its command line before it calls `pretrain`."""
    with mock.patch.object(sys, "argv", ["pretrain_gpt.py", *argv]):
        args = arguments.parse_and_validate_args()
    model = argument_utils.model_config_from_args(args)
    config = argument_utils.pretrain_cfg_container_from_args(args, model)
    global_vars.set_run_config(config)
    return ConfiguredJob(args, config)


def current_job() -> ConfiguredJob:
    return ConfiguredJob(global_vars.get_args(), global_vars.get_run_config())


def at_full_size(native: MegatronInput) -> ConfiguredJob:
    """Validate the job on a pretend cluster, and leave Megatron's global state set up for it."""
    if entry := native.get("entry"):
        generated.load(entry).patch()
    stated = flags.split(native["argv"])
    if any(flag.dest == "yaml_cfg" for flag in stated):
        raise CannotRun("--yaml-cfg makes Megatron discard the flags; give cfgx that YAML file instead")
    world = native.get("world_size") or cluster.smallest_world(stated)
    argv = cluster.complete(stated) + _missing_rate(stated) + _missing_length(stated)
    with cluster.pretend(world), binding_for(native), refusals():
        job = configure(argv)
        job.config.validate()
        _finalize(job.config)
    return job


def _finalize(config: Any) -> None:
    try:
        config.finalize()
    except AttributeError:
        if not (config.train.step_batch_size_schedule and config.train.train_samples):
            raise
        verdict.gap(
            "This megatron-core crashes on --step-batch-size-schedule with --train-samples (--train-iters "
            "works); its batch calculator was started early to get past that."
        )
        _start_batch_calculator(config)
        config.finalize()
    else:
        _start_batch_calculator(config)


def _missing_rate(stated: list[flags.Flag]) -> list[str]:
    if flags.has(stated, "lr"):
        return []
    return ["--lr", str(STAND_IN_OPTIMIZER["lr"]), "--min-lr", "0", "--lr-warmup-init", "0"]


def _missing_length(stated: list[flags.Flag]) -> list[str]:
    """A run length where it is an input that nobody gave; Megatron builds no scheduler without one."""
    if flags.has(stated, "train_iters", "train_samples"):
        return []
    unit = "samples" if flags.has(stated, "lr_decay_samples", "lr_warmup_samples") else "iters"
    length = flags.integer(stated, f"lr_warmup_{unit}", 0) + DEFAULT_HORIZON
    length = flags.integer(stated, f"lr_decay_{unit}", length)
    verdict.note(f"The run's length is not known; Megatron was given --train-{unit} {length}.")
    return [f"--train-{unit}", str(length)]


@contextlib.contextmanager
def binding_for(native: MegatronInput) -> Iterator[None]:
    """The installed release's refusal proves nothing about a job that was written for another."""
    try:
        yield
    except Refused as refusal:
        release, installed = native.get("release"), metadata.version("megatron-core")
        if release in (None, installed):
            raise
        message = (
            f"the job is for release {release}, and megatron-core {installed} will not run it: {refusal}"
        )
        raise CannotRun(message) from refusal


@contextlib.contextmanager
def refusals() -> Iterator[None]:
    """Megatron refuses by exception, by bare `assert`, or by a printed line and an exit, even with 0."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            yield
    except SystemExit as stop:
        last_line = printed.getvalue().strip().rpartition("\n")[2]
        raise Refused(f"{last_line} (Megatron exits with status {stop.code or 0})") from stop
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = str(error).strip() or f"{place.line} (in {place.name})"
        if isinstance(error, ImportError | OSError) or _ABOUT_THIS_MACHINE.search(message):
            raise CannotRun(f"Megatron's validation needs something that is not here: {message}") from error
        raise Refused(f"{type(error).__name__}: {message}") from error


def _start_batch_calculator(config: Any) -> None:
    calculator.init_num_microbatches_calculator(
        rank=0,
        rampup_batch_size=config.train.rampup_batch_size,
        global_batch_size=config.train.global_batch_size,
        micro_batch_size=config.train.micro_batch_size,
        data_parallel_size=config.get_batch_parallel_size(),
        decrease_batch_size_if_needed=config.train.decrease_batch_size_if_needed,
        step_batch_size_schedule=config.train.step_batch_size_schedule,
        seq_length=get_training_data_sequence_length(config),
    )


def batch_sizes() -> Iterator[int]:
    """The samples of each optimizer step, from Megatron's calculator, advanced as its loop advances it."""
    consumed = 0
    while True:
        calculator.update_num_microbatches(consumed, consistency_check=True)
        size = calculator.get_current_running_global_batch_size()
        consumed += size
        yield size
