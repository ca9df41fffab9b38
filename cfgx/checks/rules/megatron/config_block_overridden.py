"""Megatron-DeepSpeed never uses the JSON's `optimizer` and `scheduler` blocks.

It builds both from its flags and passes them to DeepSpeed. Editing the blocks changes nothing. Remove them,
and use the flags.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.editing.changes import Remove

_CLIPPING = '"gradient_clipping": 1.0'
_BLOCKS = {"optimizer": "--optimizer, --lr and --weight-decay", "scheduler": "the --lr- flags"}


@megatron_rule(
    "warning",
    deepspeed_example(
        "", "", f'{_CLIPPING}, "optimizer": {{"type": "Adam", "params": {{"lr": 0.001}}}}', _CLIPPING
    ),
    settings=("--deepspeed_config",),
    fixable=True,
)
def check(view: MegatronView) -> Iterator[Problem]:
    leaves = config_of(view).leaves
    for block, flags in _BLOCKS.items():
        if leaf := next((leaf for path, leaf in leaves.items() if path.startswith(f"{block}.")), None):
            message = (
                f"the DeepSpeed config's {block} block is not used; Megatron builds its own from {flags}"
            )
            yield Problem(
                message, leaf.position, "Remove the block.", () if view.args.is_fork else (Remove(block),)
            )
