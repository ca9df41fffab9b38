"""One job: the Boosters that a file builds, and every place that their objects reach."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.launches import Start, starts_of
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import ancestors, arguments, attribute_of, call_of, constant, module_of
from cfgx.codemods.engine.project import Project

SUPPORT = Path(__file__).parent / "templates" / "deepspeed_support.py"
BOOSTER_ARGUMENTS = ("device", "mixed_precision", "plugin")
BOOST_ARGUMENTS = ("model", "optimizer", "criterion", "dataloader", "lr_scheduler")
PROFILES = {
    "TorchDDPPlugin": "ddp",
    "LowLevelZeroPlugin": "zero",
    "GeminiPlugin": "gemini",
    "HybridParallelPlugin": "hybrid",
    "MoeHybridParallelPlugin": "moe",
    "TorchFSDPPlugin": "fsdp",
}


class Traits(NamedTuple):
    """What the rest of the job must know of a plugin. None: that is decided at run time."""

    profile: str
    fp16: bool | None = False
    offloads: bool | None = False


def colossalai_name(qualified: str) -> str:
    """The last part of a name of ColossalAI's, which exports most things from several modules."""
    return qualified.rpartition(".")[2] if qualified.startswith("colossalai.") else ""


def booster_calls(flow: Flow, module: Module) -> list[ast.Call]:
    named = flow.references(module, "colossalai")
    return [call for node, name in named if colossalai_name(name) == "Booster" and (call := call_of(node))]


def members(uses: Iterable[ast.expr], *names: str) -> list[ast.Attribute]:
    found = (attribute_of(use) for use in uses)
    return list(dict.fromkeys(each for each in found if each and (each.attr in names or not names)))


def method_calls(uses: Iterable[ast.expr], *names: str) -> list[ast.Call]:
    return [call for member in members(uses, *names) if (call := call_of(member))]


def receiver(call: ast.Call) -> ast.expr:
    assert isinstance(call.func, ast.Attribute)
    return call.func.value


def _in_sibling_classes(flow: Flow, one: ast.AST, other: ast.AST) -> bool:
    """Two heirs of one base seem to share `self.optimizer`, and never do."""
    first, second = (_lineage(flow, node) for node in (one, other))
    return bool(first & second) and not (first <= second or second <= first)


def _lineage(flow: Flow, node: ast.AST) -> set[ast.AST]:
    classes = [each for each in ancestors(node) if isinstance(each, ast.ClassDef)][:1]
    for cls in classes:
        bases = (each for base in cls.bases for each in flow.bindings(base))
        classes += [each for each in bases if isinstance(each, ast.ClassDef) and each not in classes]
    return set(classes)


class Boost:
    """A call of `boost`, and the uses of what it returns."""

    def __init__(self, job: BoostedProgram, call: ast.Call, boosters: list[ast.Call]) -> None:
        self.call, self.boosters = call, boosters
        given = arguments(call, BOOST_ARGUMENTS)
        self.given = {name: value for name, value in given.items() if constant(value) is not None}
        self.trains = "optimizer" in self.given
        self.models = job.uses(call, (0,))
        found = job.uses(call, (1,)) if self.trains else []
        self.optimizers = [use for use in found if not _in_sibling_classes(job.flow, call, use)]


class BoostedProgram:
    """A program that builds a Booster: its files, its plugins, and the uses of each."""

    def __init__(self, project: Project, constructions: list[ast.Call]) -> None:
        self.project, self.flow, self.constructions = project, project.flow, constructions
        self.change = CodeChange(project, constructions[0])
        self.scripts = project.above(module_of(constructions[0]).path)
        """The file that builds the Booster, and those that import it."""
        self.paths = dict.fromkeys(project.below(*self.scripts))
        """Every file that can run in the job."""
        reach = {call: self.uses(call) for call in constructions}
        self.boosters = list(dict.fromkeys(use for uses in reach.values() for use in uses))
        self.boosts = [
            Boost(self, call, [booster for booster in reach if receiver(call) in reach[booster]])
            for call in method_calls(self.boosters, "boost")
        ]
        self.choices = {call: self._plugin_origins(call) for call in constructions}
        made = [each for found in self.choices.values() for each in found if isinstance(each, ast.Call)]
        sources = [*made, *members(self.boosters, "plugin")]
        self.plugins = list(dict.fromkeys(use for each in sources for use in self.uses(each)))
        self.traits: dict[ast.AST, Traits] = {}
        self.gone: set[ast.AST] = set()
        """Code that is removed whole, and so needs no rewrite of its own."""
        self.settled: set[ast.AST] = set()
        """Attributes of the job's objects that have been dealt with."""
        self.tests_class = False
        """Whether the job asks at run time which plugin it has."""

    def uses(self, node: ast.expr, keys: tuple[int, ...] = ()) -> list[ast.expr]:
        return [use for use in self.flow.uses(node, keys) if module_of(use).path in self.paths]

    def is_anothers(self, node: ast.expr) -> bool:
        """Whether the value is made only in files that are no part of this job."""
        return all(module_of(each).path not in self.paths for each, _ in self.flow.origins(node))

    def _plugin_origins(self, booster: ast.Call) -> list[ast.AST]:
        plugin = arguments(booster, BOOSTER_ARGUMENTS).get("plugin")
        if plugin:
            return [node for node, _ in self.flow.origins(plugin)]
        spreads = (keyword.value for keyword in booster.keywords if keyword.arg is None)
        found = [
            node for spread in spreads for node, keys in self.flow.origins(spread, ("plugin",)) if not keys
        ]
        return found or [booster]

    @cached_property
    def modules(self) -> list[Module]:
        """The files that the job's objects reach."""
        returned = (use for boost in self.boosts for use in (*boost.models, *boost.optimizers))
        return list(dict.fromkeys(map(module_of, (*self.boosters, *self.plugins, *returned))))

    @cached_property
    def starts(self) -> list[Start]:
        return starts_of(self.project, self.scripts)

    def is_live(self, node: ast.AST) -> bool:
        return not self.gone or (node not in self.gone and self.gone.isdisjoint(ancestors(node)))

    def live(self, calls: Iterable[ast.Call]) -> list[ast.Call]:
        return [call for call in calls if self.is_live(call)]

    def traits_of(self, boost: Boost) -> list[Traits]:
        found = (each for booster in boost.boosters for each in self.choices[booster])
        return [self.traits[each] for each in found if each in self.traits]

    def may_autocast(self, boost: Boost) -> bool:
        asks = any(map(asks_for_autocast, boost.boosters))
        return asks and any(traits.profile == "ddp" for traits in self.traits_of(boost))

    def support(self, at: ast.AST, name: str) -> str:
        return self.change.support(at, SUPPORT, name)

    def walk(self, scope: ast.AST) -> Iterator[ast.AST]:
        """The live nodes of a function or module."""
        return (node for node in ast.walk(scope) if hasattr(node, "lineno") and self.is_live(node))


def asks_for_autocast(booster: ast.Call) -> bool:
    precision = arguments(booster, BOOSTER_ARGUMENTS).get("mixed_precision")
    spread = any(keyword.arg is None for keyword in booster.keywords)
    return spread or (precision is not None and constant(precision) is not None)
