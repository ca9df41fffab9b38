"""The optimizer of a script or a config, whichever library's class it is."""

from __future__ import annotations

from typing import Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import Arguments
from cfgx.translator.pytorch.native import encode, encode_constructor
from cfgx.translator.reading import Setting


class Kind(NamedTuple):
    name: str
    """As `optimizer.name` of the Plan."""
    table: str
    owner: str
    """The schema's class with the same arguments."""
    decoupled: bool | tuple[str, ...] = False
    """Whether decay is decoupled, or the spellings of the argument that says so."""


_DEEPSPEED_ADAM = Kind("adam", "torch", "deepspeed.ops.adam.FusedAdam", ("adam_w_mode",))
_KINDS = {
    ("torch", "Adam"): Kind("adam", "torch", "torch.optim.Adam", ("decoupled_weight_decay",)),
    ("torch", "AdamW"): Kind("adam", "torch", "torch.optim.AdamW", True),
    ("torch", "SGD"): Kind("sgd", "torch", "torch.optim.SGD"),
    ("torch", "Adagrad"): Kind("adagrad", "torch", "torch.optim.Adagrad"),
    ("apex", "FusedAdam"): _DEEPSPEED_ADAM,
    ("apex", "FusedSGD"): Kind("sgd", "colossalai", "FusedSGD"),
    ("apex", "FusedLAMB"): Kind("lamb", "colossalai", "FusedLAMB", ("adam_w_mode",)),
    ("deepspeed", "FusedAdam"): _DEEPSPEED_ADAM,
    ("deepspeed", "DeepSpeedCPUAdam"): Kind(
        "adam", "torch", "deepspeed.ops.adam.DeepSpeedCPUAdam", ("adamw_mode",)
    ),
    ("deepspeed", "DeepSpeedCPUAdagrad"): Kind(
        "adagrad", "torch", "deepspeed.ops.adagrad.DeepSpeedCPUAdagrad"
    ),
    ("deepspeed", "FusedLamb"): Kind("lamb", "torch", "deepspeed.ops.lamb.FusedLamb", True),
    ("deepspeed", "FusedLion"): Kind("lion", "torch", "deepspeed.ops.lion.FusedLion", True),
    ("deepspeed", "DeepSpeedCPULion"): Kind("lion", "torch", "deepspeed.ops.lion.DeepSpeedCPULion", True),
    ("colossalai", "HybridAdam"): Kind("adam", "colossalai", "HybridAdam", ("adamw_mode",)),
    ("colossalai", "CPUAdam"): Kind("adam", "colossalai", "CPUAdam", ("adamw_mode",)),
    ("colossalai", "FusedAdam"): Kind("adam", "colossalai", "FusedAdam", ("adamw_mode", "adam_w_mode")),
    ("colossalai", "FusedSGD"): Kind("sgd", "colossalai", "FusedSGD"),
    ("colossalai", "FusedLAMB"): Kind("lamb", "colossalai", "FusedLAMB", ("adam_w_mode",)),
    ("colossalai", "Lamb"): Kind("lamb", "colossalai", "Lamb", True),
    ("transformers", "AdamW"): Kind("adam", "torch", "torch.optim.AdamW", True),
}
_OLD_TRANSFORMERS_DEFAULTS = {"eps": 1e-6, "weight_decay": 0.0}


def kind_of(qualified_name: str) -> Kind:
    """What a class computes. One that is not known keeps its own name."""
    package, name = qualified_name.partition(".")[0], qualified_name.rpartition(".")[2]
    if (package, name) in _KINDS:
        return _KINDS[package, name]
    if package == "colossalai":
        return Kind(name.lower(), "colossalai", name)
    if package == "torch":
        return Kind(name.lower(), "torch", f"torch.optim.{name}")
    # A project's own `AdamW` need not be Adam, so it must not pass for the Plan's `adam` or `sgd`.
    return Kind(qualified_name, "torch", qualified_name)


def read_optimizer(draft: Draft, value: Any) -> dict[str, Any]:
    """Put the optimizer that `value` builds, and return it for the smoke driver."""
    from cfgx.syntax.python.values import Call, Class, Symbol, settle
    from cfgx.translator.pytorch.groups import put_groups, read_groups

    if (
        not isinstance(value, Call)
        or not isinstance(value.callee, Symbol | Class)
        or not _is_class(value.name)
    ):
        unknown = settle(value)
        if not isinstance(unknown, Unknown):
            unknown = Unknown("the optimizer is built elsewhere")
        return put_unseen_optimizer(draft, unknown)
    kind = kind_of(value.name)
    chosen = draft.state(value.method, value.name, value.position)
    arguments = Arguments.of_call(draft, value, kind.table, kind.owner)
    groups = read_groups(
        value.args[0] if value.args else value.kwargs.get("params", value.kwargs.get("model_params"))
    )
    groups.apply(arguments)
    if value.name.startswith("transformers.") and value.method == "AdamW":
        for name, default in _OLD_TRANSFORMERS_DEFAULTS.items():
            arguments.default(name, default)
        draft.mark(
            chosen, "training", "this class adds eps before the bias correction, as no other Adam does"
        )
    put_optimizer(draft, kind, chosen, arguments)
    native = encode_constructor(value)
    native.get("kwargs", {}).update(encode(groups.options))
    return {"optimizer": native, "no_decay": put_groups(draft, groups, value.position)}


def put_unseen_optimizer(draft: Draft, unknown: Unknown, *settings: Setting) -> dict[str, Any]:
    """For an optimizer that is built out of sight. Values that the job states all the same stand."""
    for key in ("optimizer.name", "optimizer.lr", "optimizer.weight_decay"):
        if draft.plan.get(key) is None:
            draft.put(key, unknown, *settings)
    return {"optimizer": encode(unknown), "no_decay": encode(unknown)}


def _is_class(qualified_name: str) -> bool:
    return qualified_name.rpartition(".")[2][:1].isupper()


def put_optimizer(draft: Draft, kind: Kind, chosen: Setting, arguments: Arguments) -> None:
    """Put all but the decay groups and clipping. `chosen` is the setting that names the class."""
    draft.put("optimizer.name", kind.name, chosen)
    draft.take("optimizer.lr", arguments["lr"])
    draft.take("optimizer.weight_decay", arguments["weight_decay"])
    if arguments.takes("betas"):
        for index in (0, 1):
            beta = compute(
                lambda betas, at: betas[at] if len(betas) == 2 else float(""), arguments["betas"].value, index
            )
            draft.put(f"optimizer.beta{index + 1}", beta, arguments["betas"])
    if arguments.takes("eps") and kind.name in ("adam", "lamb", "adagrad"):
        draft.take("optimizer.eps", arguments["eps"])
    if arguments.takes("momentum"):
        draft.take("optimizer.momentum", arguments["momentum"])
    _put_decay_mode(draft, kind, chosen, arguments)
    _account_for_strays(draft, kind, arguments)


def _put_decay_mode(draft: Draft, kind: Kind, chosen: Setting, arguments: Arguments) -> None:
    if kind.name not in ("adam", "sgd", "adagrad", "lamb", "lion"):
        return
    if isinstance(kind.decoupled, bool):
        draft.put("optimizer.decay_mode", "decoupled" if kind.decoupled else "coupled", chosen)
        return
    switch = arguments[next((name for name in kind.decoupled if name in arguments.stated), kind.decoupled[0])]
    mode = compute(lambda decoupled: "decoupled" if decoupled else "coupled", switch.value)
    draft.put("optimizer.decay_mode", mode, switch)


def _account_for_strays(draft: Draft, kind: Kind, arguments: Arguments) -> None:
    owner = schema(arguments.table).get(arguments.owner)
    for name, setting in arguments.stated.items():
        if setting.keys or setting.role or f"{arguments.owner}.{name}" in schema(arguments.table):
            continue
        if owner is None:
            draft.mark(setting, "training", f"an argument of {kind.name}, which only the source has")
        elif kind.owner == "HybridAdam":
            draft.mark(setting, "inert", "HybridAdam swallows keywords that it does not know")
            hint = (
                "Its switch for decoupled decay is spelt adamw_mode."
                if name == "adam_w_mode"
                else "Remove it."
            )
            draft.report("warning", "ignored-setting", f"HybridAdam ignores {name}", setting.position, hint)
