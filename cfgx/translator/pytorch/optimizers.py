"""The optimizer of a script or a config, whichever library's class it is."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks.optimizers import OptimizerClass, optimizer_class
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.native import encode, encode_constructor
from cfgx.translator.reading import Setting

_ALWAYS_GIVEN: tuple[PlanKey, ...] = ("optimizer.name", "optimizer.lr", "optimizer.weight_decay")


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
            unknown = Unknown("cannot find the code that builds the optimizer")
        return put_unseen_optimizer(draft, unknown)
    kind = optimizer_class(value.name)
    chosen = draft.state(value.method, value.name, value.position)
    arguments = CallArguments.of_call(draft, value, kind.table, kind.owner)
    groups = read_groups(
        value.args[0] if value.args else value.kwargs.get("params", value.kwargs.get("model_params"))
    )
    groups.apply(arguments)
    for name, default in kind.own_defaults:
        arguments.default(name, default)
    if kind.adds_eps_before_bias_correction:
        draft.mark(
            chosen,
            "training",
            "this class adds eps before the bias correction, unlike other Adam implementations",
        )
    put_optimizer(draft, kind, chosen, arguments)
    native = encode_constructor(value)
    native.get("kwargs", {}).update(encode(groups.options))
    return {"optimizer": native, "no_decay": put_groups(draft, groups, value.position)}


def put_unseen_optimizer(draft: Draft, unknown: Unknown, *settings: Setting) -> dict[str, Any]:
    """For an optimizer that is built out of sight. Values that the job states all the same stand."""
    for key in _ALWAYS_GIVEN:
        if draft.plan.get(key) is None:
            draft.put(key, unknown, *settings)
    return {"optimizer": encode(unknown), "no_decay": encode(unknown)}


def _is_class(qualified_name: str) -> bool:
    return qualified_name.rpartition(".")[2][:1].isupper()


def put_optimizer(draft: Draft, kind: OptimizerClass, chosen: Setting, arguments: CallArguments) -> None:
    """Put all but the decay groups and clipping. `chosen` is the setting that names the class."""
    draft.put("optimizer.name", kind.algorithm, chosen)
    draft.take("optimizer.lr", arguments["lr"])
    draft.take("optimizer.weight_decay", arguments["weight_decay"])
    if arguments.takes("betas"):
        betas = arguments["betas"]
        draft.put("optimizer.beta1", compute(_of_pair, betas.value, 0), betas)
        draft.put("optimizer.beta2", compute(_of_pair, betas.value, 1), betas)
    if arguments.takes("eps") and kind.algorithm in ("adam", "lamb", "adagrad"):
        draft.take("optimizer.eps", arguments["eps"])
    if arguments.takes("momentum"):
        draft.take("optimizer.momentum", arguments["momentum"])
    _put_decay_mode(draft, kind, chosen, arguments)
    _account_for_strays(draft, kind, arguments)


def _of_pair(pair: Any, index: int) -> Any:
    if len(pair) != 2:
        raise ValueError("betas are two numbers")
    return pair[index]


def _put_decay_mode(draft: Draft, kind: OptimizerClass, chosen: Setting, arguments: CallArguments) -> None:
    if kind.algorithm not in ("adam", "sgd", "adagrad", "lamb", "lion"):
        return
    if isinstance(kind.decoupled, bool):
        draft.put("optimizer.decay_mode", "decoupled" if kind.decoupled else "coupled", chosen)
        return
    switch = arguments[next((name for name in kind.decoupled if name in arguments.stated), kind.decoupled[0])]
    mode = compute(lambda decoupled: "decoupled" if decoupled else "coupled", switch.value)
    draft.put("optimizer.decay_mode", mode, switch)


def _account_for_strays(draft: Draft, kind: OptimizerClass, arguments: CallArguments) -> None:
    owner = schema(arguments.table).get(arguments.owner)
    for name, setting in arguments.stated.items():
        if setting.keys or setting.role or f"{arguments.owner}.{name}" in schema(arguments.table):
            continue
        if owner is None:
            draft.mark(setting, "training", f"an argument of {kind.algorithm}, which only the source has")
        elif kind.ignores_unknown_keywords:
            draft.mark(setting, "inert", f"{kind.owner} silently ignores keywords that it does not know")
            hint = (
                "Its option for decoupled weight decay is called adamw_mode."
                if name == "adam_w_mode"
                else "Remove it."
            )
            message = f"{kind.owner} ignores {name}"
            draft.report("warning", "ignored-setting", message, setting.position, hint, about=(setting.name,))
