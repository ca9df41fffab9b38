"""`--use-flash-attn` does not choose the attention kernel of the core models.

Only the legacy models read it. Transformer Engine picks a kernel by itself, or as `--attention-backend` says,
and the local layers have no flash attention at all. With Transformer Engine, this is reported only for a
pinned release, because earlier releases build the legacy models.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron

_FLASH, _BACKEND = "--use-flash-attn", "--attention-backend"


@megatron_rule(
    "warning",
    example(_FLASH, f"{_BACKEND} flash"),
    settings=(_FLASH, _BACKEND),
    when=megatron.HAS_CORE_MODELS,
)
def check(view: MegatronView) -> Iterator[Problem]:
    core = (
        not view["--use-legacy-models"]
        if view.does(megatron.CORE_MODELS_BY_DEFAULT)
        else view["--use-mcore-models"]
    )
    if not view[_FLASH] or not core or view.args.is_fork or view.is_open or view[_BACKEND] == "flash":
        return
    if view["--transformer-impl"] == "local" and view.certainty(megatron.CORE_MODELS_BY_DEFAULT) == "error":
        message = f"{_FLASH} has no effect, and --transformer-impl local has no flash attention"
        yield view.warn(message, "Use --transformer-impl transformer_engine.", _FLASH)
    elif view.args.pinned:
        hint = (
            f"Give {_BACKEND} flash to require flash attention."
            if view.does(megatron.HAS_ATTENTION_BACKEND)
            else "Remove it."
        )
        yield view.warn(f"{_FLASH} has no effect on the core models", hint, _FLASH)
