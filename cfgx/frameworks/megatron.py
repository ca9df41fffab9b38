"""What Megatron does differently from release to release. What it refuses is in `megatron_refusals`.

Megatron-DeepSpeed compares as the release that it left from, except in a `ForkBehaviour`.
"""

from functools import cache
from typing import NamedTuple

from cfgx.frameworks.behaviour import Behaviour
from cfgx.schemas import releases


class ForkBehaviour(NamedTuple):
    """Something that Megatron-DeepSpeed does although the release that it left from does not."""

    upstream: Behaviour | None = None
    """The releases of Megatron itself that do it too."""

    def holds_in(self, release: str | None) -> bool:
        return release == releases.MDS or (self.upstream is not None and self.upstream.holds_in(release))


MegatronBehaviour = Behaviour | ForkBehaviour


@cache
def releases_with(behaviour: MegatronBehaviour) -> frozenset[str]:
    """The sampled releases that have a behaviour, Megatron-DeepSpeed among them."""
    return frozenset(filter(behaviour.holds_in, (*releases.known("megatron"), releases.MDS)))


ALWAYS = Behaviour("megatron")

# The parser
COMPLETES_FLAGS = Behaviour("megatron", until="1.0")
"""argparse completes a flag from its beginning."""
HAS_FIRST_SPELLINGS = Behaviour("megatron", until="1.1")
FIRST_SPELLINGS = ("--batch-size", "--model-parallel-size", "--warmup")
LOCAL_RANK_HAS_HYPHEN = Behaviour("megatron", since="0.9.0")

# The batch
HAS_GLOBAL_BATCH = Behaviour("megatron", since="2.0")
"""An iteration accumulates micro-batches up to `--global-batch-size`. Before, it is one micro-batch."""
PARSES_RAMPUP = Behaviour("megatron", since="2.0")
RAMPUP_GROWS_BATCH = Behaviour("megatron", since="2.0", until="0.17.0")
RAMPUP_ENDS_WITH_RUN = Behaviour("megatron", since="0.9.0")
"""The iterations of a run that is shorter than its ramp are counted only up to its end."""
HAS_EVAL_BATCH = Behaviour("megatron", since="0.18.0")

# The schedule and the optimizer
HAS_FIRST_SCHEDULER = Behaviour("megatron", before="2.0")
"""The decay aims at 0 one warm-up past its length, freezes early, and is cut off at `--min-lr`."""
MAX_STEPS_SETS_DECAY = Behaviour("megatron", since="0.21.0")
HAS_INITIAL_LOSS_SCALE = Behaviour("megatron", since="2.0")
MUON_TP_MODE_HAS_NEW_DEFAULT = Behaviour("megatron", since="0.20.0")

# The layout
HAS_PIPELINE = Behaviour("megatron", since="2.0")
LOWERS_DEGREES = Behaviour("megatron", before="0.9.0")
"""A tensor or pipeline size is silently lowered to the ranks that are left."""
DROPS_LEFTOVER_LAYERS = Behaviour("megatron", since="0.4.0", until="0.10.0")
"""The core models build fewer layers where the stages do not divide them."""
HAS_UNEVEN_STAGES = Behaviour("megatron", since="0.10.0")
FSDP_SHARDS_BY_DEFAULT = Behaviour("megatron", since="0.18.0")
CONNECTIONS_DEPEND_ON_GPU = Behaviour("megatron", since="0.12.0")
"""Tensor and context parallelism need CUDA_DEVICE_MAX_CONNECTIONS=1, but only before Blackwell."""

# Recompute
CHECKPOINT_ACTIVATIONS_WORKS = ForkBehaviour(Behaviour("megatron", until="3.0"))
HAS_RECOMPUTE_GRANULARITY = Behaviour("megatron", since="3.0")
EXITS_ON_OLD_RECOMPUTE_FLAGS = Behaviour("megatron", since="23.04")
VALIDATES_RECOMPUTE_DETAILS = Behaviour("megatron", since="0.4.0")
"""Full recompute needs a number of layers, and selective recompute refuses one."""

# The data
HAS_CORE_DATASETS = Behaviour("megatron", since="0.4.0")
"""Earlier releases split, blend and plan their samples with other code."""

# The model
HAS_CORE_MODELS = Behaviour("megatron", since="0.4.0")
CORE_MODELS_BY_DEFAULT = Behaviour("megatron", since="0.8.0")
"""Unlike the legacy models, they read neither `--openai-gelu` nor `--use-flash-attn`."""
TRANSFORMER_ENGINE_BY_DEFAULT = Behaviour("megatron", since="0.6.0")
HAS_ATTENTION_BACKEND = Behaviour("megatron", since="0.11.0")
HAS_POSITION_EMBEDDING_TYPE = Behaviour("megatron", since="0.4.0")
"""With it, `--no-position-embedding` only goes with rotary positions."""
HAS_FP8_FORMAT = Behaviour("megatron", since="0.4.0")
HYBRID_PATTERN_SETS_LAYERS = Behaviour("megatron", since="0.17.0")
NULL_TOKENIZER_ADDS_END_TOKEN = Behaviour("megatron", before="0.18.0")
MSCALE_ALL_DIM_HAS_NEW_DEFAULT = Behaviour("megatron", since="0.14.0")
HAS_TOP_K_ROUTER = Behaviour("megatron", since="0.5.0")
"""It balances the experts by an auxiliary loss."""
TOKEN_DISPATCHER_HAS_NEW_DEFAULT = Behaviour("megatron", since="0.21.0")

# Checkpoints
HAS_PRETRAINED_CHECKPOINT = Behaviour("megatron", since="0.6.0")
SAVES_DISTRIBUTED_CHECKPOINTS = Behaviour("megatron", since="0.9.0")
"""By default. Before, a checkpoint holds one file for each model-parallel rank."""
SAVES_OPTIMIZER_FOR_ONE_LAYOUT = Behaviour("megatron", since="0.15.0")
"""By default, the distributed optimizer's state loads only at the same tensor and pipeline size."""
FINDS_GROUPS_BY_RATE = Behaviour("megatron", since="0.21.0")
"""A saved parameter group is matched by --lr and --min-lr, so neither can change on a resume. Earlier
releases were not checked."""

ONLY_PARSED: dict[str, MegatronBehaviour] = {
    **dict.fromkeys(FIRST_SPELLINGS, HAS_FIRST_SPELLINGS),
    "--checkpoint-activations": CHECKPOINT_ACTIVATIONS_WORKS,
    "--rampup-batch-size": RAMPUP_GROWS_BATCH,
}
"""Flags that later releases parse only to refuse or to ignore them, and the releases that they work in."""
