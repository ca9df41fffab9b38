"""What a config says only by convention: the library never reads it, and train scripts usually do."""

from __future__ import annotations

import re
from typing import Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown
from cfgx.frameworks.optimizers import optimizer_class
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.python.values import SPREAD, Call, Class, Parameter, Symbol, render, settle
from cfgx.translator.driver_input import EncodedCall
from cfgx.translator.gpc.config import GpcConfig
from cfgx.translator.gpc.driver_input import GpcInput
from cfgx.translator.objective import GPT_CLASS
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.native import encode
from cfgx.translator.pytorch.optimizers import put_optimizer
from cfgx.translator.pytorch.schedulers import read_scheduler

Spellings = dict[PlanKey, tuple[str, ...]]
"""The names that configs give each key, in lower case, for constants of either case."""

OPTIMIZER: Spellings = {
    "optimizer.lr": ("learning_rate", "lr", "base_lr", "max_lr", "hyperparameter.lr"),
    "optimizer.weight_decay": ("weight_decay", "wd", "hyperparameter.weight_decay"),
    "optimizer.momentum": ("momentum",),
    "optimizer.beta1": ("beta1", "adam_beta1"),
    "optimizer.beta2": ("beta2", "adam_beta2"),
    "optimizer.eps": ("eps", "adam_eps"),
}
RUN: Spellings = {
    "run.steps": ("train_iters", "train_steps", "max_steps", "num_steps", "total_steps", "max_iters"),
    "run.epochs": ("num_epochs", "epochs", "epoch", "max_epochs", "num_epoch", "hyperparameter.num_epochs"),
    "run.seed": ("seed",),
}
_MODEL: Spellings = {
    "model.layers": ("num_layers", "depth", "n_layer", "n_layers", "num_layer", "num_hidden_layers"),
    "model.hidden": ("hidden_size", "dim", "hidden_dim", "d_model", "n_embd", "embed_dim"),
    "model.heads": ("num_heads", "num_attention_heads", "n_head", "n_heads", "nheads", "heads"),
    "model.ffn": ("intermediate_size", "ffn_hidden_size", "dim_feedforward"),
    "model.vocab": ("vocab_size",),
    "model.max_positions": ("max_position_embeddings", "n_positions"),
    "model.sequence": ("seq_len", "seq_length", "sequence_length", "max_seq_len", "max_seq_length"),
}
SCHEDULE = lazy_pattern(
    r"(?i)warm_?up|^decay_|(?:^|_)(?:min(?:imum)?|start|first|end)_l(?:r|earning)|lr_(?:drop|decay)|milestones"
)
RECOMPUTE = lazy_pattern(
    r"(?i)(?:use_|enable_)?(?:(?:activations?|act|grad(?:ient)?)_)?(?:checkpoint(?:ing)?|ckpt|recompute)(?:_activations?)?"
)
_TORCH_OPTIMIZERS = ("Adam", "AdamW", "SGD", "Adagrad", "RMSprop")


def find(config: GpcConfig, spellings: tuple[str, ...], *prefixes: str) -> list[Any]:
    """The settings with one of these names in either case, best first."""
    by_name = {path.lower(): leaf for path, leaf in config.leaves.items()}
    names = (prefix + spelling for prefix in prefixes or ("",) for spelling in spellings)
    return [by_name[name] for name in names if name in by_name]


def read_constants(config: GpcConfig, table: Spellings) -> None:
    """Fill the keys that nothing better has settled."""
    draft = config.draft
    for key, spellings in table.items():
        for leaf in find(config, spellings)[:1]:
            if draft.plan.get(key) is None or draft.origins[key].kind == "given":
                draft.take(key, leaf)


def read_model(config: GpcConfig) -> None:
    draft = config.draft
    for key, spellings in _MODEL.items():
        # DEPTH is also what the tensor mode 2.5d calls its depth.
        leaves = [
            leaf
            for leaf in find(config, spellings, "model.", "")
            if isinstance(leaf.value, int | Unknown)
            and not any(fed.name.startswith("parallel.") for fed in config.fed_by(leaf.name))
        ]
        if leaves:
            draft.take(key, leaves[0])
            draft.link(key, *(leaf for leaf in leaves if leaf.value == leaves[0].value))
    switches = [
        leaf
        for prefix in ("model.", "")
        for path, leaf in config.leaves.items()
        if RECOMPUTE.fullmatch(path.removeprefix(prefix)) and isinstance(leaf.value, int | float | Unknown)
    ]
    if switches and draft.plan.recompute.mode is None:
        value = switches[0].value
        mode = "full" if value else "none"
        draft.put("recompute.mode", value if isinstance(value, Unknown) else mode, switches[0])
    draft.link("recompute.mode", *switches)
    kind = config.leaves.get("model.type")
    if kind is not None and re.search(r"(?i)gpt", render(config.raw.get("model.type"))):
        draft.mark(kind, "own", topic=GPT_CLASS)
    for leaf in config.under("model"):
        if not leaf.keys and re.search(r"dtype|fuse|flash|device", leaf.name):
            draft.mark(leaf, "speed")
    config.mark("model", "own", topic="model")
    for section in ("loss", "loss_fn"):
        _read_loss(config, section)


def _read_loss(config: GpcConfig, section: str) -> None:
    table = config.raw.get(section)
    if isinstance(table, Table) and table.get("label_smoothing"):
        config.mark(section, "training", "the output's loss has no label smoothing", topic="loss")
    elif isinstance(table, Table) and re.search(r"GPT|(?<!M)LM|vocab", render(table.get("type"))):
        config.draft.put("objective.kind", "next-token", *config.under(section))
    else:
        config.mark(section, "own", topic="loss")


def read_optimizer_section(config: GpcConfig) -> GpcInput:
    """`optimizer = dict(type=..., ...)`, and the constants for what that leaves open."""
    draft, section = config.draft, config.raw.get("optimizer")
    if isinstance(section, Table):
        values = _arguments(section)
        name = _class_name(section.get("type"), "torch.optim", "colossalai.nn.optimizer")
        if name is not None:
            return _read_optimizer_class(config, name, values, SPREAD in section)
        for key in OPTIMIZER:
            if leaf := config.first(key):
                draft.take(key, leaf)
    read_constants(config, OPTIMIZER)
    unknown = Unknown("the config does not show the optimizer's class", config.position)
    draft.put("optimizer.name", unknown, *filter(None, [config.first("optimizer.type", "optimizer")]))
    config.mark("optimizer", "training", "it is an argument of an optimizer that was not found")
    return {"optimizer": encode(unknown), "no_decay": encode(unknown)}


def _read_optimizer_class(config: GpcConfig, name: str, values: Table, spread: bool) -> GpcInput:
    draft, kind, chosen = config.draft, optimizer_class(name), config.leaves["optimizer.type"]
    hidden = Unknown("it may come from a `**` in the optimizer's dict", chosen.position) if spread else None
    release = draft.release if kind.table == "colossalai" else None
    arguments = CallArguments(draft, "optimizer", kind.table, kind.owner, settle(values), release, hidden)
    config.leaves.update({setting.name: setting for setting in arguments.stated.values()})
    put_optimizer(draft, kind, chosen, arguments)
    spared = draft.put("optimizer.no_decay", "none", chosen)
    if draft.plan.optimizer.weight_decay != 0 and draft.origins["optimizer.no_decay"].kind != "given":
        message = (
            "the train script was not read, so cfgx assumes that weight decay applies to every parameter"
        )
        hint = (
            "If the script applies no weight decay to biases and norms, give --set "
            "optimizer.no_decay=vectors."
        )
        draft.assume(message, chosen.position, hint)
    call: EncodedCall = {"call": name, "args": [], "kwargs": encode(values)}
    return {
        "optimizer": call if hidden is None else encode(hidden),
        "no_decay": {"vectors": True} if spared == "vectors" else None,
    }


def read_scheduler_section(config: GpcConfig) -> Any:
    """`lr_scheduler = dict(type=..., ...)`. Without one, the config does not show the schedule."""
    draft = config.draft
    path = next((name for name in ("lr_scheduler", "scheduler") if name in config.raw), "")
    section = config.raw.get(path)
    library = "colossalai.nn.lr_scheduler"
    name = _class_name(section.get("type"), library, library) if isinstance(section, Table) else None
    if not isinstance(section, Table) or name is None or SPREAD in section:
        unknown = Unknown("a config alone does not show the schedule; give the train script", config.position)
        return read_scheduler(draft, unknown)
    position, values = config.where(path) or Position(""), _arguments(section)
    by_epoch = values.pop("by_epoch", None)
    if not isinstance(by_epoch, bool):
        lengths = [values.get(length) for length in ("total_steps", "T_max")]
        by_epoch = draft.plan.run.epochs is not None and (
            draft.plan.run.steps is None and (draft.plan.run.epochs in lengths or lengths == [None, None])
        )
        unit = "epoch" if by_epoch else "optimizer step"
        draft.assume(f"cfgx assumes that the scheduler is stepped once for each {unit}", position)
    before = set(draft.settings)
    native = read_scheduler(
        draft, Call(Symbol(name), [Parameter("optimizer")], values, position), 1, by_epoch
    )
    # The scheduler's reader has recorded the same settings under its class's name.
    if set(draft.settings) - before:
        for leaf in config.under(path):
            del draft.settings[leaf.name], config.leaves[leaf.name]
    return encode(draft.get("schedule.hold")) if draft.has("schedule.hold") else native


def _arguments(section: Table) -> Table:
    values = Table(section.position)
    for key, value in section.items():
        if isinstance(key, str) and key != "type":
            values.put(key, value, section.where(key))
    return values


def _class_name(value: Any, torch_module: str, own_module: str) -> str | None:
    """The qualified name of a class, which early releases let a config name by a string."""
    if isinstance(value, Symbol | Class):
        return value.name
    if isinstance(value, str) and value in _TORCH_OPTIMIZERS:
        return f"{torch_module}.{value}"
    return f"{own_module}.{value}" if isinstance(value, str) and value in schema("colossalai") else None
