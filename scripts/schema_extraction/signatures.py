"""The arguments of ColossalAI's, torch's, DeepSpeed's and Transformers' classes and functions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from scripts.schema_extraction.program import Definition, Program, type_of
from scripts.schema_extraction.tables import Entry

_WRAPPERS = (
    "GeminiDDP",
    "ZeroDDP",
    "zero_model_wrapper",
    "zero_optim_wrapper",
    "ZeroOptimizer",
    "GeminiOptimizer",
    "GeminiAdamOptimizer",
    "LowLevelZeroOptimizer",
    "ColoInitContext",
)
# The wrappers moved several times; the first of these that has one is its home in that release.
_WRAPPER_HOMES = (
    "colossalai.nn.optimizer.zero_optimizer",
    "colossalai.nn.optimizer.gemini_optimizer",
    "colossalai.nn.parallel",
    "colossalai.zero",
    "colossalai.zero.gemini.gemini_optimizer",
    "colossalai.utils.model.colo_init_context",
    "colossalai.zero.gemini.colo_init_context",
    "colossalai.legacy.zero.gemini.colo_init_context",
)
_DEEPSPEED_OPTIMIZERS = ("adam", "adagrad", "lamb", "lion")


def arguments(program: Program, owner: str, definition: Definition, skip: int = 0) -> Iterator[Entry]:
    """A row for the callable, then one for each argument after the first `skip`."""
    function = definition
    if isinstance(definition.node, ast.ClassDef):
        if (constructor := program.method(definition, "__init__")) is None:
            return
        function = constructor
    assert isinstance(function.node, ast.FunctionDef)
    signature = function.node.args
    yield Entry((owner,), "callable", marks=("free-form",) if signature.kwarg else ())
    positional = signature.posonlyargs + signature.args
    defaults = [
        *[None] * (len(positional) - len(signature.defaults)),
        *signature.defaults,
        *signature.kw_defaults,
    ]
    pairs = list(zip(positional + signature.kwonlyargs, defaults, strict=True))[function is not definition :]
    for position, (argument, default) in list(enumerate(pairs))[skip:]:
        value = program.value(function.module, default) if default else None
        kind, choices = (
            program.kind(function.module, argument.annotation) if argument.annotation else ("any", [])
        )
        by_keyword = argument in signature.kwonlyargs
        yield Entry(
            (f"{owner}.{argument.arg}",),
            # An unannotated number may be written 0 and still take a fraction.
            kind if kind != "any" else type_of(value).replace("int", "float|int"),
            value,
            choices,
            marks=("required",) * (default is None) + ("keyword-only",) * by_keyword,
            position=None if by_keyword else position,
        )


def colossalai(program: Program) -> list[Entry]:
    owners = {n: d for n, d in program.exports("colossalai.booster.plugin").items() if n.endswith("Plugin")}
    owners |= {n: d for n, d in program.exports("colossalai.initialize").items() if n.startswith("launch")}
    owners |= program.exports("colossalai.nn.optimizer") | program.exports("colossalai.nn.lr_scheduler")
    homes = {
        "Booster": ["colossalai.booster"],
        "FP16TorchMixedPrecision": ["colossalai.booster.mixed_precision"],
        "MoeHybridParallelPlugin": ["colossalai.booster.plugin.moe_hybrid_parallel_plugin"],
        "initialize": ["colossalai.initialize", "colossalai.legacy.initialize"],
        **dict.fromkeys(_WRAPPERS, _WRAPPER_HOMES),
    }
    for name, modules in homes.items():
        if found := next(filter(None, (program.find(module, name) for module in modules)), None):
            owners[name] = found
    owners = {
        n: d for n, d in owners.items() if isinstance(d.node, ast.ClassDef) or n in homes or "launch" in n
    }
    return [entry for name, definition in owners.items() for entry in arguments(program, name, definition)]


def torch(program: Program) -> list[Entry]:
    owners: dict[str, Definition] = {}
    modules = ["torch.optim", *(f"deepspeed.ops.{name}" for name in _DEEPSPEED_OPTIMIZERS)]
    for module in modules:
        owners |= {
            f"{module}.{name}": d
            for name, d in program.exports(module).items()
            if name[0].isupper() and not name.startswith(("Optimizer", "ZenFlow"))
        }
    for module in ("torch.optim.lr_scheduler", "deepspeed.runtime.lr_schedules"):
        exports = program.exports(module).items()
        owners |= {f"{module}.{n}": d for n, d in exports if d.module == module and program.method(d, "step")}
    factories = program.exports("transformers.optimization").items()
    owners |= {f"transformers.{n}": d for n, d in factories if "schedule" in n or n == "Adafactor"}
    entries = []
    for name, definition in owners.items():
        owner, *rest = arguments(program, name, definition)
        defined_as = f"{definition.module}.{name.rpartition('.')[2]}"
        entries += [owner._replace(spellings=tuple(dict.fromkeys([name, defined_as]))), *rest]
    return entries
