"""The plain form: a plugin, a Booster, and a loop that does what the engine did."""

from __future__ import annotations

import ast
from textwrap import indent
from typing import Any

from cfgx.codegen.literals import literal
from cfgx.codemods.deepspeed_to_colossalai import clients
from cfgx.codemods.deepspeed_to_colossalai.configs import fixed_settings, is_literally, section_wins
from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT, EngineCall
from cfgx.codemods.deepspeed_to_colossalai.plainness import ATTRIBUTES, is_plain, results
from cfgx.codemods.engine.changes import call_code, code, operand
from cfgx.codemods.engine.nodes import attribute_of, dotted, module_of, parent, scope_of
from cfgx.codemods.shared.deepspeed_configs import Open
from cfgx.codemods.shared.optimizers import HYBRID_ADAM, class_name
from cfgx.codemods.shared.schedulers import deepspeed_schedule


def plain_settings(engine: EngineCall) -> dict[str, Any] | None:
    """None where the job needs the engine object."""
    settings = fixed_settings(engine, clients.suits_gemini(engine)) if is_plain(engine) else None
    if settings is None or (
        "lr_scheduler" in engine.given and settings["scheduler"] and section_wins(engine)
    ):
        return None
    plugin = settings["plugin"]
    if "torch_autocast" in engine.configs[0].table:
        return None
    # The engine object takes the empty first step of 16 bits without ZeRO.
    if plugin["type"] == "HybridParallelPlugin":
        return None
    if isinstance(plugin["params"]["max_norm"], Open) and plugin["type"] == "TorchDDPPlugin":
        return None
    return settings if _is_plain_section(settings["scheduler"]) else None


def _is_plain_section(scheduler: Any) -> bool:
    """Whether the config has no scheduler, or one whose class is known and that starts at step 0."""
    match scheduler:
        case {"type": str(), "params": dict(params)}:
            return "last_batch_iteration" not in params
        case {"type": str(), **rest}:
            return not rest
    return scheduler is None


class PlainForm:
    """Rewrites one job that `plain_settings` has accepted."""

    def __init__(self, engine: EngineCall, settings: dict[str, Any]) -> None:
        self.engine, self.change, self.at, self.given = engine, engine.change, engine.call, engine.given
        self.settings, self.plugin = settings, settings["plugin"]
        self.accumulates = not is_literally(settings["batch"]["accumulation"], 1)
        self.has_scheduler = "lr_scheduler" in self.given or bool(settings["scheduler"])
        self.model, optimizer, _, scheduler = results(self.at)
        self.optimizer = optimizer or self._variable("optimizer")
        self.scheduler = scheduler or self._variable("lr_scheduler")
        self.booster, self.every, self.count = map(
            self._variable, ("booster", "accumulation_steps", "micro_steps")
        )

    def _variable(self, name: str) -> str:
        given = self.given.get(name)
        return given.id if isinstance(given, ast.Name) else self.change.fresh(self.at, name)

    def rewrite(self) -> None:
        self.change.replace_statement(self.at, "\n".join(self._setup()))
        (backward,), (step,) = self.engine.calls("backward"), self.engine.calls("step")
        loss = f"{operand(backward.args[0])} / {self.every}" if self.accumulates else code(backward.args[0])
        self.change.replace_statement(backward, f"{self.booster}.backward({loss}, {self.optimizer})")
        self.change.replace_statement(step, self._step())
        for member in filter(None, map(attribute_of, self.engine.uses)):
            if member.attr in ATTRIBUTES:
                self.change.replace(member, self._attribute(member))
        config = self.engine.configs[0].node
        assert config is not None
        if isinstance(parent(config), ast.Assign) and self._is_left_unused(config):
            self.change.remove(config)

    def _is_left_unused(self, config: ast.expr) -> bool:
        module = module_of(config)
        is_private = scope_of(config) is not module.tree or not self.change.project.importers(module.path)
        return is_private and module is module_of(self.at) and len(self.engine.flow.uses(config)) == 2

    def _attribute(self, member: ast.Attribute) -> str:
        if member.attr == "device":
            return f"{self.change.symbol(member, 'colossalai.utils.get_current_device')}()"
        if member.attr == "local_rank":
            return f"{self._support('get_local_rank')}()"
        return self._distributed("get_rank" if member.attr == "global_rank" else "get_world_size")

    def _distributed(self, function: str) -> str:
        return f"{self.change.package(self.at, 'torch')}.distributed.{function}()"

    def _support(self, name: str) -> str:
        return self.change.support(self.at, SUPPORT, name)

    def _setup(self) -> list[str]:
        model, kind = code(self.given["model"]), self.plugin["type"]
        started = self.engine.flow.calls(module_of(self.at), "deepspeed.init_distributed")
        is_started = any(
            parent(parent(each)) is scope_of(self.at) and each.lineno < self.at.lineno for each in started
        )
        lines = [] if is_started else [f"{self._support('init_distributed')}()"]
        cls = self.change.symbol(self.at, f"colossalai.booster.plugin.{kind}")
        booster = self.change.symbol(self.at, "colossalai.booster.Booster")
        plugin = self._variable("plugin")
        lines += [f"{plugin} = {call_code(cls, **self._plugin_keywords())}"]
        lines += [f"{self.booster} = {booster}(plugin={plugin})"]
        lines += self._bind(self.optimizer, "optimizer") or [f"{self.optimizer} = {self._optimizer(model)}"]
        if self.has_scheduler:
            lines += self._bind(self.scheduler, "lr_scheduler") or [f"{self.scheduler} = {self._scheduler()}"]
        if "offload_optim_frac" in self.plugin["params"] and not is_literally(
            self.plugin["params"]["max_norm"], 0
        ):
            lines.append(f"{self.optimizer}.register_step_pre_hook({self._support('apply_clipping')})")
        if kind != "TorchDDPPlugin":
            lines.append(f"{self._support('broadcast_weights')}({model})")
        lines.append(f"{self.model}, {self.optimizer}, *_ = {self.booster}.boost({model}, {self.optimizer})")
        if self.accumulates:
            lines += [f"{self.every} = {self._accumulation()}", f"{self.count} = 0"]
        return list(filter(None, lines))

    def _plugin_keywords(self) -> dict[str, str]:
        if self.plugin["type"] == "TorchDDPPlugin":
            return {}
        keywords = _keywords(self.plugin)
        if self.plugin["type"] == "GeminiPlugin" and self.accumulates:
            # A model smaller than one chunk would stay gathered, and then overweight earlier micro-batches.
            keywords.update(enable_gradient_accumulation="True", min_chunk_size_m="0")
        return keywords

    def _bind(self, variable: str, name: str) -> list[str]:
        """The line that gives `variable` the script's own object, which may be empty; else no line."""
        given = self.given.get(name)
        return [] if given is None else ["" if dotted(given) == variable else f"{variable} = {code(given)}"]

    def _optimizer(self, model: str) -> str:
        section, parameters = self.settings["optimizer"], self.given.get("model_parameters")
        cls = HYBRID_ADAM if section["type"] == "HybridAdam" else f"torch.optim.{section['type']}"
        weights = code(parameters) if parameters else f"{model}.parameters()"
        return call_code(class_name(self.change, self.at, cls), weights, **_keywords(section))

    def _scheduler(self) -> str:
        section = self.settings["scheduler"]
        keywords = _keywords(section)
        if own := deepspeed_schedule(self.change, self.at, section["type"]):
            function = self._support(own[0])
            keywords |= {name: value for name, value in own[1].items() if name not in keywords}
        else:
            function = class_name(self.change, self.at, f"torch.optim.lr_scheduler.{section['type']}")
        return call_code(function, self.optimizer, **keywords)

    def _accumulation(self) -> str:
        batch = self.settings["batch"]
        if batch["accumulation"] is not None:
            return _code(batch["accumulation"])
        ranks = self._distributed("get_world_size")
        share = (
            ranks if is_literally(batch["micro"], 1) else f"({_code(batch['micro'], tight=True)} * {ranks})"
        )
        return f"{_code(batch['global'], tight=True)} // {share}"

    def _step(self) -> str:
        lines, limit = [f"{self.optimizer}.step()"], self.plugin["params"]["max_norm"]
        if self.plugin["type"] == "TorchDDPPlugin" and limit:
            lines.insert(0, f"{self.optimizer}.clip_grad_by_norm({_code(limit)})")
        if self.has_scheduler:
            lines.append(f"{self.scheduler}.step()")
        update = "\n".join([*lines, f"{self.optimizer}.zero_grad()"])
        gated = f"{self.count} += 1\nif {self.count} % {self.every} == 0:\n{indent(update, '    ')}"
        return gated if self.accumulates else update


def _keywords(section: dict[str, Any]) -> dict[str, str]:
    return {name: _code(value) for name, value in section.get("params", {}).items()}


def _code(value: Any, tight: bool = False) -> str:
    if isinstance(value, Open):
        assert value.node is not None
        return operand(value.node) if tight else code(value.node)
    return literal(value, as_given=True)
