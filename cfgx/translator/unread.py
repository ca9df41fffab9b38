"""Settings for the code that a job runs and cfgx does not follow, so that no claim is made of it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from cfgx.base.patterns import occurs
from cfgx.base.values import Position
from cfgx.job.job import Job
from cfgx.translator.draft import Draft
from cfgx.translator.objective import ENGINES, is_off
from cfgx.translator.own_code import OwnCode, own_source

if TYPE_CHECKING:
    from cfgx.translator.alterations import Alteration, AlterationKind

SCRIPT = "script: "
"""What the name of each setting for a piece of the train script starts with."""
LOOP = "loop"
"""The topic of code that changes how a script trains, which goes on running only with that script."""
_DOES: dict[AlterationKind, tuple[str, str]] = {
    "trained": ("chooses", "choose"),
    "model": ("alters", "alter"),
    "loss": ("chooses", "choose"),
}
_TO: dict[AlterationKind, str] = {
    "trained": "which weights are trained",
    "model": "the model",
    "loss": "which tokens are scored",
}
_MAY_CHOOSE_WEIGHTS = r"(?i)requires_grad|peft|lora|add_adapter|freeze"


def read_unread_code(job: Job, draft: Draft) -> None:
    """For a job with a script of the user's own. Call it once the objective is read."""
    source = own_source(job)
    if draft.dialect == "huggingface":
        _read_remote_code(job, draft, source.text if source else "")
    elif draft.dialect not in ENGINES:
        return
    # A script that hands its model to an engine has told cfgx nothing of that model.
    is_described = draft.dialect == "huggingface" or job.model is not None
    if source is None or not (is_described or occurs(_MAY_CHOOSE_WEIGHTS, source.text)):
        return
    from cfgx.translator.alterations import AlterationFinder

    code, by_name = OwnCode(source), dict[str, list["Alteration"]]()
    for each in AlterationFinder(code).find():
        if each.kind == "trained":
            trained = draft.plan.objective.trained
            is_wanted = trained is None or (trained == "all" and each.is_sure)
        else:
            is_wanted = is_described
        if is_wanted:
            by_name.setdefault(each.name.rstrip("_"), []).append(each)
    for name, found in by_name.items():
        first, text = found[0], "; ".join(dict.fromkeys(each.code for each in found))
        setting = draft.state(SCRIPT + name, text, code.position(first.node))
        # Without a config the output takes the user's model, which may as well have been altered.
        is_sure = any(each.is_sure for each in found) and (first.kind != "model" or job.model is not None)
        verb = _DOES[first.kind][0] if is_sure else f"may {_DOES[first.kind][1]}"
        topic = "loss" if first.kind == "loss" else "model"
        note = f"the train script's own code {verb} {_TO[first.kind]}"
        draft.mark(setting, "alters" if is_sure else "unread", note, topic=topic)


def mark_loop_code(
    draft: Draft, name: str, code: str, position: Position, note: str, *, topic: str = LOOP
) -> None:
    """`topic` is "state" for code that loads a checkpoint."""
    draft.mark(draft.state(name, code, position), "unread", note, topic=topic)


def _read_remote_code(job: Job, draft: Draft, script: str) -> None:
    """With `trust_remote_code`, a config's `auto_map` replaces the stock class."""
    if job.model is None or not (named := re.search(r'"AutoModel\w*"\s*:\s*"([^"]+)"', job.model.text)):
        return
    flags = [each for name, each in draft.settings.items() if name.replace("-", "_").endswith("remote_code")]
    if any(not is_off(each.value) for each in flags) or re.search(r"remote_code\W+True", script):
        setting = draft.state("remote code", named[1], flags[0].position if flags else None)
        draft.mark(
            setting, "unread", "the model is built by its own code, not the stock class", topic="model"
        )
