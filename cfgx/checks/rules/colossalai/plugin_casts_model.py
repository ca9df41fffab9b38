"""The script builds its model in bf16, but the plugin's default casts it to fp16.

The ZeRO, Gemini and hybrid plugins default to `precision="fp16"`, and cast any model to it. A model that was
trained in bf16 often overflows in fp16. Pass `precision="bf16"`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.dtypes import model_dtype
from cfgx.translator.colossalai.layout import GEMINI, HYBRID, LOW_LEVEL


@job_rule(
    "warning",
    example(booster('GeminiPlugin(precision="bf16")', before="model.bfloat16()\n"), 'precision="bf16"', ""),
    settings=tuple(f"{plugin}.precision" for plugin in (LOW_LEVEL, GEMINI, HYBRID)),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen():
        default = "precision" not in plugin.stated and plugin["precision"] == "fp16"
        if default and script.run and model_dtype(script.run, script.site.model) == "bf16":
            message = f"the model is in bf16, but {plugin.name} casts it to its default precision, fp16"
            yield Problem(message, plugin.where(), 'Pass precision="bf16".')
