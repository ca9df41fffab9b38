"""How the flags cut a model into pipeline stages."""

from __future__ import annotations

from cfgx.checks.rules.megatron._view import MegatronView

LAYERS = "--num-layers"
ENDS = ("--decoder-first-pipeline-num-layers", "--decoder-last-pipeline-num-layers")
EXTRAS = ("--account-for-embedding-in-pipeline-split", "--account-for-loss-in-pipeline-split")
PER_CHUNK = "--num-layers-per-virtual-pipeline-stage"
CHUNKS = "--num-virtual-stages-per-pipeline-rank"
LAYOUT = "--pipeline-model-parallel-layout"
_OWN_CUTS = (
    LAYOUT, "--standalone-embedding-stage", "--hybrid-layer-pattern", "--hybrid-override-pattern",
    "--deepspeed", "--encoder-pipeline-model-parallel-size", "--pipeline-model-parallel-split-rank",
)  # fmt: skip


def cuts_itself(view: MegatronView) -> bool:
    """Whether something other than the count of layers decides the stages."""
    return view.stated(*_OWN_CUTS) or view.subject.plan.model.family not in ("gpt", "bert")


def extra_layers(view: MegatronView) -> int:
    return sum(view[name] for name in EXTRAS)
