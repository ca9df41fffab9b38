"""Whether a job's Python is cfgx's own output, which a smoke run may import without being asked to."""

from __future__ import annotations

import ast
import os

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.translator.reading import Reading
from cfgx.translator.write import write_job

_GPC_SECTIONS = ("parallel", "fp16", "zero", "clip_grad_norm", "gradient_accumulation")
_GPC_CONSTRUCTORS = ("dict", "TensorShardStrategy")
_DATA = (
    *(
        ast.Constant,
        ast.Tuple,
        ast.List,
        ast.UnaryOp,
        ast.BinOp,
        ast.Name,
        ast.Attribute,
        ast.Call,
        ast.keyword,
    ),
    *(ast.unaryop, ast.operator, ast.expr_context),
)


def is_unedited(reading: Reading, files: Files) -> bool:
    """Whether each Python file is what cfgx would write for this job, but for the values of constants.

    The code itself is compared, since any file could claim in a comment to be generated.
    """
    own = reading.native.get("module") or reading.native.get("entry")
    if not own or not reading.consistent:
        return False
    try:
        expected = {
            name: text
            for name, text in write_job(reading, reading.dialect).files.items()
            if name.endswith(".py")
        }
        found = {name: files.read(os.path.join(os.path.dirname(own), name)) for name in expected}
        return os.path.basename(own) in expected and all(
            source is not None and _code(source.text) == _code(expected[name])
            for name, source in found.items()
        )
    except (CfgxError, SyntaxError):
        return False


def _code(text: str) -> list[str]:
    return [ast.dump(statement) for statement in ast.parse(text).body if not _is_constant(statement)]


def _is_constant(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        names = [target.id if isinstance(target, ast.Name) else "" for target in statement.targets]
        return all(name.isupper() or name in _GPC_SECTIONS for name in names) and _is_data(statement.value)
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_data(value: ast.expr) -> bool:
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    return all(isinstance(node, _DATA) for node in ast.walk(value)) and all(
        ast.unparse(call.func) in _GPC_CONSTRUCTORS and not call.args for call in calls
    )
