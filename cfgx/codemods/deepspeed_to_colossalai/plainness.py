"""Whether a job is so plain that Booster's own idiom provably trains the same."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import (
    attribute_of,
    block_of,
    call_of,
    dotted,
    guards,
    has_spread,
    is_statement,
    last_name,
    loops_around,
    module_of,
    parent,
    scope_of,
    statement_of,
)

ATTRIBUTES = ("device", "local_rank", "global_rank", "world_size")
"""Those that have a plain expression."""
_ARGUMENTS = frozenset({"model", "model_parameters", "optimizer", "lr_scheduler", "config"})
# Each uses all its weights in every call, and has no buffer.
_LAYER = re.compile(
    r"torch\.nn\.(Linear|Conv\dd|Embedding|LayerNorm|GroupNorm|RMSNorm|Dropout|Flatten|Identity|"
    r"(Adaptive)?(Max|Avg)Pool\dd|(Leaky)?ReLU|[GS]?ELU|SiLU|Tanh|Sigmoid|(Log)?Softmax)"
)
_OWN_WORK = re.compile(r"\bgrad\b|_grad_|zero_grad|autocast|requires_grad|no_grad|inference_mode")
_STRAIGHT = (ast.Assign, ast.Return)
_BRANCHING = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda)


def is_plain(engine: EngineCall) -> bool:
    """One function builds the model and, for each batch, calls it, `backward` and `step` once."""
    call, backwards, steps = engine.call, engine.calls("backward"), engine.calls("step")
    if has_spread(call) or not {"model", "config"} <= set(engine.given) <= _ARGUMENTS or not results(call):
        return False
    if (
        not engine.flow.name(call.func)
        or guards(call)
        or loops_around(call)
        or len(backwards) != 1
        or len(steps) != 1
    ):
        return False
    (backward,), (step,) = backwards, steps
    forwards = list(filter(None, map(call_of, engine.uses)))
    block = block_of(statement_of(step))
    return (
        len(backward.args) == 1
        and not (has_spread(backward) or backward.keywords or step.args or step.keywords)
        and is_statement(backward)
        and is_statement(step)
        and len(forwards) == 1
        and all(statement_of(each) in block for each in (*forwards, backward))
        and forwards[0].lineno <= (backward.end_lineno or 0) < step.lineno
        and not any(
            isinstance(each, ast.Continue | ast.Break) and forwards[0].lineno < each.lineno < step.lineno
            for each in module_of(call).nodes
        )
        and not _OWN_WORK.search(module_of(call).text)
        and len(module_of(call).calls["backward"]) == 1
        and _stays_here(engine)
        and _has_plain_model(engine)
    )


def results(call: ast.Call) -> list[str]:
    """The names of the four results, with "" for one that is dropped; empty if they are not unpacked."""
    match parent(call):
        case ast.Assign([ast.Tuple([*first, ast.Starred(ast.Name("_"))])]):
            names = [*map(dotted, first), *["_"] * (4 - len(first))]
        case ast.Assign([ast.Tuple(targets)]):
            names = list(map(dotted, targets))
        case _:
            return []
    is_plain = len(names) == 4 and all(name.isidentifier() for name in names) and names[0].strip("_")
    return [name if name.strip("_") else "" for name in names] if is_plain else []


def _stays_here(engine: EngineCall) -> bool:
    """Nothing that the call takes or gives goes anywhere else, or is asked what Booster lacks."""
    flow, scope = engine.flow, scope_of(engine.call)
    if scope is module_of(scope).tree and engine.change.project.importers(module_of(scope).path):
        return False
    allowed = (
        (0, ("backward", "step", "train", "eval", *ATTRIBUTES)),
        (1, ("param_groups",)),
        (2, ()),
        (3, ("get_last_lr",)),
    )
    for index, members in allowed:
        for use in flow.uses(engine.call, (index,)):
            is_called = index == 0 and call_of(use)
            if scope_of(use) is not scope or not (is_called or last_name(parent(use)) in members):
                return False
    for name in ("optimizer", "lr_scheduler"):
        if given := engine.given.get(name):
            (made, keys), *others = flow.origins(given)
            if others or keys or not isinstance(made, ast.Call) or scope_of(made) is not scope:
                return False
            if not flow.name(made.func).startswith(("torch.optim.", "deepspeed.", "transformers.")):
                return False
            if not all(_is_before(use, engine.call) for use in flow.uses(made)):
                return False
    return True


def _is_before(node: ast.expr, call: ast.Call) -> bool:
    return scope_of(node) is scope_of(call) and node.lineno <= (call.end_lineno or 0)


def _has_plain_model(engine: EngineCall) -> bool:
    """Booster skips a weight that a batch did not use, and Gemini fails on it."""
    flow, given = engine.flow, engine.given["model"]
    (made, keys), *others = flow.origins(given)
    if others or keys or not isinstance(given, ast.Name) or not isinstance(made, ast.Call):
        return False
    for use in flow.uses(made):
        is_asked = (member := attribute_of(use)) is not None and member.attr == "parameters"
        if use not in (made, given) and not (is_asked and _is_before(use, engine.call)):
            return False
    return _uses_all_weights(flow, made)


def _uses_all_weights(flow: Flow, made: ast.expr, depth: int = 4) -> bool:
    if not isinstance(made, ast.Call) or not depth:
        return False
    if flow.name(made.func) == "torch.nn.Sequential":
        return all(_uses_all_weights(flow, each, depth) for each in made.args)
    if _LAYER.fullmatch(flow.name(made.func)):
        return not any(each.arg in ("sparse", "max_norm") for each in made.keywords)
    match flow.bindings(made.func):
        case [ast.ClassDef(bases=[base], body=body, decorator_list=[])] if (
            flow.name(base) == "torch.nn.Module"
        ):
            methods = {each.name: _code_of(each) for each in body if isinstance(each, ast.FunctionDef)}
        case _:
            return False
    if set(methods) != {"__init__", "forward"}:
        return False
    layers = set()
    for statement in methods["__init__"]:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("super")), "__init__"))):
                pass
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], value) if _uses_all_weights(
                flow, value, depth - 1
            ):
                layers.add(f"self.{name}")
            case _:
                return False
    return layers <= _called_for_result(methods["forward"])


def _code_of(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[ast.get_docstring(function) is not None :]


def _called_for_result(body: list[ast.stmt]) -> set[str]:
    """What straight code calls on the way to its one result."""
    called: set[str] = set()
    needed: set[str] = set()
    for statement in reversed(body):
        if not isinstance(statement, _STRAIGHT) or not statement.value:
            return set()
        nodes = list(ast.walk(statement.value))
        if any(isinstance(each, _BRANCHING) or last_name(each) in ("detach", "data") for each in nodes):
            return set()
        if isinstance(statement, ast.Assign):
            if len(statement.targets) > 1 or dotted(statement.targets[0]) not in needed:
                return set()
            needed.remove(dotted(statement.targets[0]))
        elif (
            not isinstance(statement.value, ast.Call | ast.BinOp | ast.Name)
            or last_name(getattr(statement.value, "func", statement)) == "dict"
        ):
            return set()
        needed.update(each.id for each in nodes if isinstance(each, ast.Name))
        called.update(dotted(each.func) for each in nodes if isinstance(each, ast.Call))
    return called
