"""Optimizers and schedulers built from a side's statically read arguments, by their real constructors."""

from __future__ import annotations

import ast
import builtins
import importlib
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch

from . import verdict
from .protocol import STAND_IN_OPTIMIZER, CannotRun, Facts, Miniature, RealScheduler

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput, EncodedCall

# Reading a job never runs it, so only these can be named: classes, constants and schedule factories.
_PLACES = (
    "torch.optim.",
    "torch.distributed.fsdp.",
    "deepspeed.ops.",
    "deepspeed.runtime.lr_schedules.",
    "colossalai.",
    "transformers.",
    "apex.optimizers.",
)
_CONSTRUCTORS = (
    "torch.optim.",
    "torch.distributed.fsdp.",
    "deepspeed.ops.adam.",
    "deepspeed.ops.adagrad.",
    "deepspeed.ops.lamb.",
    "deepspeed.ops.lion.",
    "deepspeed.runtime.lr_schedules.",
    "colossalai.nn.optimizer.",
    "colossalai.nn.lr_scheduler.",
    "colossalai.booster.",
    "colossalai.shardformer.shard.grad_ckpt_config.",
    "colossalai.legacy.zero.shard_utils.",
    "transformers.optimization.",
    "apex.optimizers.",
)
_ARITHMETIC = ("abs", "bool", "float", "int", "len", "max", "min", "pow", "range", "round", "sum")


def is_unknown(value: Any) -> bool:
    """Whether anything in an encoded value is unknown."""
    if isinstance(value, dict):
        return "unknown" in value or any(map(is_unknown, value.values()))
    return isinstance(value, list) and any(map(is_unknown, value))


def resolve(name: str) -> Any:
    """The object behind a qualified name in one of the frameworks."""
    parts = name.split(".")
    if parts[0] == "torch" and len(parts) == 2 and isinstance(getattr(torch, parts[1], None), torch.dtype):
        return getattr(torch, parts[1])
    if not name.startswith(_PLACES) or any(part.startswith("__") for part in parts):
        raise CannotRun(f"{name} is not a part of a framework that cfgx runs")
    try:
        return _look_up(parts)
    except ImportError as error:
        if parts[0] == "colossalai":
            with suppress(ImportError):
                found = _look_up([parts[0], "legacy", *parts[1:]])
                verdict.note(f"{name} was taken from colossalai.legacy, where it has been since 0.3.3")
                return found
        raise CannotRun(f"{name} is not installed ({error})") from error


def _look_up(parts: list[str]) -> Any:
    found = importlib.import_module(parts[0])
    for count, part in enumerate(parts[1:], 2):
        found = (
            getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:count]))
        )
    return found


def constructor(name: str) -> Any:
    found = resolve(name)
    if not callable(found) or not f"{getattr(found, '__module__', '')}.".startswith(_CONSTRUCTORS):
        raise CannotRun(f"{name} is not an optimizer, a scheduler or a plugin that cfgx runs")
    return found


def decode(value: Any) -> Any:
    """An encoded value with its calls made and its symbols looked up."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "unknown" in value:
        raise CannotRun(f"a value is not known: {value['unknown']}")
    if "symbol" in value:
        return resolve(value["symbol"])
    if "call" in value:
        return call({"call": value["call"], "args": value.get("args", []), "kwargs": value.get("kwargs", {})})
    return {key: decode(item) for key, item in value.items()}


def call(encoded: EncodedCall, *first: Any, **overrides: Any) -> Any:
    """Make an encoded call, with `first` before its own arguments."""
    kwargs = {key: decode(item) for key, item in encoded.get("kwargs", {}).items() if key not in overrides}
    if isinstance(kwargs.get("betas"), list):
        kwargs["betas"] = tuple(kwargs["betas"])
    args = decode(encoded.get("args", []))
    if encoded["call"].endswith(".get_scheduler") and first:  # the one factory that takes the name first
        return constructor(encoded["call"])(*args[:1], optimizer=first[0], **_named(args[1:]), **kwargs)
    return constructor(encoded["call"])(*first, *args, **kwargs, **overrides)


def _named(steps: list[Any]) -> dict[str, Any]:
    return dict(zip(("num_warmup_steps", "num_training_steps"), steps, strict=False))


def unknowns(native: DriverInput) -> list[str]:
    """For `Facts.unknown`: the client objects that have to be stood in for."""
    unknown = []
    if is_unknown(native.get("optimizer")) or is_unknown(native.get("no_decay")):
        unknown.append("optimizer")
    if is_unknown(native.get("scheduler")):
        unknown.append("schedule")
    return unknown


def groups(native: DriverInput, named: Iterable[tuple[str, Any]]) -> list[dict[str, Any]]:
    """The parameter groups that the script makes of (name, parameter) pairs."""
    rule = native.get("no_decay")
    rule = {} if not rule or is_unknown(rule) else rule
    decayed: list[Any] = []
    spared: list[Any] = []
    for name, parameter in named:
        by_name = any(part in name for part in rule.get("names", ()))
        (spared if by_name or (rule.get("vectors") and parameter.ndim < 2) else decayed).append(parameter)
    made: list[dict[str, Any]] = [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]
    return [group for group in made if group["params"]]


def stand_in_optimizer(parameters: Iterable[Any], kind: Any = torch.optim.AdamW) -> Any:
    return kind(parameters, **STAND_IN_OPTIMIZER)


def stand_in_scheduler(optimizer: Any) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1.0)


def build_optimizer(
    native: DriverInput, named: Iterable[tuple[str, Any]], mini: Miniature | None = None
) -> Any:
    """The script's optimizer, the stand-in where that is unknown or `mini` asks for it, or None."""
    if "optimizer" in unknowns(native) or (mini and mini.stand_in_optimizer):
        return stand_in_optimizer(parameter for _, parameter in named)
    encoded = native.get("optimizer")
    return call(encoded, groups(native, named)) if encoded else None


def build_scheduler(native: DriverInput, optimizer: Any, mini: Miniature | None = None) -> Any:
    """The script's scheduler, the stand-in where that is unknown or `mini` asks for it, or None."""
    if "schedule" in unknowns(native) or (mini and mini.stand_in_schedule):
        return stand_in_scheduler(optimizer)
    encoded = native.get("scheduler")
    if encoded and "source" in encoded:
        return torch.optim.lr_scheduler.LambdaLR(optimizer, _factor(encoded["source"]))
    if encoded and encoded.get("before_torch"):
        _start_cosines_at_their_peak()
    return call(encoded, optimizer) if encoded else None


def _start_cosines_at_their_peak() -> None:
    """Before 2.8, torch's cosine kept the rate at its step 0 however often it was asked for it."""
    kind = torch.optim.lr_scheduler.CosineAnnealingLR
    get_lr = kind.get_lr

    def at_the_peak_first(self: Any) -> Any:
        return get_lr(self) if self.last_epoch else [group["lr"] for group in self.optimizer.param_groups]

    kind.get_lr = at_the_peak_first
    verdict.gap("cfgx made its cosine start as on torch before 2.8; the installed torch overshoots")


def _factor(source: str) -> Any:
    """The function `factor` of a text that holds arithmetic and nothing else."""
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if ast.unparse(node) != "import math"]
    for node in ast.walk(tree):
        beyond_math = isinstance(node, ast.Attribute) and (
            ast.unparse(node.value) != "math" or node.attr.startswith("_")
        )
        if beyond_math or isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef)):
            raise CannotRun("the schedule's function is more than arithmetic")
    scope: dict[str, Any] = {"__builtins__": {name: getattr(builtins, name) for name in _ARITHMETIC}}
    scope["math"] = math
    exec(compile(tree, "<schedule>", "exec"), scope)
    return scope["factor"]


def advance(scheduler: Any, steps: int) -> None:
    """Step a torch-style scheduler so many times, or jump there if its rate depends on its count alone."""
    if scheduler is None or steps <= 0:
        return
    if steps > 1:
        if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            scheduler.last_epoch += steps - 1
            steps = 1
        elif hasattr(scheduler, "last_batch_iteration"):
            scheduler.last_batch_iteration += steps - 1
            steps = 1
    for _ in range(steps):
        scheduler.step()


def rate(optimizer: Any) -> float:
    return float(optimizer.param_groups[0]["lr"])


def schedule(optimizer: Any, scheduler: Any, calls_per_step: int = 1) -> RealScheduler:
    return RealScheduler(lambda: rate(optimizer), lambda steps: advance(scheduler, steps * calls_per_step))


def describe_optimizer(facts: Facts, optimizer: Any) -> None:
    """Fill in the facts that a live, unwrapped optimizer holds."""
    name = type(optimizer).__name__
    group = {**getattr(optimizer, "defaults", {}), **optimizer.param_groups[0]}
    families = ("adamax", "nadam", "radam", "adam", "lamb", "lion", "adagrad", "sgd")
    facts.optimizer = next((family for family in families if family in name.lower()), name.lower())
    facts.optimizer_class = name
    facts.betas = [float(beta) for beta in group["betas"]] if "betas" in group else None
    facts.eps = float(group["eps"]) if isinstance(group.get("eps"), (int, float)) else None
    facts.momentum = float(group["momentum"]) if "momentum" in group else None
    facts.weight_decay = max(float(each.get("weight_decay", 0.0)) for each in optimizer.param_groups)
    if facts.optimizer == "adam":
        switches = [
            getattr(optimizer, key) for key in ("adam_w_mode", "adamw_mode") if hasattr(optimizer, key)
        ]
        by_default = "adamw" in name.lower() or group.get("decoupled_weight_decay", False)
        facts.decoupled = bool(switches[0] if switches else by_default)
