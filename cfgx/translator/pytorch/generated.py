"""Reads back what a writer put in a setup module: its run constants, and its unedited functions."""

from __future__ import annotations

import ast
import copy
from typing import TYPE_CHECKING

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python.values import Function, settle
from cfgx.translator.draft import Draft

if TYPE_CHECKING:
    from cfgx.codegen.template import TemplateOptions
    from cfgx.syntax.python import PythonRun

OPTIMIZER_CONSTANTS: dict[str, PlanKey] = {
    "LEARNING_RATE": "optimizer.lr",
    "BETA1": "optimizer.beta1",
    "BETA2": "optimizer.beta2",
    "EPS": "optimizer.eps",
    "MOMENTUM": "optimizer.momentum",
    "WEIGHT_DECAY": "optimizer.weight_decay",
}
_KEYS: dict[str, PlanKey] = {
    "WORLD_SIZE": "parallel.world",
    "RANKS_PER_NODE": "parallel.ranks_per_node",
    "TRAIN_STEPS": "run.steps",
    "EPOCHS": "run.epochs",
    "SEED": "run.seed",
    "BATCH_RAMP": "batch.ramp",
}


def read_constants(draft: Draft, run: PythonRun) -> None:
    """The constants that only the user's own loop and launcher use."""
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
        _read_label_weights(draft, run)
    if "BATCH_RAMP" in run.names and not is_unedited_function(run.names.get("global_batch"), "global_batch"):
        draft.put("batch.ramp", Unknown("global_batch() has been edited", run.names.where("BATCH_RAMP")))


def _read_label_weights(draft: Draft, run: PythonRun) -> None:
    where = run.names.where("label_weights")
    options = _options_of(run.names["label_weights"], "label_weights")
    factors = (
        node.right
        for node in ast.walk(run.tree)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    )
    mean: object = Unknown("label_weights() or its use has been edited", where)
    if options is not None and any(_matches("batches", "next_weight", each) is not None for each in factors):
        mean = options["loss_mean"]
    draft.put("batch.loss_mean", mean, draft.state("label_weights()", True, where))


def is_unedited_function(function: object, name: str) -> bool:
    """Whether `function` is as it was written. `name` is `global_batch` or `full_batches`."""
    return _options_of(function, name) is not None


def has_unedited(run: PythonRun, template: str, *names: str) -> bool:
    """Whether the file defines each of these functions and classes as `template` writes it."""
    defined = {node.name: node for node in run.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    return all(name in defined and _matches(template, name, defined[name]) is not None for name in names)


def is_rate_factor(node: ast.AST, *, ramped: bool) -> bool:
    """Whether this is the lambda that a written `build_scheduler` gives to LambdaLR."""
    options = _matches("optimizers", "rate_factor", node)
    return options is not None and options["ramped"] == ramped


def rate_factor_over_config(node: ast.AST) -> ast.Lambda | None:
    """That lambda without `config.` before its names, where it takes them from a gpc.config; else None."""
    plain = _WithoutConfig().visit(copy.deepcopy(node)) if isinstance(node, ast.Lambda) else None
    return plain if plain and _matches("optimizers", "rate_factor", plain) is not None else None


class _WithoutConfig(ast.NodeTransformer):
    """Turns each `config.NAME` into `NAME`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == "config":
            return ast.copy_location(ast.Name(node.attr, node.ctx), node)
        return node


def _options_of(function: object, name: str) -> TemplateOptions | None:
    return _matches("batches", name, function.node) if isinstance(function, Function) else None


def _matches(template: str, name: str, node: ast.AST) -> TemplateOptions | None:
    from cfgx.codegen.matching import matches  # most scripts hold no written code

    return matches(template, name, node)
