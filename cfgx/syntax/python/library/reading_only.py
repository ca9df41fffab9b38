"""The calls that are known to leave their arguments as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.python.tracing import leaves
from cfgx.syntax.python.values import Attribute, Call, Class, Item, Symbol

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_PACKAGES = frozenset(
    {"abc", "argparse", "ast", "collections", "contextlib", "copy", "csv", "dataclasses", "datetime", "enum"}
    | {"functools", "glob", "hashlib", "inspect", "itertools", "json", "logging", "math", "os", "pathlib"}
    | {"pickle", "pprint", "random", "re", "shlex", "shutil", "statistics", "string", "subprocess", "sys"}
    | {"textwrap", "time", "types", "typing", "warnings"}
    | {"bitsandbytes", "clearml", "comet_ml", "datasets", "diffusers", "easydict", "einops", "evaluate"}
    | {"hjson", "loguru", "matplotlib", "mlflow", "omegaconf", "pandas", "peft", "rich", "safetensors"}
    | {"sklearn", "swanlab", "tabulate", "tensorboardX", "timm", "titans", "toml", "torchvision", "tqdm"}
    | {"trl", "wandb", "yaml"}
)
# The few functions of those packages, of the frameworks and of the builtins that do change an argument.
_CHANGES = lazy_pattern(
    r"shuffle|\w+_object_list|(?:all_)?gather_object|validate_\w*args|parse_\w*args|__\w+attr__"
    r"|ChainMap"  # What is later set through it is set in the dicts that it was given.
)
_REPORTS = lazy_pattern(
    r"(?:\w+_)?(?:p?print|log|show)(?:_\w+)?|debug|info|warn(?:ing)?|error|write(?:lines|rows?)?|dumps?"
    r"|add_(?:scalars?|text|hparams)|set_postfix|save_checkpoint"
)
# Most scripts hand their arguments to such code, which is there to return something else.
_BUILDS = lazy_pattern(
    r"(?:build|create|get|load|make)_\w*"
    r"(?:model|data|dataset|loader|tokenizer|collator|sampler|optimizer|scheduler|logger)s?(?:_module)?"
    r"|\w*(?:Callback|Collator|Dataset|Trainer)"
)


def only_reads(ev: Evaluator, callee: Any) -> bool:
    """Whether a callee that is not in sight is a known library's, or is named as one that only reads."""
    name = callee.name.rpartition(".")[2] if isinstance(callee, Symbol | Attribute) else ""
    return not _CHANGES.fullmatch(name) and (
        bool(_REPORTS.fullmatch(name) or _BUILDS.fullmatch(name)) or is_of_library(ev, callee)
    )


def is_of_library(ev: Evaluator, value: Any, depth: int = 0) -> bool:
    """Whether it is a builtin, a known library's name, or something that one of those returned."""
    if depth > 12:
        return False
    for leaf in leaves(value):
        match leaf:
            case Symbol(name=name):
                package, dot, _ = name.partition(".")
                is_known = not dot or package in _PACKAGES or package in ev.inputs.libraries
            case Attribute(owner=inner) | Item(owner=inner) | Call(callee=inner):
                is_known = is_of_library(ev, inner, depth + 1)
            case Class():
                is_known = all(is_of_library(ev, base, depth + 1) for base in leaf.bases)
            case _:
                is_known = leaf is None or isinstance(leaf, str)
        if not is_known:
            return False
    return True
