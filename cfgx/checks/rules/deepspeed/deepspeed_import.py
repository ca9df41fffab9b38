"""The file imports something that this release of DeepSpeed does not have.

The module or name was removed or moved, or has not come yet. An import under `try` or `if`, or in a function,
is left alone. The ranges are read from the source of each release.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, file_rule
from cfgx.checks.rules.deepspeed._config import DEEPSPEED
from cfgx.checks.rules.deepspeed._examples import LATEST
from cfgx.checks.subjects import Text
from cfgx.schemas import releases

_STAGES = "deepspeed.runtime.zero.stage_1_and_2"
# The first and the last release that has it, and what took its place.
_NAMES: dict[str, tuple[str, str | None, str | None]] = {
    "compression": ("0.7.0", "0.19.5", None),
    "elasticity": ("0.3.9", "0.19.5", None),
    "nebula": ("0.7.0", "0.19.5", None),
    "ops.sparse_attention": ("0.3.0", "0.19.5", None),
    "pt": ("0.3.0", "0.5.6", "deepspeed.runtime"),
    "runtime.comm.nccl": ("0.3.14", "0.19.5", None),
    "runtime.csr_tensor": ("0.3.0", "0.5.4", "deepspeed.runtime.sparse_tensor"),
    "runtime.eigenvalue": ("0.4.0", "0.19.5", None),
    "runtime.fp16.onebit": ("0.3.14", "0.19.5", None),
    "runtime.fp16.onebit_adam": ("0.3.0", "0.3.13", None),
    "runtime.progressive_layer_drop": ("0.3.1", "0.19.5", None),
    "runtime.quantize": ("0.4.0", "0.19.5", None),
    "runtime.utils.get_grad_norm": ("0.3.0", "0.14.1", "engine.get_global_grad_norm()"),
    "runtime.zero.constants": ("0.3.0", "0.6.7", "deepspeed.runtime.zero.config"),
    "runtime.zero.mics": ("0.9.2", "0.19.5", None),
    "runtime.zero.offload_constants": ("0.3.15", "0.6.7", "deepspeed.runtime.zero.offload_config"),
    "runtime.zero.stage1": ("0.3.0", "0.5.8", _STAGES),
    "runtime.zero.stage2": ("0.3.0", "0.5.8", _STAGES),
    "utils.distributed": ("0.3.9", "0.6.5", "deepspeed.comm"),
    "comm": ("0.6.6", None, None),
    "get_accelerator": ("0.9.1", None, None),
    "linear": ("0.14.2", None, None),
    "moe": ("0.5.0", None, None),
    "ops.lion": ("0.11.0", None, None),
    "runtime.lr_schedules.WarmupCosineLR": ("0.12.3", None, None),
    "runtime.zero.stage_1_and_2": ("0.5.9", None, None),
    "sequence": ("0.10.2", None, None),
    "utils.safe_get_full_grad": ("0.8.2", None, None),
    "utils.set_z3_leaf_modules": ("0.13.0", None, None),
}
_IMPORT = "from {} import estimate_zero2_model_states_mem_needs_all_cold\n"


@file_rule(
    "error",
    Example("train.py", _IMPORT.format("deepspeed.runtime.zero.stage2"), _IMPORT.format(_STAGES), LATEST),
    syntax="python",
    words=("from deepspeed", "import deepspeed."),
)
def check(text: Text) -> Iterator[Problem]:
    import ast

    for node in text.tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported = [f"{prefix}{alias.name}." for alias in node.names]
            for name, span in _NAMES.items():
                if any(each.startswith(f"deepspeed.{name}.") for each in imported):
                    yield from _judge(text, node.lineno, f"deepspeed.{name}", *span)


def _judge(
    text: Text, line: int, name: str, first: str, last: str | None, successor: str | None
) -> Iterator[Problem]:
    release = releases.resolve(DEEPSPEED, text.release)
    if not releases.at_least(DEEPSPEED, release, first):
        yield Problem(f"{name} came with DeepSpeed {first}", text.at(line), f"Upgrade from {text.release}.")
    elif last and not releases.at_least(DEEPSPEED, last, release):
        hint = f"Use {successor}." if successor else f"Do without it, or pin deepspeed=={last}."
        yield Problem(
            f"{name} was removed after DeepSpeed {last}", text.at(line), hint, severity=text.error_if_pinned
        )
