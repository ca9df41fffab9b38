"""`--transformer-impl local` lacks a feature that the job asks for.

Megatron's own attention has no context parallelism. Its RMSNorm is torch's, which has no sequence parallelism
and no persistent kernel. Both assert this when the model is built. Turn the feature off, or use Transformer
Engine's layers. This is based on their source code.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import Pair, excludes, flags_of, needs
from cfgx.checks.rules.megatron._view import CP, MegatronView, megatron_rule
from cfgx.frameworks import megatron_refusals as refusals

_LOCAL = "--transformer-impl local"
_EXCLUDES = (
    Pair(_LOCAL, f"{CP} >1", refusals.LOCAL_LAYERS_EXCLUDE_CONTEXT_PARALLEL),
    Pair(f"{_LOCAL} & --normalization RMSNorm", "--sequence-parallel", refusals.CONFIRMED_IN_ONE_RELEASE),
)
_NEEDS = (
    Pair(f"{_LOCAL} & --normalization RMSNorm", "--no-persist-layer-norm", refusals.CONFIRMED_IN_ONE_RELEASE),
)


@megatron_rule("error", example(f"{CP} 2 {_LOCAL}", f"{CP} 2"), settings=flags_of(_EXCLUDES, _NEEDS))
def check(view: MegatronView) -> Iterator[Problem]:
    if not view.stated("--spec", "--use-legacy-models") and view.subject.plan.model.family == "gpt":
        yield from excludes(view, _EXCLUDES)
        yield from needs(view, _NEEDS)
