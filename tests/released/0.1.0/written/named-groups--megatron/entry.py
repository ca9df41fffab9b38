"""Runs a Megatron program with what its flags cannot say: entry.py PROGRAM FLAGS"""

import math
import os
import runpy
import sys

# Required, parts of parameter names such as "bias norm", or empty: cannot tell which parameters
# `[{'params': [<each of ...()>[1] for ... if not any([..., ...])], 'weight_decay': 0.1}, {'params':
# [<each of ...()>[1] for ... if any(['bias' in ..., ...])], ...` spares from decay
NO_DECAY = os.environ["NO_DECAY"].split()

LEARNING_RATE = 2e-4
WARMUP_START = -1
WARMUP_END = 59
DECAY_START = 60
DECAY_END = 1200
MIN_LR = 2e-5
DECAY_GAIN = 1.00000189858743


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if step < WARMUP_END:
        share = (step - WARMUP_START) / (WARMUP_END - WARMUP_START)
        return LEARNING_RATE * share
    if step < DECAY_START:
        return LEARNING_RATE
    progress = (step - DECAY_START) / (DECAY_END - DECAY_START)
    return MIN_LR + (LEARNING_RATE - MIN_LR) * DECAY_GAIN * (1 + math.cos(math.pi * progress)) / 2


def is_spared(parameter, name):
    """Whether NO_DECAY names this parameter, as a Hugging Face Llama would call it."""
    for ours, theirs in (
        ("self_attention.linear_qkv.layer_norm_", "input_layernorm."),
        ("mlp.linear_fc1.layer_norm_", "post_attention_layernorm."),
        ("pre_mlp_layernorm", "post_attention_layernorm"),
        ("final_layernorm", "norm"),
        ("embedding.word_embeddings", "embed_tokens"),
        ("output_layer", "lm_head"),
    ):
        name = name.replace(ours, theirs)
    return any(part in name for part in NO_DECAY)


def patch():
    from megatron.core.optimizer.optimizer_config import ParamKey, ParamWithNamePredicate
    from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
    from megatron.training import get_args
    from megatron.training import training

    # The scheduler's clock counts samples.
    OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
        self.num_steps / get_args().global_batch_size
    )
    spared = ParamKey(with_name_predicate=ParamWithNamePredicate("no_decay", is_spared))
    training.get_standard_config_overrides = lambda config: {spared: {"wd_mult": 0.0}}


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")
