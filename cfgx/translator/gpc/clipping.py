"""Gradient clipping, which the engine has done wrongly since 0.3.3, and the release that decides it."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from cfgx.frameworks.colossalai import ENGINE_CLIPS_WRONGLY, LAST_RELEASE_WITH_KEY, USUAL_ENGINE_RELEASE
from cfgx.schemas import releases
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import NO_LIMIT
from cfgx.translator.arithmetic import compute
from cfgx.translator.gpc.config import GpcConfig

_OLD_SPELLING = (
    r"\bcolossalai\.(?:amp|core|engine|trainer|initialize|zero\.(?:shard_utils|init_ctx|legacy))\b"
)
_NEVER_READ = ("gradient_clipping", "clip_grad", "fp16.clip_grad_norm")
_SCRIPTS_OWN = ("clip_max_norm", "max_grad_norm", "MAX_GRAD_NORM", "CLIP_GRAD_NORM", "GRAD_CLIP", "grad_clip")


class _ClippingDefect(NamedTuple):
    """What the engine does in place of clipping as the config says."""

    text: str
    causes: tuple[PlanKey, ...] = ()
    """The keys of the batch that bring it about."""


def read_release(config: GpcConfig, code: str) -> None:
    """Tell an unpinned job's release from the modules that it imports."""
    draft = config.draft
    if draft.release is not None:
        return
    if "colossalai.legacy" in code or "import legacy" in code:
        draft.release = releases.latest(draft.dialect)
    elif oldest := [release for path, release in LAST_RELEASE_WITH_KEY.items() if path in config.raw]:
        draft.release = oldest[0]
    elif re.search(_OLD_SPELLING, code):
        draft.release = USUAL_ENGINE_RELEASE


def read_clipping(config: GpcConfig, kind: Any, *, mended: bool) -> None:
    """`kind` is the kind of engine. `mended` says that the script clips by itself, once a step."""
    draft = config.draft
    limit = config.stated_or("clip_grad_norm", 0.0)
    norm = compute(
        lambda value: value if value < NO_LIMIT else 0.0, 0 if limit.value is None else limit.value
    )
    draft.put("optimizer.clip_norm", norm, limit)
    # The library cannot load JSON, so there it is a script of the user's own that reads every key.
    strays = () if config.position and config.position.path.endswith("json") else _NEVER_READ
    for name in strays:
        if stray := config.first(name):
            draft.mark(
                stray,
                "inert",
                "it is never read; the engine reads clip_grad_norm at the top level of the config",
            )
            message = f"{name} is never read" + ("" if limit.stated else ", so gradients are not clipped")
            hint = "Write clip_grad_norm."
            draft.report("warning", "ignored-setting", message, stray.position, hint, about=(name,))
    own = config.first(*_SCRIPTS_OWN, *(name for name in _NEVER_READ if name not in strays))
    if own and not limit.stated:
        draft.take("optimizer.clip_norm", own)
        draft.assume(
            f"cfgx assumes that the script clips gradients to {own.name}, which the engine never reads",
            own.position,
        )
    defect = None if mended else _defect(config, kind, limit.value, norm)
    if defect is None or not ENGINE_CLIPS_WRONGLY.holds_in(draft.release):
        return
    position, since = limit.position or config.position, ENGINE_CLIPS_WRONGLY.since
    if draft.release is None:
        draft.release = USUAL_ENGINE_RELEASE
        message = (
            f"cfgx assumes a release before {since}, because from that release on the engine {defect.text}"
        )
        hint = "If it ran on a later one, give --from colossalai-gpc@RELEASE."
        draft.assume(message, position, hint, about=defect.causes)
        return
    hint = "Use fp16 with AMP_TYPE.NAIVE, or the setup that cfgx writes."
    message, ignored = f"since {since} the engine {defect.text}", (limit.name,) if kind == "zero" else ()
    draft.report("warning", "legacy-clipping", message, position, hint, about=ignored)
    if kind == "zero":
        draft.put("optimizer.clip_norm", 0.0, how="the engine finds no gradients to clip")
        draft.mark(limit, "inert", f"the engine {defect.text}")
    else:
        draft.mark(limit, "training", f"the source's engine {defect.text}; the output does not")


def _defect(config: GpcConfig, kind: Any, stated: Any, norm: Any) -> _ClippingDefect | None:
    plan = config.draft.plan
    if kind not in ("fp32", "TORCH", "zero") or not isinstance(norm, int | float):
        return None
    if kind == "zero":
        return _ClippingDefect("ignores clip_grad_norm under zero") if norm else None
    if not stated:
        return _ClippingDefect("clips to norm 0 where clip_grad_norm is not set, and so does not train")
    if not norm:
        return None
    if kind == "TORCH":
        return _ClippingDefect("clips gradients that are still scaled")
    if (plan.parallel.pipeline or 1) * (plan.parallel.tensor or 1) > 1:
        return _ClippingDefect("clips each rank's part of the model by its own norm")
    if (plan.batch.accumulation or 1) > 1:
        return _ClippingDefect("clips after every micro-batch", ("batch.accumulation",))
    return None
