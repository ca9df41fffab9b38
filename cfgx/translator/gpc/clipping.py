"""Gradient clipping, which the engine has done wrongly since 0.3.3, and the release that decides it."""

from __future__ import annotations

import re
from typing import Any

from cfgx.schemas import releases
from cfgx.schemas.plan_keys import NO_LIMIT
from cfgx.translator.arithmetic import compute
from cfgx.translator.gpc.config import Config

MOVED_TO_LEGACY = "0.3.3"
_BEFORE_THE_MOVE = "0.2.5"
_OLD_SPELLING = (
    r"\bcolossalai\.(?:amp|core|engine|trainer|initialize|zero\.(?:shard_utils|init_ctx|legacy))\b"
)
_OLDEST_SPELLINGS = (
    ("zero.level", "0.0.2"),
    ("zero.model_config.offload_config", "0.1.2"),
    ("zero.optimizer_config.cpu_offload", "0.1.2"),
)
_NEVER_READ = ("gradient_clipping", "clip_grad", "fp16.clip_grad_norm")
_SCRIPTS_OWN = ("clip_max_norm", "max_grad_norm", "MAX_GRAD_NORM", "CLIP_GRAD_NORM", "GRAD_CLIP", "grad_clip")


def read_release(config: Config, code: str) -> None:
    """Tell an unpinned job's release from the modules that it imports."""
    draft = config.draft
    if draft.release is not None:
        return
    if "colossalai.legacy" in code or "import legacy" in code:
        draft.release = releases.latest(draft.dialect)
    elif oldest := [release for path, release in _OLDEST_SPELLINGS if path in config.raw]:
        draft.release = oldest[0]
    elif re.search(_OLD_SPELLING, code):
        draft.release = _BEFORE_THE_MOVE


def read_clipping(config: Config, kind: Any, *, mended: bool) -> None:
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
            draft.mark(stray, "inert", "never read: the engine's key is clip_grad_norm, at the top level")
            message = f"{name} is never read" + ("" if limit.stated else ", so gradients are not clipped")
            draft.report("warning", "ignored-setting", message, stray.position, "Write clip_grad_norm.")
    own = config.first(*_SCRIPTS_OWN, *(name for name in _NEVER_READ if name not in strays))
    if own and not limit.stated:
        draft.take("optimizer.clip_norm", own)
        draft.assume(f"the script is taken to clip to {own.name}, which the engine never reads", own.position)
    defect = None if mended else _defect(config, kind, limit.value, norm)
    if defect is None or not releases.at_least(draft.dialect, draft.release, MOVED_TO_LEGACY):
        return
    position = limit.position or config.position
    if draft.release is None:
        draft.release = _BEFORE_THE_MOVE
        message = f"read as written for a release before {MOVED_TO_LEGACY}, since which the engine {defect}"
        draft.assume(message, position, "If it ran on a later one, give --from colossalai-gpc@RELEASE.")
        return
    hint = "Use fp16 with AMP_TYPE.NAIVE, or the setup that cfgx writes."
    draft.report("warning", "legacy-clipping", f"since {MOVED_TO_LEGACY} the engine {defect}", position, hint)
    if kind == "zero":
        draft.put("optimizer.clip_norm", 0.0, how="the engine finds no gradients to clip")
        draft.mark(limit, "inert", f"the engine {defect}")
    else:
        draft.mark(limit, "training", f"the source's engine {defect}; the output does not")


def _defect(config: Config, kind: Any, stated: Any, norm: Any) -> str | None:
    plan = config.draft.plan
    if kind not in ("fp32", "TORCH", "zero") or not isinstance(norm, int | float):
        return None
    if kind == "zero":
        return "ignores clip_grad_norm under zero" if norm else None
    if not stated:
        return "clips to norm 0 where clip_grad_norm is not set, and so does not train"
    if not norm:
        return None
    if kind == "TORCH":
        return "clips gradients that are still scaled"
    if (plan.parallel.pipeline or 1) * (plan.parallel.tensor or 1) > 1:
        return "clips each rank's part of the model by its own norm"
    return "clips after every micro-batch" if (plan.batch.accumulation or 1) > 1 else None
