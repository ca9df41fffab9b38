"""The results of `boost` or `initialize` are unpacked into the wrong number of names.

`booster.boost` always returns five values: the model, the optimizer, the criterion, the data loader and the
scheduler, with None for those that were not passed. The legacy `initialize` returns four. Unpack that many
values.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Problem, file_rule
from cfgx.checks.rules._colossalai.uses import nodes_naming, uses_in
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.subjects import Text

_RESULTS = {
    "boost": ("model", "optimizer", "criterion", "dataloader", "lr_scheduler"),
    "initialize": ("engine", "train_dataloader", "test_dataloader", "lr_scheduler"),
}


@file_rule(
    "error",
    example(booster("TorchDDPPlugin()"), ", *_ =", " ="),
    syntax="python",
    words=(".boost(", "initialize("),
)
def check(text: Text) -> Iterator[Problem]:
    if "colossalai" not in text.source.text:
        return
    calls = {use.node: use.name for use in uses_in(text).calls}
    callees = {ast.unparse(node.func).rpartition(".")[2] for node in calls}
    assignments = [node for node in nodes_naming(text, "boost", *callees) if isinstance(node, ast.Assign)]
    boosters = [ast.unparse(a.targets[0]) for a in assignments if calls.get(a.value, "").endswith(".Booster")]
    for node in assignments:
        call, target = node.value, node.targets[0]
        if not isinstance(call, ast.Call) or not isinstance(target, ast.Tuple | ast.List):
            continue
        if ast.unparse(call.func) in [f"{name}.boost" for name in boosters]:
            name = "boost"
        elif calls.get(call, "").endswith(".initialize"):
            name = "initialize"
        else:
            continue
        results = _RESULTS[name]
        if len(target.elts) != len(results) and not any(isinstance(x, ast.Starred) for x in target.elts):
            message = f"{name} returns {len(results)} values, but the script unpacks {len(target.elts)}"
            yield Problem(message, text.at(node.lineno), f"They are {', '.join(results)}.")
