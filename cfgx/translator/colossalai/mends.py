"""Reads the plugin arguments that a written setup module makes harmless."""

from __future__ import annotations

from cfgx.syntax.python import PythonRun
from cfgx.translator.colossalai.layout import HYBRID, MOE
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.generated import has_unedited

_TEMPLATE = "colossalai/train_setup"


def read_mends(draft: Draft, run: PythonRun) -> None:
    if has_unedited(run, "booster_fixes", "unpin_shards") and has_unedited(run, _TEMPLATE, "build_plugin"):
        unpins = draft.state("unpin_shards()", True, run.names.where("unpin_shards"))
        draft.mark(unpins, "inert", "it only frees host memory")
    for setting in draft.settings.values():
        plugin, _, argument = setting.schema_key.partition(".")
        if plugin not in (HYBRID, MOE) or not setting.stated:
            continue
        if argument == "make_vocab_size_divisible_by" and setting.value == 1:
            draft.mark(setting, "speed", "the vocabulary is not padded")
        elif argument == "custom_policy" and has_unedited(run, _TEMPLATE, "KeepModel", "build_plugin"):
            draft.mark(setting, "inert", "this policy leaves the model as it is")
        elif argument == "max_norm" and setting.role == "training" and _counts_every_expert(run):
            setting.role, setting.note = None, ""


def _counts_every_expert(run: PythonRun) -> bool:
    return has_unedited(run, _TEMPLATE, "count_every_expert", "setup")
