"""One call of `deepspeed.initialize`, and where the four things that it returns are used."""

from __future__ import annotations

import ast
import itertools
from functools import cached_property
from pathlib import Path
from typing import Any

from cfgx.codemods.engine.changes import CodeChange, operand
from cfgx.codemods.engine.flow import parts
from cfgx.codemods.engine.nodes import attribute_of, call_of, dotted, module_of, parent, scope_of
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE, FoundConfig, find_configs, given_to

HELPERS = Path(__file__).parent / "templates" / "helpers.py"
SUPPORT = Path(__file__).parent / "templates" / "booster_setup.py"
RESULTS = ("model", "optimizer", "training_dataloader", "lr_scheduler")


class EngineCall:
    """One call of `deepspeed.initialize`, and what its migration has decided so far.

    What the loop needs is kept in plain variables where it shares a function with the set-up. Elsewhere it
    is kept on the boosted model, which goes wherever the engine went.
    """

    def __init__(self, change: CodeChange, call: ast.Call) -> None:
        self.change, self.call, self.flow = change, call, change.project.flow
        self.release = change.project.source_release or change.project.pinned(
            module_of(call).path, "deepspeed"
        )
        self.given = given_to(call)
        self.configs: list[FoundConfig] = find_configs(change.project, call)
        self.uses = self.flow.uses(call, (0,))
        self.settings: dict[str, Any] | None = None
        """Set where the code fixes the config, so that the set-up can be written out."""
        self.options: dict[str, Any] = {}
        """For `translate`."""
        self.needs: set[str] = set()
        self.on_model = False

    def calls(self, method: str) -> list[ast.Call]:
        found = (attribute_of(use) for use in self.uses)
        return [call for each in found if each and each.attr == method and (call := call_of(each))]

    @cached_property
    def trains(self) -> bool:
        return bool(
            self.calls("backward")
            or self.calls("step")
            or {"optimizer", "model_parameters"} & set(self.given)
        )

    @cached_property
    def optimizer_uses(self) -> list[ast.expr]:
        """Of the optimizer that the engine returns or holds."""
        held = (each for use in self.uses if (each := attribute_of(use)) and each.attr == "optimizer")
        return [*self.flow.uses(self.call, (1,)), *(use for each in held for use in self.flow.uses(each))]

    def _is_engine(self, node: ast.AST, keys: tuple[Any, ...]) -> bool:
        return isinstance(node, ast.Call) and keys == (0,) and self.flow.name(node.func) == INITIALIZE

    def is_certain(self, use: ast.expr) -> bool:
        """Whether `use` is never a bare model."""
        origins = self.flow.origins(use)
        return all(self._is_engine(*each) or isinstance(each.node, ast.Constant) for each in origins)

    def is_alone(self, use: ast.expr) -> bool:
        """Whether `use` is never another engine."""
        return all(each.node is self.call for each in self.flow.origins(use) if self._is_engine(*each))

    @cached_property
    def targets(self) -> dict[str, str]:
        """The names that the script gives to the results, where it unpacks them on the spot."""
        above = parent(self.call)
        if not isinstance(above, ast.Assign) or len(above.targets) > 1:
            return {}
        target = above.targets[0]
        if not isinstance(target, ast.Tuple | ast.List) or not all(map(_is_plain_target, target.elts)):
            return {}
        if any(isinstance(each, ast.Starred) for each in target.elts[:-1]):
            return {}
        named = {RESULTS[index]: dotted(each) for index, each in parts(target) if index < len(RESULTS)}
        return {result: name for result, name in named.items() if name.strip("_")}

    def variable(self, wanted: str) -> str:
        """The script's name for a result, else a name that the function does not use."""
        if wanted in self.targets:
            return self.targets[wanted]
        stem = "boosted_model" if wanted == "model" else wanted
        names = (stem, f"booster_{stem}", *(f"{stem}_{n}" for n in range(2, 99)))
        return next(name for name in names if name not in self._taken)

    @cached_property
    def _taken(self) -> set[str]:
        nodes = ast.walk(scope_of(self.call))
        names = (
            (getattr(node, field, None) for field in ("id", "arg", "name", "asname"))
            for node in nodes
            if not isinstance(node, ast.keyword)
        )
        return set(filter(None, itertools.chain(*names)))

    def choose_home(self, stateful: list[ast.expr]) -> None:
        """`stateful` are the uses of the engine that will need something from the set-up."""
        module, scope = module_of(self.call), scope_of(self.call)
        siblings = [call for call in self.flow.calls(module, INITIALIZE) if scope_of(call) is scope]
        rebound = (
            getattr(binding, "lineno", 0) > (self.call.end_lineno or 0)
            for result in ("optimizer", "lr_scheduler")
            for binding in module.bindings.get((scope, self.variable(result)), ())
        )
        self.on_model |= len(siblings) > 1 or any(rebound)
        self.on_model |= any(scope_of(use) is not scope or not self.is_alone(use) for use in stateful)

    def state(self, use: ast.expr, name: str) -> str:
        """The code for one piece of the set-up's state, at a use of the engine."""
        self.needs.add(name)
        return f"{operand(use)}.{name}" if self.on_model else self.variable(name)

    def fixed(self, use: ast.expr) -> dict[str, Any] | None:
        """The settings, if they are the same whenever `use` is reached."""
        return self.settings if self.is_alone(use) else None


def _is_plain_target(node: ast.expr) -> bool:
    return not dotted(node.value).strip("_") if isinstance(node, ast.Starred) else bool(dotted(node))
