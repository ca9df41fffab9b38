"""`--zero-stage` and the DeepSpeed config set different ZeRO stages.

The config sets the stage. The flag only decides whether the model is built already sharded, which stage 3
needs for a model that does not fit on one GPU. Set the same stage in both.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Set
from cfgx.translator.ds_config.meaning import STAGE

_FLAG = "--zero-stage"


@megatron_rule(
    "warning",
    deepspeed_example(
        "--no-pipeline-parallel",
        f"--no-pipeline-parallel {_FLAG} 3",
        '"gradient_clipping": 1.0, "zero_optimization": {"stage": 3}',
    ),
    settings=(_FLAG,),
    fixable=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    config_of(view)
    stage = view.planned("sharding.stage")
    if view.stated(_FLAG) and view[_FLAG] != stage:
        message = (
            f"{view.said(_FLAG)} does not set the stage; the DeepSpeed config's {STAGE} sets it to {stage}"
        )
        yield view.warn(message, "Set the same stage in both.", _FLAG)
    elif stage == 3 and not view.stated(_FLAG) and not view.is_open:
        message = f"with {STAGE} 3 but without {_FLAG} 3, each rank first builds the whole model"
        yield view.warn(
            message, f"Add {_FLAG} 3.", "--deepspeed", fix=() if view.args.is_fork else (Set(_FLAG, 3),)
        )
