"""One job: the file that builds a Booster, and every file that can run with it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cfgx.codemods.engine.branches import Branch, off_by_default
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.launches import Start, starts_of
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import ancestors, attribute_of, call_of, module_of
from cfgx.codemods.engine.project import Project

SUPPORT = Path(__file__).parent / "templates" / "deepspeed_support.py"
BOOSTER_ARGUMENTS = ("device", "mixed_precision", "plugin")
BOOST_ARGUMENTS = ("model", "optimizer", "criterion", "dataloader", "lr_scheduler")
DDP, ZERO, GEMINI, HYBRID = "TorchDDPPlugin", "LowLevelZeroPlugin", "GeminiPlugin", "HybridParallelPlugin"
PLUGINS = (DDP, ZERO, GEMINI, HYBRID, "MoeHybridParallelPlugin", "TorchFSDPPlugin")


def colossalai_name(qualified: str) -> str:
    """The last part of a name of ColossalAI's, which exports most things from several modules."""
    return qualified.rpartition(".")[2] if qualified.startswith("colossalai.") else ""


def booster_calls(flow: Flow, module: Module) -> list[ast.Call]:
    named = flow.references(module, "colossalai")
    return [call for node, name in named if colossalai_name(name) == "Booster" and (call := call_of(node))]


def members(uses: Iterable[ast.expr], *names: str) -> list[ast.Attribute]:
    found = (attribute_of(use) for use in uses)
    return list(dict.fromkeys(each for each in found if each and (each.attr in names or not names)))


class BoostedProgram:
    """A program that builds a Booster."""

    def __init__(self, project: Project, constructions: list[ast.Call]) -> None:
        self.project, self.flow, self.constructions = project, project.flow, constructions
        self.change = CodeChange(project, constructions[0])
        self.home = module_of(constructions[0])
        self.scripts = project.above(self.home.path)
        """The file that builds the Booster, and those that import it."""
        self.paths = dict.fromkeys(project.below(*self.scripts))
        self.gone: set[ast.AST] = set()
        """Code that has been rewritten whole."""

    def mentioning(self, *words: str) -> list[Module]:
        """The job's files that hold any of the words."""
        return self.project.mentioning(words, among=self.paths)

    def named(self, *names: str) -> Iterator[ast.expr]:
        """Every name and attribute of these spellings that the job's files read."""
        return (
            node for each in self.mentioning(*names) for name in names for node in each.loads.get(name, ())
        )

    @cached_property
    def modules(self) -> list[Module]:
        """The files that may use ColossalAI."""
        return list(dict.fromkeys((self.home, *self.mentioning("colossalai", "Plugin", "HybridAdam"))))

    @cached_property
    def references(self) -> list[tuple[ast.expr, str]]:
        return [each for module in self.modules for each in self.flow.references(module, "colossalai")]

    @cached_property
    def plugins(self) -> dict[ast.Call, str]:
        """Each construction of a plugin, also through a variable, and its class."""
        return {
            call: name
            for node, qualified in self.references
            if (name := colossalai_name(qualified)) in PLUGINS
            for use in self.flow.uses(node)
            if (call := call_of(use))
        }

    @cached_property
    def starts(self) -> list[Start]:
        return starts_of(self.project, self.scripts)

    @cached_property
    def release(self) -> str | None:
        return self.project.source_release or self.project.pinned(self.home.path, "colossalai")

    def objects(self) -> Iterator[ast.expr]:
        """The uses of the Booster, its plugin, the coordinator, and the boosted model and optimizer."""
        made = (call_of(node) for node, name in self.references if colossalai_name(name) == "DistCoordinator")
        for call in filter(None, (*self.constructions, *self.plugins, *made)):
            yield from self.flow.uses(call)
        for call in filter(None, map(call_of, self.named("boost"))):
            yield from (*self.flow.uses(call, (0,)), *self.flow.uses(call, (1,)))

    def off_by_default(self, node: ast.AST) -> Branch | None:
        return off_by_default(self.project, node, self.constructions[0])

    def is_live(self, node: ast.AST) -> bool:
        return not self.gone or (node not in self.gone and self.gone.isdisjoint(ancestors(node)))

    def support(self, at: ast.AST, name: str, local: str = "") -> str:
        return self.change.support(at, SUPPORT, name, local)
