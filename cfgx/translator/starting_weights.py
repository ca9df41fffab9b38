"""Whether a job starts from trained weights. A target must then not start from new ones."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

from cfgx.job.job import Job
from cfgx.translator.draft import Draft
from cfgx.translator.objective import is_off
from cfgx.translator.own_code import OwnCode, own_launch, own_source
from cfgx.translator.reading import Reading, Setting

if TYPE_CHECKING:
    from collections.abc import Mapping

MODEL_INPUT = "PRETRAINED_MODEL"
MODEL_WANTED = "the weights that the source starts from, as a Transformers name or folder"
IN_THE_SCRIPT = "from_pretrained()"
_TOPIC = "starting weights"
_NAME = "model_name_or_path"


def read_starting_weights(job: Job, draft: Draft) -> None:
    """Mark the setting that names them. A job's own save folder, from which it resumes, is not one."""
    if any(setting.starts_from for setting in draft.settings.values()):  # a front end's
        return
    named = {
        name.lstrip("-").replace("-", "_"): setting
        for name, setting in draft.settings.items()
        if setting.stated and setting.role != "inert" and not is_off(setting.value)
    }
    if draft.dialect == "megatron":
        setting = named.get("pretrained_checkpoint") or (named.get("load") if "finetune" in named else None)
    elif draft.dialect == "paddle":
        launch = own_launch(job)
        is_tuning = launch is not None and re.search(r"finetune|sft|glue", launch.script.shown)
        setting = named.get(_NAME) if is_tuning or "continue_training" in named else None
    else:
        setting = _of_the_script(job, draft, named)
    if setting is not None:
        mark_start(draft, setting)


def mark_start(draft: Draft, setting: Setting) -> None:
    setting.starts_from = True
    if setting.role is None and not setting.keys:
        draft.mark(setting, "outside", topic=_TOPIC)


def _of_the_script(job: Job, draft: Draft, named: Mapping[str, Setting]) -> Setting | None:
    source = own_source(job)
    if any("from_scratch" in name for name in named):
        return None
    if source is None or "from_pretrained" not in source.text:
        return named.get(_NAME)
    from cfgx.translator.alterations import loads_weights

    code = OwnCode(source)
    if _NAME in named:  # the script may take only the config from there
        loads = any(isinstance(node, ast.Call) and loads_weights(node) for node in code.nodes)
        return named[_NAME] if loads or "from_config" not in source.text else None
    for node in code.sure_nodes:
        if isinstance(node, ast.Call) and loads_weights(node) and node.args:
            setting = draft.state(IN_THE_SCRIPT, ast.unparse(node.args[0]).strip("'"), code.position(node))
            setting.is_code = not isinstance(node.args[0], ast.Constant)
            return setting
    return None


def weights_name(reading: Reading) -> str | None:
    """The name or folder of the starting weights, where it is known and Transformers can load it."""
    start = starting_weights(reading)
    if start is None or reading.dialect in ("megatron", "paddle"):
        return None
    return start.value if isinstance(start.value, str) and not start.is_code else None


def starting_weights(reading: Reading) -> Setting | None:
    return next((setting for setting in reading.settings if setting.starts_from), None)
