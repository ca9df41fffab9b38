"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import os
import runpy
import sys

from ..constants import DECOUPLED_DECAY, FINAL_BATCH, MEGATRON_RELEASE, NO_DECAY
from ..curve import learning_rate


class When:
    curve: bool
    ramp_curve: bool
    decay_all: bool
    decay_by_name: bool
    decay_mode: bool
    plain_init: bool


class Hole:
    llama_renamings: list[tuple[str, str]]


def is_spared(parameter, name):
    """Whether NO_DECAY names this parameter, as a Hugging Face Llama would call it."""
    for ours, theirs in (
        *Hole.llama_renamings,
    ):  # fmt: skip
        name = name.replace(ours, theirs)
    return any(part in name for part in NO_DECAY)


def check_release():
    """In another release a patch might take no effect, and the job would train otherwise without a word."""
    from megatron.core import __shortversion__ as release

    if release.split(".")[:2] != MEGATRON_RELEASE.split(".")[:2]:
        sys.exit(f"this is megatron-core {release}: check that patch() holds, then set MEGATRON_RELEASE")


def patch():
    # Megatron is imported late, since a checkout is only on the path once the program is known.
    if When.decay_mode:
        from megatron.core.optimizer import OptimizerConfig
    if When.decay_by_name:
        from megatron.core.optimizer.optimizer_config import ParamKey, ParamWithNamePredicate
    if When.curve or When.ramp_curve:
        from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
    if When.plain_init:
        from megatron.core.transformer import transformer_config
    if When.curve:
        from megatron.training import get_args
    if When.decay_all or When.decay_by_name:
        from megatron.training import training

    if When.curve:
        # The scheduler's clock counts samples.
        OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
            self.num_steps / get_args().global_batch_size
        )
    if When.ramp_curve:
        # The scheduler's clock counts samples; the curve counts batches of the final size.
        OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(self.num_steps / FINAL_BATCH)
    if When.decay_all:
        # Biases and norms are decayed too.
        training.get_standard_config_overrides = lambda config: {}
    if When.decay_by_name:
        spared = ParamKey(with_name_predicate=ParamWithNamePredicate("no_decay", is_spared))
        training.get_standard_config_overrides = lambda config: {spared: {"wd_mult": 0.0}}
    if When.decay_mode:
        # No flag sets this field, so every config is made to answer alike.
        OptimizerConfig.decoupled_weight_decay = property(lambda self: DECOUPLED_DECAY, lambda *_: None)
    if When.plain_init:
        # Each block's last projection starts like the other weights, and is not scaled down by the depth.
        normal = transformer_config.init_method_normal
        transformer_config.scaled_init_method_normal = lambda std, *_, **__: normal(std)


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    check_release()
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
