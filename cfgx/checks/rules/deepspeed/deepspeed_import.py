"""The file imports something that this release of DeepSpeed does not have.

Use a release that has it, or change the import. The module or name was removed or moved, or was added in a
later release. An import under `try` or `if`, or in a function, is not reported. The release ranges come from
the source code of each release.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, file_rule
from cfgx.checks.rules.deepspeed._examples import LATEST
from cfgx.checks.subjects import Text
from cfgx.frameworks.deepspeed import IMPORTABLES, Importable
from cfgx.schemas import releases
from cfgx.translator.ds_config.meaning import DEEPSPEED

_STAGES = "deepspeed.runtime.zero.stage_1_and_2"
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
            for name, span in IMPORTABLES.items():
                if any(each.startswith(f"deepspeed.{name}.") for each in imported):
                    yield from _judge(text, node.lineno, f"deepspeed.{name}", span)


def _judge(text: Text, line: int, name: str, span: Importable) -> Iterator[Problem]:
    first, last, successor = span
    release = releases.resolve(DEEPSPEED, text.release)
    if not releases.at_least(DEEPSPEED, release, first):
        yield Problem(
            f"{name} was added in DeepSpeed {first}", text.at(line), f"Upgrade from {text.release}."
        )
    elif last and not releases.at_least(DEEPSPEED, last, release):
        hint = f"Use {successor}." if successor else f"Remove the import, or pin deepspeed=={last}."
        yield Problem(
            f"{name} was removed after DeepSpeed {last}", text.at(line), hint, severity=text.error_if_pinned
        )
