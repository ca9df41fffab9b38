"""`--finetune` loads from the directory that the job saves to.

Each restart then loads the latest weights, but begins again at iteration 0 with a new optimizer and a new
warm-up, and overwrites the earlier checkpoints. Remove `--finetune`, and load the initial weights in another
way, as the hint says.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron


@megatron_rule(
    "warning",
    example(
        "--finetune --load out --save out --save-interval 500",
        "--pretrained-checkpoint base --load out --save out --save-interval 500",
    ),
    settings=("--finetune", "--load", "--save", "--pretrained-checkpoint"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    load, save = view.args.flag("--load"), view.args.flag("--save")
    if view["--finetune"] and load and save and load.texts and load.texts == save.texts and view.trains:
        message = (
            "--finetune with the same directory for --load and --save starts at iteration 0 on every restart"
        )
        instead = (
            "name the initial weights with --pretrained-checkpoint"
            if view.does(megatron.HAS_PRETRAINED_CHECKPOINT)
            else "resume"
        )
        yield view.warn(message, f"Remove --finetune, and {instead}.", "--finetune")
