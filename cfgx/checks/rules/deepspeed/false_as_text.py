"""A boolean is written as the string `"false"`, which DeepSpeed reads as true.

Outside its validated sections DeepSpeed only checks whether a value is truthy, and any non-empty string is.
Before 0.17.1 that includes `fp16.enabled` and `bf16.enabled`. Write `false` without quotes.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs
from cfgx.translator.ds_config.meaning import as_switch


@job_rule(
    "warning", configs({"dataloader_drop_last": "false"}, {"dataloader_drop_last": False}), fixable=True
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    told = {found.position for found in view.subject.reading.findings if found.code == "json-word-as-string"}
    for path, entry in view.entries.items():
        is_switch = entry.key.type == "bool" if entry.key else path.endswith(("torch_adam", "adam_w_mode"))
        says_no = is_switch and isinstance(entry.value, str) and as_switch(entry.value) is False
        if says_no and not view.is_strict(path) and entry.position not in told:
            message = f"{entry.name} is the text {entry.shown}, which {view.name} reads as true"
            yield Problem(
                message,
                entry.position,
                "Write false without quotes.",
                entry.unquoted(False),
                about=(entry.name,),
            )
