"""Writes what takes the place of `deepspeed.initialize`."""

from __future__ import annotations

import ast
from typing import Any

from cfgx.codegen.literals import literal
from cfgx.codemods.deepspeed_to_colossalai.configs import section_wins
from cfgx.codemods.deepspeed_to_colossalai.engines import HELPERS, RESULTS, SUPPORT, EngineCall
from cfgx.codemods.engine.changes import call_code, code, operand
from cfgx.codemods.engine.nodes import (
    Function,
    ancestors,
    block_of,
    constant,
    dotted,
    has_spread,
    is_inside,
    last_name,
    module_of,
    parent,
    scope_of,
    statement_of,
)
from cfgx.codemods.shared.deepspeed_configs import PARAMETERS, Open
from cfgx.codemods.shared.optimizers import HYBRID_ADAM, class_name
from cfgx.codemods.shared.schedulers import SCHEDULES

_BY_HAND = "Migrate this job by hand; `cfgx convert` writes its set-up."
_STATE = (
    "booster",
    "optimizer",
    "lr_scheduler",
    "training_dataloader",
    "accumulation_steps",
    "micro_batch_size",
)
_STATE_OF_SETTINGS = ("precision", "zero_stage", "max_norm")


def rewrite(engine: EngineCall) -> None:
    change, call = engine.change, engine.call
    if cause := _obstacle(engine):
        change.block(call, "initialize", cause, _BY_HAND)
        return
    lines = "\n".join(_SetupWriter(engine).lines())
    if "model" in engine.targets:
        change.replace_statement(call, lines)
    else:
        change.insert_before(call, lines)
        change.replace(call, f"({', '.join(_result(engine, name) for name in RESULTS)})")
    node = engine.configs[0].node if engine.settings else None
    if node and isinstance(parent(node), ast.Assign) and _is_left_unused(engine, node):
        change.remove(node)


def _is_left_unused(engine: EngineCall, config: ast.expr) -> bool:
    module = module_of(config)
    is_private = scope_of(config) is not module.tree or not engine.change.project.importers(module.path)
    return is_private and module is module_of(engine.call) and len(engine.flow.uses(config)) == 2


def _result(engine: EngineCall, name: str) -> str:
    built = {"model": True, "training_dataloader": "training_data" in engine.given}.get(name, engine.trains)
    return engine.variable(name) if built else "None"


def _obstacle(engine: EngineCall) -> str:
    call, given = engine.call, engine.given
    around = [each for each in ancestors(call) if isinstance(each, ast.expr)]
    around = [
        each for each in around if is_inside(each, statement_of(call)) and not isinstance(each, ast.Subscript)
    ]
    if has_spread(call) or "model" not in given or not {"config", "args"} & set(given):
        return "the arguments of deepspeed.initialize are not written out here"
    if around or not isinstance(statement_of(call), ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
        return "deepspeed.initialize is called inside a larger expression"
    for name in sorted({"mpu", *(set(given) - set(PARAMETERS))} & set(given)):
        if engine.flow.value(given[name]) is not None:
            return f"the model is split among ranks by `{name}`, and Booster would have to do that itself"
    return ""


def may_be_none(engine: EngineCall, name: str) -> bool:
    origins = engine.flow.origins(engine.given[name]) if name in engine.given else None
    return origins is None or any(constant(node) is None or isinstance(node, ast.arg) for node, _ in origins)


class _SetupWriter:
    """Writes the Booster set-up that takes the place of one `deepspeed.initialize`."""

    def __init__(self, engine: EngineCall) -> None:
        self.engine, self.change, self.at = engine, engine.change, engine.call
        self.given, self.fixed, self.name = engine.given, engine.settings, engine.variable
        self.model = code(self.given["model"]) if dotted(self.given["model"]) else self.name("model")

    def _helper(self, name: str) -> str:
        return self.change.helper(self.at, HELPERS, name)

    def _support(self, name: str, *arguments: str) -> str:
        return call_code(self.change.support(self.at, SUPPORT, name), self.name("settings"), *arguments)

    def lines(self) -> list[str]:
        engine, name = self.engine, self.name
        lines = [] if self._is_launched() else [f"{self._helper('launch_colossalai')}()"]
        if not dotted(self.given["model"]):
            lines.append(f"{self.model} = {code(self.given['model'])}")
        lines += self._booster()
        if engine.trains:
            lines += [*self._optimizer(), *self._scheduler()]
        lines.append(f"{self._helper('broadcast_weights')}({self.model})")
        boost = f"{name('booster')}.boost"
        if not engine.trains:
            lines.append(f"{name('model')}, *_ = {boost}({self.model})")
        else:
            lines.append(
                f"{name('model')}, {name('optimizer')}, *_ = {boost}({self.model}, {name('optimizer')})"
            )
        plugin = self.fixed["plugin"]["params"] if self.fixed else None
        may_stick = not plugin or (plugin["precision"] == "fp16" and "enable_gradient_accumulation" in plugin)
        if ("overflow" in engine.needs or may_stick) and engine.trains:
            lines.append(f"{self._helper('watch_overflow')}({name('optimizer')})")
        if "training_data" in self.given:
            lines += self._loader()
        unbuilt = (each for each in RESULTS if each in engine.targets and _result(engine, each) == "None")
        return [*lines, *(f"{name(each)} = None" for each in unbuilt), *self._state()]

    def _is_launched(self) -> bool:
        statement = statement_of(self.at)
        earlier = block_of(statement)[: block_of(statement).index(statement)]
        calls = (
            each.value for each in earlier if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call)
        )
        return any(self.engine.flow.name(call.func) == "deepspeed.init_distributed" for call in calls)

    def _booster(self) -> list[str]:
        booster = self.change.symbol(self.at, "colossalai.booster.Booster")
        if self.fixed:
            plugin = self.fixed["plugin"]
            cls = self.change.symbol(self.at, f"colossalai.booster.plugin.{plugin['type']}")
            built = f"{self.name('plugin')} = {call_code(cls, **_keywords(plugin))}"
            return [built, f"{self.name('booster')} = {booster}(plugin={self.name('plugin')})"]
        sources = [operand(self.given["config"])] if "config" in self.given else []
        if "args" in self.given and (
            not sources or any(constant(n) is None for n, _ in self.engine.flow.origins(self.given["config"]))
        ):
            sources.append(f"{operand(self.given['args'])}.deepspeed_config")
        options = {key: literal(value, as_given=True) for key, value in self.engine.options.items()}
        read = call_code(
            self.change.support(self.at, SUPPORT, "read_settings"), " or ".join(sources), **options
        )
        built = f"{self.name('booster')} = {booster}(plugin={self._support('build_plugin')})"
        return [f"{self.name('settings')} = {read}", built]

    def _own(self, name: str, factory_argument: str) -> list[str]:
        """Bind the script's own optimizer or scheduler, which may be a function that builds one."""
        if name not in self.given:
            return []
        given, variable = self.given[name], self.name(name)
        origins = [node for node, _ in self.engine.flow.origins(given)]
        if any(
            isinstance(n, Function | ast.Lambda) or last_name(getattr(n, "func", n)) == "partial"
            for n in origins
        ):
            return [
                f"{variable} = {operand(given) if dotted(given) else f'({code(given)})'}({factory_argument})"
            ]
        return [] if dotted(given) == variable else [f"{variable} = {code(given)}"]

    def _unless_own(self, name: str, own: list[str], built: str) -> list[str]:
        variable = self.name(name)
        if name not in self.given:
            return [f"{variable} = {built}"]
        return [*own, f"if {variable} is None:\n    {variable} = {built}"] if built != "None" else own

    def _optimizer(self) -> list[str]:
        parameters = self.given.get("model_parameters")
        weights = code(parameters) if parameters else f"{self.model}.parameters()"
        own = self._own("optimizer", weights)
        if not may_be_none(self.engine, "optimizer"):
            return own
        if not self.fixed:
            return self._unless_own("optimizer", own, self._support("build_optimizer", weights))
        section = self.fixed["optimizer"]
        if not section or "refused" in section:
            if "optimizer" not in self.given:
                self.change.block(
                    self.at, "optimizer", "neither the script nor the config has an optimizer", _BY_HAND
                )
            return own
        cls = HYBRID_ADAM if section["type"] == "HybridAdam" else f"torch.optim.{section['type']}"
        built = call_code(class_name(self.change, self.at, cls), weights, **_keywords(section))
        return self._unless_own("optimizer", own, built)

    def _scheduler(self) -> list[str]:
        optimizer, variable = self.name("optimizer"), self.name("lr_scheduler")
        own = self._own("lr_scheduler", optimizer)
        wins = section_wins(self.engine) and "lr_scheduler" in self.given
        if not may_be_none(self.engine, "lr_scheduler") and not wins:
            return own
        if not self.fixed:
            built = self._support("build_scheduler", optimizer)
            return (
                [*own, f"{variable} = {built} or {variable}"]
                if wins
                else self._unless_own("lr_scheduler", own, built)
            )
        section = self.fixed["scheduler"]
        if not section or "refused" in section:
            wanted = (
                "lr_scheduler" in {*self.engine.needs, *self.engine.targets}
                or "model" not in self.engine.targets
            )
            return self._unless_own("lr_scheduler", own, "None") if wanted else own
        if section["type"].islower():
            function = self.change.helper(self.at, SCHEDULES, section["type"])
        else:
            function = class_name(self.change, self.at, f"torch.optim.lr_scheduler.{section['type']}")
        built = call_code(function, optimizer, **_keywords(section))
        return [f"{variable} = {built}"] if wins else self._unless_own("lr_scheduler", own, built)

    def _loader(self) -> list[str]:
        """As DeepSpeed's: shuffled, in the same order in every epoch, and read by two workers."""
        data, loader = self.given["training_data"], self.name("training_dataloader")
        dataset = code(data) if dotted(data) else self.name("dataset")
        keywords = {
            "batch_size": self._value("micro_batch_size"),
            "sampler": f"{self.change.symbol(self.at, 'torch.utils.data.DistributedSampler')}({dataset})",
            "num_workers": "2",
            "pin_memory": "True",
        }
        if "collate_fn" in self.given:
            keywords["collate_fn"] = code(self.given["collate_fn"])
        if self._value("drop_last") != "False":
            keywords["drop_last"] = self._value("drop_last")
        built = call_code(self.change.symbol(self.at, "torch.utils.data.DataLoader"), dataset, **keywords)
        lines = [] if dotted(data) else [f"{dataset} = {code(data)}"]
        if any(constant(node) is None for node, _ in self.engine.flow.origins(data)):
            built = f"None if {dataset} is None else {built}"
        return [*lines, f"{loader} = {built}"]

    def _value(self, name: str) -> str:
        if name == "micro_steps":
            return "0"
        if name in RESULTS or name == "booster":
            return self.name(name) if name == "booster" else _result(self.engine, name)
        if not self.fixed:
            return f"{self.name('settings')}.{name}"
        batch = self.fixed["batch"]
        own, other = ("micro", "accumulation") if name == "micro_batch_size" else ("accumulation", "micro")
        if name not in ("micro_batch_size", "accumulation_steps"):
            return _code({**self.fixed, **self.fixed["plugin"]["params"]}[name])
        if batch[own] is not None:
            return _code(batch[own])
        ranks = f"{self.change.package(self.at, 'torch')}.distributed.get_world_size()"
        share = ranks if _code(batch[other]) == "1" else f"({_code(batch[other], tight=True)} * {ranks})"
        return f"{_code(batch['global'], tight=True)} // {share}"

    def _state(self) -> list[str]:
        needed = [name for name in (*_STATE, *_STATE_OF_SETTINGS, "micro_steps") if name in self.engine.needs]
        if self.engine.on_model:
            return [f"{self.name('model')}.{name} = {self._value(name)}" for name in needed]
        return [
            f"{self.name(name)} = {self._value(name)}"
            for name in needed
            if self._value(name) != self.name(name)
        ]


def _keywords(section: dict[str, Any]) -> dict[str, str]:
    return {name: _code(value) for name, value in section["params"].items()}


def _code(value: Any, tight: bool = False) -> str:
    if isinstance(value, Open):
        assert value.node is not None
        return operand(value.node) if tight else code(value.node)
    return literal(value, as_given=True)
