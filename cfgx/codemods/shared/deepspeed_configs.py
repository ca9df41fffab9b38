"""The configs that a call of `deepspeed.initialize` is known to be given."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.codemods.engine.flow import Flow, FlowEnd
from cfgx.codemods.engine.launches import Start, starts_of
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, constant, dotted, module_of, parent, position
from cfgx.codemods.engine.project import Project
from cfgx.syntax import hjson

INITIALIZE = "deepspeed.initialize"
PARAMETERS = (
    "args",
    "model",
    "optimizer",
    "model_parameters",
    "training_data",
    "lr_scheduler",
    "distributed_port",
    "mpu",
    "dist_init_required",
    "collate_fn",
    "config",
)
_OWN_KEYS = ("train_batch_size", "train_micro_batch_size_per_gpu", "zero_optimization")
_CHANGING = frozenset({"update", "pop", "setdefault", "clear", "popitem"})
_MAX_DEPTH = 6


class Open:
    """A value that is known only at run time. Asking anything of it raises TypeError."""

    def __init__(self, node: ast.expr | None = None) -> None:
        self.node = node

    def _undecided(self, *_: object) -> NoReturn:
        raise TypeError("the value is known only at run time")

    __bool__ = __eq__ = __hash__ = _undecided


class FoundConfig(NamedTuple):
    """A DeepSpeed config that a job may run with, and where it is written."""

    table: dict[Any, Any]
    position: Position
    file: str = ""
    """The JSON file that holds it, if that is on the disk."""
    start: Start | None = None
    node: ast.expr | None = None
    """The dict in the code."""

    def get(self, key: str, default: Any = None) -> Any:
        """The value of a dotted key, which may be `Open`."""
        value: Any = self.table
        for name in key.split("."):
            if not isinstance(value, dict):
                return value if isinstance(value, Open) else default
            if name not in value:
                return value.get(Open, default)
            value = value[name]
        return value

    def may_be(self, key: str, *values: Any, default: Any = None) -> bool:
        value = self.get(key, default)
        return isinstance(value, Open) or value in values

    @property
    def may_offload(self) -> bool:
        section = "zero_optimization"
        return self.may_be(f"{section}.offload_optimizer.device", "cpu", "nvme") or self.may_be(
            f"{section}.cpu_offload", True
        )


def given_to(call: ast.Call) -> dict[str, ast.expr]:
    """The arguments of `deepspeed.initialize` that are not None."""
    given = {
        name: value for name, value in arguments(call, PARAMETERS).items() if constant(value) is not None
    }
    if "config_params" in given:
        given.setdefault("config", given.pop("config_params"))
    return given


def find_configs(project: Project, call: ast.Call) -> list[FoundConfig]:
    """Those that the code holds or names; for one taken at run time, those of the launches and --config."""
    config, path = given_to(call).get("config"), module_of(call).path
    found: list[FoundConfig | None] = []
    for node, keys in project.flow.origins(config) if config else ():
        found.append(None if keys or not isinstance(node, ast.expr) else _in_code(project, node))
    known = [each for each in found if each]
    if not found or len(known) < len(found):
        for start in starts_of(project, project.above(path)):
            known += configs_of_launch(start)
        known += (
            FoundConfig(_load(project, each), Position(each), each)
            for each in project.configs
            if each.endswith("json")
        )
    return known


def _in_code(project: Project, node: ast.expr) -> FoundConfig | None:
    name = constant(node)
    if isinstance(name, str):
        for folder in project.folders_above(os.path.dirname(module_of(node).path)):
            if (path := os.path.normpath(os.path.join(folder, name))) in project:
                try:
                    return FoundConfig(_load(project, path), Position(path), path)
                except CfgxError:
                    return None
    table = _value(project.flow, node, 0)
    return FoundConfig(table, position(node), node=node) if isinstance(table, dict) else None


def _load(project: Project, path: str) -> dict[Any, Any]:
    source = project.files.read(path)
    table: dict[Any, Any] = _opened(hjson.loads(source.text if source else "", path, given=project.given))
    return table


@lru_cache(maxsize=64)  # many launch lines name one config
def _parsed(text: str, path: str) -> Any:
    return hjson.loads(text, path)


def _opened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _opened(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_opened, value))
    return Open() if isinstance(value, Unknown) else value


def configs_of_launch(start: Start) -> Iterator[FoundConfig]:
    words = start.launch.arguments
    flags = (
        word.prefix.partition("=")[0]
        for at, word in enumerate(words)
        if word.prefix.startswith("--")
        and ("config" in word.prefix or any(each.shown.endswith("json") for each in words[at : at + 2]))
    )
    for flag in dict.fromkeys(flags):
        word = start.launch.argument(flag)
        if word is None or not (word.shown.endswith("json") or "config" in flag):
            continue
        written = start.launch.written_file(word)
        path = None if written else start.job.shell.locate(word, start.launch.folder)
        try:
            source = written.source if written else None
            if path:
                source = start.job.files.read(path)
            table = _opened(_parsed(source.text, source.path)) if source else {}
        except CfgxError:
            continue
        if any(key in table for key in _OWN_KEYS):
            yield FoundConfig(table, written.position if written else Position(path or ""), path or "", start)


def _value(flow: Flow, node: ast.expr, depth: int) -> Any:
    """The key `Open` in a dict says that it may have any other key too."""
    (origin, keys), *others = flow.origins(node) or [FlowEnd(node, (0,))]
    if others or keys or depth > _MAX_DEPTH or isinstance(parent(origin), ast.arguments):
        return Open(node)
    if isinstance(origin, ast.Dict):
        pairs = [(constant(key), value) for key, value in zip(origin.keys, origin.values, strict=True)]
    elif isinstance(origin, ast.Call) and dotted(origin.func) == "dict" and not origin.args:
        pairs = [(keyword.arg, keyword.value) for keyword in origin.keywords]
    else:
        return Open(node) if constant(origin) is NOT_CONSTANT or origin is not node else constant(origin)
    table = {key if isinstance(key, str) else Open: _value(flow, value, depth + 1) for key, value in pairs}
    for use in flow.uses(origin):
        _apply_change(table, use)
    return table | {Open: Open()} if Open in table else table


def _apply_change(table: dict[Any, Any], use: ast.AST) -> None:
    """What the code assigns into the dict later is open."""
    above = parent(use)
    if isinstance(above, ast.Attribute) and above.attr in _CHANGING:
        table.update(dict.fromkeys([*table, Open], Open()))
    elif isinstance(above, ast.Subscript) and above.value is use:
        key = constant(above.slice)
        if not isinstance(above.ctx, ast.Load):
            table[key if isinstance(key, str) else Open] = Open()
        elif isinstance(key, str) and isinstance(table.get(key), dict):
            _apply_change(table[key], above)
