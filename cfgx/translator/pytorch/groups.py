"""Which parameters a script spares from weight decay, read from the groups that it builds."""

import operator
from typing import Any, NamedTuple

from cfgx.base.values import Position, Unknown
from cfgx.syntax.python.values import (
    Attribute,
    Call,
    Comprehension,
    Item,
    LoopItem,
    Operation,
    Symbol,
    render,
    settle,
    walk,
)
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.native import encode

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda part, whole: part in whole,
    "not in": lambda part, whole: part not in whole,
    "not": operator.not_,
    "and": lambda *tests: all(tests),
    "or": lambda *tests: any(tests),
    "any": any,
    "all": all,
    "len": len,
}


class Groups(NamedTuple):
    """What an optimizer's parameter groups say beyond its constructor's arguments."""

    spared: str | Unknown
    """As `optimizer.no_decay` of the Plan."""
    names: tuple[str, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012
    """What the decayed group sets over the constructor's arguments."""
    uneven: tuple[str, ...] = ()
    """Options other than the decay that differ between the groups."""
    opaque: bool = False
    """The groups themselves are out of sight, so they may set anything."""

    def apply(self, arguments: CallArguments) -> None:
        """Let the groups' own options win over the constructor's."""
        draft, position = arguments.draft, arguments.position
        for name, value in self.options.items():
            arguments.ignore("the parameter groups set their own", name)
            key = f"{arguments.owner}.{name}"
            label = f"parameter groups.{name}"
            arguments.stated[name] = draft.state(
                label, value, position, schema=arguments.table, schema_key=key
            )
        if self.uneven:
            setting = draft.state("parameter groups (uneven)", list(self.uneven), position)
            draft.mark(
                setting,
                "training",
                "the parameter groups differ in these options; the first group's values are used for all",
            )
        if self.opaque:
            arguments.default("weight_decay", Unknown("the parameter groups may set it", position))


class _TrialParameter(NamedTuple):
    """A made-up parameter, to try a group's tests on."""

    name: str
    ndim: int


class _Undecidable(Exception):
    """The groups follow no rule that the Plan can hold."""


def read_groups(value: Any) -> Groups:
    if _is_every_parameter(value):
        return Groups("none")
    unknown = Unknown(
        f"cannot determine which parameters `{render(value)}` excludes from weight decay",
        getattr(value, "position", None),
    )
    if (
        not isinstance(value, list | tuple)
        or not value
        or not all(isinstance(group, dict) for group in value)
    ):
        return Groups(unknown, opaque=True)
    options = [
        settle({key: item for key, item in group.items() if key not in ("params", "name")}) for group in value
    ]
    sparing = [
        not isinstance(decay := group.get("weight_decay"), Unknown) and decay == 0 for group in options
    ]
    main = next((group for group, spares in zip(options, sparing, strict=True) if not spares), options[0])
    keys = dict.fromkeys(key for group in options for key in group)
    uneven = tuple(
        key
        for key in keys
        if any(
            group.get(key) != main.get(key)
            for group, spares in zip(options, sparing, strict=True)
            if not (spares and key == "weight_decay")
        )
    )
    if all(sparing) or not any(sparing):
        return Groups("none", (), main, uneven)
    try:
        spared, names = _rule([group.get("params") for group in value], sparing)
    except _Undecidable:
        return Groups(unknown, (), main, uneven)
    return Groups(spared, names, main, uneven)


def groups_facts(optimizer: Any, parameters: Any = None) -> dict[str, Any]:
    """For cfgx/checkpoints/recipe.py, from an optimizer's call, or else from the parameters that one gets."""
    if isinstance(optimizer, Call):
        keywords = optimizer.kwargs
        parameters = (
            optimizer.args[0] if optimizer.args else keywords.get("params", keywords.get("model_params"))
        )
    elif optimizer is not None:
        parameters = optimizer
    if parameters is None:
        return {}
    groups = read_groups(parameters)
    listed = parameters if isinstance(parameters, list | tuple) and not groups.opaque else None
    count = None if groups.opaque else len(listed) if listed else 1
    is_pair = count == 2 and groups.spared in ("vectors", "names") and not groups.uneven
    facts = {
        "count": count,
        "code": [
            render(parameters),
            *(repr(p) for p in walk(parameters) if isinstance(p, str | int | float)),
        ],
        "are_plain": count == 1 or is_pair,
        "spared_first": bool(is_pair and listed and settle(listed[0].get("weight_decay")) == 0),
    }
    return {"groups": facts}


def put_groups(draft: Draft, groups: Groups, position: Position | None) -> Any:
    """Put what is spared from decay, and return the rule for the smoke driver."""
    shown = {
        "none": "all decayed",
        "vectors": "vectors spared",
        "names": f"no weight decay on {', '.join(groups.names)}",
    }
    spared = groups.spared
    setting = draft.state(
        "parameter groups", spared if isinstance(spared, Unknown) else shown[spared], position
    )
    spared = draft.put("optimizer.no_decay", spared, setting)
    if groups.names:
        draft.put("optimizer.no_decay_names", groups.names, setting)
    rules = {"none": None, "vectors": {"vectors": True}, "names": {"names": list(groups.names)}}
    return encode(spared) if isinstance(spared, Unknown) else rules[spared]


def _is_every_parameter(value: Any) -> bool:
    if isinstance(value, Call | Operation):
        name, inner = (value.method, value.args) if isinstance(value, Call) else (value.op, value.operands)
        if name in ("list", "filter", "chain") and inner:
            return _is_every_parameter(inner[-1])
        return name in ("parameters", "named_parameters")
    if isinstance(value, Comprehension):
        return not isinstance(value.element, dict) and _is_every_parameter(value.iterable)
    return False


def _rule(members: list[Any], sparing: list[bool]) -> tuple[str, tuple[str, ...]]:
    """Try each rule that the Plan can hold against the groups' own tests, on made-up parameters."""
    parts = [part for member in members for part in walk(member)]
    names = tuple(dict.fromkeys(part for part in parts if isinstance(part, str) and part))
    spellings = ["w", *(f"w.{form}" for name in names for form in (name, f"{name}_x", name.swapcase()))]
    # A bias is always a vector.
    probes = [
        _TrialParameter(name, ndim)
        for name in spellings
        for ndim in ((1,) if "bias" in name.lower() else (1, 2, 3))
    ]
    verdicts = {}
    for probe in probes:
        homes = [spares for member, spares in zip(members, sparing, strict=True) if _holds(member, probe)]
        if len(homes) != 1:
            raise _Undecidable
        verdicts[probe] = homes[0]
    if all(spared == (probe.ndim == 1) for probe, spared in verdicts.items()):
        return "vectors", ()
    if all(spared == any(name in probe.name for name in names) for probe, spared in verdicts.items()):
        return "names", names
    raise _Undecidable


def _holds(member: Any, probe: _TrialParameter) -> bool:
    if isinstance(member, list | tuple):
        return any(_holds(part, probe) for part in member)
    if not isinstance(member, Comprehension) or not _is_every_parameter(member):
        raise _Undecidable
    try:
        return all(_evaluate(condition, probe) for condition in member.conditions)
    except (TypeError, AttributeError) as error:
        raise _Undecidable from error


def _evaluate(value: Any, probe: _TrialParameter) -> Any:
    if isinstance(value, list | tuple):
        return [_evaluate(item, probe) for item in value]
    if isinstance(value, str | int):
        return value
    if isinstance(value, Item) and isinstance(value.owner, LoopItem) and value.key == 0:
        return probe.name
    if isinstance(value, Attribute) and value.name in ("shape", "ds_shape"):
        return (8,) * probe.ndim
    if isinstance(value, Attribute) and value.name in ("requires_grad", "ndim"):
        return value.name == "requires_grad" or probe.ndim
    if isinstance(value, Operation) and value.op in _OPERATORS:
        return _OPERATORS[value.op](*(_evaluate(operand, probe) for operand in value.operands))  # type: ignore[operator]
    if isinstance(value, Call) and value.method in ("dim", "ndimension"):
        return probe.ndim
    if (
        isinstance(value, Call)
        and value.method in ("endswith", "lower")
        and not isinstance(value.owner, Symbol)
    ):
        arguments = [tuple(arg) if isinstance(arg, list) else arg for arg in _evaluate(value.args, probe)]
        return getattr(_evaluate(value.owner, probe), value.method)(*arguments)
    raise _Undecidable
