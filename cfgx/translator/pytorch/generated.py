"""The run constants of a setup module, which only the user's own loop and launcher use."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from cfgx.base.values import Unknown
from cfgx.syntax.python.values import Function, settle
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.parts import LABEL_WEIGHTS, OPTIMIZER_CONSTANTS, RAMP_CODE

if TYPE_CHECKING:
    from cfgx.syntax.python import PythonRun

_KEYS = {
    "WORLD_SIZE": "parallel.world",
    "RANKS_PER_NODE": "parallel.ranks_per_node",
    "TRAIN_STEPS": "run.steps",
    "EPOCHS": "run.epochs",
    "SEED": "run.seed",
    "BATCH_RAMP": "batch.ramp",
}


def read_constants(draft: Draft, run: PythonRun) -> None:
    builder = run.names.get("build_optimizer")
    # While the optimizer is left for the user to build, its constants are all that says what it is.
    is_left = (
        isinstance(builder, Function)
        and isinstance(builder.node, ast.FunctionDef)
        and isinstance(builder.node.body[0], ast.Raise)
    )
    for name, key in (_KEYS | (OPTIMIZER_CONSTANTS if is_left else {})).items():
        if name in run.names:
            draft.take(key, draft.state(name, settle(run.names[name]), run.names.where(name)))
    if "label_weights" in run.names:
        where = run.names.where("label_weights")
        means = [
            mean for mean, code in LABEL_WEIGHTS.items() if _is_emitted(run.names["label_weights"], code)
        ]
        is_used = means and " * next(weights)" in ast.unparse(run.tree)
        mean = means[0] if is_used else Unknown("label_weights() or its use has been edited", where)
        draft.put("batch.loss_mean", mean, draft.state("label_weights()", True, where))
    if "BATCH_RAMP" in run.names and not _is_emitted(run.names.get("global_batch"), RAMP_CODE):
        draft.put("batch.ramp", Unknown("global_batch() has been edited", run.names.where("BATCH_RAMP")))


def _is_emitted(function: object, code: str) -> bool:
    return isinstance(function, Function) and ast.dump(function.node) == ast.dump(ast.parse(code).body[0])


def is_unedited_function(function: object, name: str) -> bool:
    return _is_emitted(function, {"global_batch": RAMP_CODE, "full_batches": parts.RAMP_CLOCK_CODE}[name])


def is_rate_factor(node: ast.AST, *, ramped: bool) -> bool:
    return ast.unparse(node) == (parts.RAMP_RATE_FACTOR if ramped else parts.RATE_FACTOR)


def rate_factor_over_config(node: ast.AST) -> ast.Lambda | None:
    text = ast.unparse(node).replace("config.", "")
    if text not in (parts.RATE_FACTOR, parts.RAMP_RATE_FACTOR):
        return None
    found = ast.parse(text, mode="eval").body
    return found if isinstance(found, ast.Lambda) else None
