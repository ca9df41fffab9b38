"""One call of `deepspeed.initialize`, and where its engine is seen to be used."""

from __future__ import annotations

import ast
from functools import cached_property
from pathlib import Path

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import attribute_of, call_of, module_of
from cfgx.codemods.shared.deepspeed_configs import FoundConfig, find_configs, given_to

TEMPLATES = Path(__file__).parent / "templates"
SUPPORT = TEMPLATES / "booster_setup.py"


class EngineCall:
    """One call of `deepspeed.initialize`. The engine may have more uses than the ones that are found."""

    def __init__(self, change: CodeChange, call: ast.Call) -> None:
        project = change.project
        self.change, self.call, self.flow = change, call, project.flow
        self.release = project.source_release or project.pinned(module_of(call).path, "deepspeed")
        self.given = given_to(call)
        self.configs: list[FoundConfig] = find_configs(project, call)
        self.uses = self.flow.uses(call, (0,))
        self.gemini_is_asked = project.given.get("sharding.stage") == "3"

    def calls(self, method: str) -> list[ast.Call]:
        found = (attribute_of(use) for use in self.uses)
        return [call for each in found if each and each.attr == method and (call := call_of(each))]

    def may_be_at(self, *stages: int) -> bool:
        """Whether a config that is known may have one of these ZeRO stages."""
        return any(each.may_be("zero_optimization.stage", *stages, default=0) for each in self.configs)

    @cached_property
    def trains(self) -> bool:
        is_given = {"optimizer", "model_parameters"} & set(self.given)
        return bool(is_given or self.calls("backward") or self.calls("step"))

    @cached_property
    def optimizer_uses(self) -> list[ast.expr]:
        """Of the optimizer that the engine returns or holds."""
        held = (each for use in self.uses if (each := attribute_of(use)) and each.attr == "optimizer")
        return [*self.flow.uses(self.call, (1,)), *(use for each in held for use in self.flow.uses(each))]
