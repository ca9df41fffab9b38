"""ZeRO-2 or ZeRO-3 is combined with DeepSpeed's pipeline engine.

Megatron-DeepSpeed's GPT runs on that engine even with one pipeline stage, and the engine rejects both ZeRO
stages. Use ZeRO-1 or, with one pipeline stage, turn the engine off with `--no-pipeline-parallel`. This is
based on the source code of both projects.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import PP, MegatronView, megatron_rule
from cfgx.editing.changes import Set
from cfgx.translator.ds_config.meaning import STAGE

_SWITCH = "--no-pipeline-parallel"


@megatron_rule(
    "error",
    deepspeed_example(
        "--zero-stage 2",
        f"--zero-stage 2 {_SWITCH}",
        '"gradient_clipping": 1.0, "zero_optimization": {"stage": 2}',
    ),
    settings=(_SWITCH, "--zero-stage", "--deepspeed"),
    fixable=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    config_of(view)
    stage = view.planned("sharding.stage")
    if stage < 2 or view.program.name not in ("pretrain_gpt.py", "finetune_llama.py"):
        return
    if view.count(PP) > 1:
        message = f"ZeRO stage {stage} ({STAGE}) and {view.said(PP)} cannot be used together"
        yield from view.refuse(message, f"Use ZeRO stage 1, or one pipeline stage with {_SWITCH}.", PP)
    elif not view[_SWITCH]:
        message = (
            f"ZeRO stage {stage} ({STAGE}) needs {_SWITCH}, because the pipeline engine runs even with one "
            "stage"
        )
        fix = () if view.args.is_fork else (Set(_SWITCH, True),)
        yield from view.refuse(message, f"Add {_SWITCH}.", "--zero-stage", "--deepspeed", fix=fix)
