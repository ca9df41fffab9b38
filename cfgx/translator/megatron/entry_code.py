"""The pieces of entry.py. They serve emission and recognition, so a change here changes what reads back."""

from __future__ import annotations

from typing import NamedTuple


class Patch(NamedTuple):
    """Statements of `patch()`, the imports that they need, and a function that they call."""

    imports: tuple[str, ...]
    statements: str
    helper: str = ""


_SCHEDULER = "from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler"
_TRAINING = "from megatron.training import training"

CURVE = Patch(
    (_SCHEDULER, "from megatron.training import get_args"),
    """\
# The scheduler's clock counts samples.
OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(
    self.num_steps / get_args().global_batch_size
)""",
)
RAMP_CURVE = Patch(
    (_SCHEDULER,),
    """\
# The scheduler's clock counts samples; the curve counts batches of the final size.
OptimizerParamScheduler.get_lr = lambda self, *_: learning_rate(self.num_steps / FINAL_BATCH)""",
)
DECAY_ALL = Patch(
    (_TRAINING,),
    """\
# Biases and norms are decayed too.
training.get_standard_config_overrides = lambda config: {}""",
)
DECAY_BY_NAME = Patch(
    (
        "from megatron.core.optimizer.optimizer_config import ParamKey, ParamWithNamePredicate",
        _TRAINING,
    ),
    """\
spared = ParamKey(with_name_predicate=ParamWithNamePredicate("no_decay", is_spared))
training.get_standard_config_overrides = lambda config: {spared: {"wd_mult": 0.0}}""",
    '''\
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
    return any(part in name for part in NO_DECAY)''',
)
DECAY_MODE = Patch(
    ("from megatron.core.optimizer import OptimizerConfig",),
    """\
# No flag sets this field, so every config is made to answer alike.
OptimizerConfig.decoupled_weight_decay = property(lambda self: DECOUPLED_DECAY, lambda *_: None)""",
)
PATCHES = (CURVE, RAMP_CURVE, DECAY_ALL, DECAY_BY_NAME, DECAY_MODE)

MAIN = """\
if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    patch()
    runpy.run_path(sys.argv[0], run_name="__main__")"""
