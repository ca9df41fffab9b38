"""The calls that train one boosted model, and what the engine has to be told for them."""

from __future__ import annotations

import ast
from functools import cached_property
from itertools import pairwise

from cfgx.codemods.colossalai_to_deepspeed import shapes
from cfgx.codemods.colossalai_to_deepspeed.job import Boost, BoostedProgram, method_calls, receiver
from cfgx.codemods.engine.changes import call_code, code
from cfgx.codemods.engine.nodes import (
    arguments,
    block_of,
    constant,
    dotted,
    exclusive,
    is_inside,
    is_statement,
    last_name,
    loops_around,
    module_of,
    parent,
    scope_of,
    statement_of,
)


class Training:
    """The backward calls, steps and zeroings of the loop that trains what one `boost` returns."""

    def __init__(self, job: BoostedProgram, boost: Boost) -> None:
        self.job, self.boost = job, boost
        self.traits = job.traits_of(boost)
        self.profiles = {traits.profile for traits in self.traits}
        self.steps = job.live(method_calls(boost.optimizers, "step"))
        self.zeroings = job.live(method_calls((*boost.optimizers, *boost.models), "zero_grad"))
        self.backwards: dict[ast.Call, ast.expr] = {}
        """Each with its loss."""
        self._optimizers = {call: receiver(call) for call in (*self.steps, *self.zeroings)}
        self._find_backwards()
        for call in (*self.steps, *self.zeroings, *self.backwards):
            job.settled.add(call.func)
            job.change.claim(call)
            job.change.claim(statement_of(call))
        self.config: dict[str, str] = {}
        self.removed: list[ast.stmt] = []
        self.engine_schedules = False
        self.discards = False
        """Whether the loop throws away gradients that no step has used."""
        self.needs_link = False
        """Whether some code reaches the engine through `optimizer.engine`."""

    def _find_backwards(self) -> None:
        job, optimizers = self.job, self.boost.optimizers
        for call in job.live(method_calls((*job.boosters, *optimizers), "backward")):
            given = arguments(call, ("loss", "optimizer"))
            optimizer = given.get("optimizer", receiver(call))
            if optimizer in optimizers and "loss" in given:
                self.backwards[call], self._optimizers[call] = given["loss"], optimizer
        self.bare: list[ast.Call] = []
        """Calls of the tensor's own `backward`."""
        for step in self.steps:
            for call in job.live(module_of(step).calls.get("backward", ())):
                is_near = scope_of(call) is scope_of(step) and not exclusive(call, step)
                if is_near and not call.args and not call.keywords and isinstance(call.func, ast.Attribute):
                    self.backwards[call], self._optimizers[call] = receiver(call), receiver(step)
                    self.bare.append(call)

    @cached_property
    def scheduler_steps(self) -> list[ast.Call]:
        """Empty if any of them also steps another scheduler."""
        flow, given = self.job.flow, self.boost.given.get("lr_scheduler")
        made = [node for node, _ in flow.origins(given)] if given else []
        if not made or not all(isinstance(node, ast.Call) for node in made):
            return []
        uses = [use for node in made if isinstance(node, ast.expr) for use in flow.uses(node)]
        steps = self.job.live(method_calls((*uses, *flow.uses(self.boost.call, (4,))), "step"))
        stepped = {node for step in steps for node, _ in flow.origins(receiver(step))}
        return steps if stepped <= {*made, self.boost.call} else []

    @cached_property
    def ways(self) -> dict[ast.Call, tuple[ast.Call, list[ast.AST]]]:
        """Each backward call's path, and the step that always follows it. Empty if one has none."""
        found = {}
        for backward in self.backwards:
            ways = (
                (step, shapes.way_to_step(self.job.flow, backward, statement_of(step))) for step in self.steps
            )
            closing = [(step, way) for step, way in ways if way]
            if len(closing) != 1 or not self._is_only_way(closing[0][1]):
                return {}
            found[backward] = closing[0]
        return found

    def _is_only_way(self, way: list[ast.AST]) -> bool:
        """Other callers of the functions on the way must pass None for the optimizer, as evaluation does."""
        flow = self.job.flow
        for call, function in pairwise(way):
            if isinstance(call, ast.Call) and isinstance(function, ast.FunctionDef):
                passed = flow.passed(call, function)
                names = [name for name, value in passed.items() if value in self.boost.optimizers]
                for other in self.job.live(flow.callers(function)):
                    theirs = flow.passed(other, function)
                    if other is not call and not any(
                        n not in theirs or constant(theirs[n]) is None for n in names
                    ):
                        return False
        return True

    def follows_a_step(self, call: ast.Call, *, strictly: bool = False) -> ast.Call | None:
        """The step before it in its block, with no backward call between; `strictly`, nothing but zeroing."""
        if not is_statement(call):
            return None
        block = block_of(statement_of(call))
        before = block[: block.index(statement_of(call))]
        steps = {statement_of(step): step for step in self.steps}
        for statement in reversed(before):
            if statement in steps:
                return steps[statement]
            if strictly and statement not in map(statement_of, self.zeroings):
                break
            if any(shapes.path_into(self.job.flow, each, [statement]) for each in self.backwards):
                break
        return None

    def engine(self, call: ast.Call) -> str:
        """Code for the engine at one of the loop's calls."""
        optimizer = self._optimizers[call]
        if optimizer in self.boost.models:
            return code(optimizer)
        if sum(boost.trains for boost in self.job.boosts) == 1:
            for model in self.boost.models:
                if dotted(model) and scope_of(model) is scope_of(call) and self._is_engine_at(model, call):
                    return dotted(model)
        self.needs_link = True
        return f"{ast.unparse(optimizer)}.engine"

    def _is_engine_at(self, model: ast.expr, call: ast.Call) -> bool:
        for node, keys in self.job.flow.origins(model):
            is_boost = isinstance(node, ast.Call) and last_name(node.func) == "boost" and keys == (0,)
            if not is_boost or (
                node is not self.boost.call and module_of(node) is module_of(self.boost.call)
            ):
                return False
        bound = module_of(call).bindings.get((scope_of(call), dotted(model)), [])
        if all(isinstance(each, ast.arg) for each in bound):
            return True
        loop = next(reversed(loops_around(call)), parent(statement_of(call)))
        return is_inside(model, loop) and not any(is_inside(each, loop) for each in bound)

    def write_backward(self, call: ast.Call, loss: str = "", **options: str) -> None:
        options |= {k.arg: code(k.value) for k in call.keywords if k.arg == "retain_graph"}
        new = call_code(f"{self.engine(call)}.backward", loss or code(self.backwards[call]), **options)
        self.job.change.replace(call, new)
