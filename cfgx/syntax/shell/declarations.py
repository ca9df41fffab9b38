"""`declare`, `local`, `export`, `readonly` and `unset`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.assignments import Assigner
from cfgx.syntax.shell.nodes import Assignment, Literal
from cfgx.syntax.shell.state import Array, Value
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, known, size

_DECLARED = lazy_pattern(r"([A-Za-z_]\w*)(?:\[([^]]+)\])?(\+?=|\Z)", re.A)
_ATTRIBUTES = frozenset("iulnr")
_MODELLED = _ATTRIBUTES | set("aAgxt-")


def declare(shell: Assigner, fields: Sequence[Text | Assignment]) -> Number:
    command, *items = fields
    keyword = "" if isinstance(command, Assignment) else flat(command)
    options = [flat(item) for item in items if not isinstance(item, Assignment) and _is_option(item)]
    on, off = ({letter for each in options if each[0] == sign for letter in each[1:]} for sign in "-+")
    if "f" in on and (keyword == "export" or "x" in on):
        for item in items:
            if not isinstance(item, Assignment):
                shell.export(f"{flat(item)}()")
        return 0
    if on & set("fFp") or len(options) == len(items):
        shell.emit(shell.unknowable(f"it is the output of `{keyword}`", keyword))
        doubt = Unknown(f"it depends on what `{keyword}` finds", shell.position)
        return doubt if on & set("fFp") else 0
    if keyword == "export":
        on, off = (on - {"n"}, {"x"}) if "n" in on else (on | {"x"}, off)
    on |= {"r"} if keyword == "readonly" else set()
    is_local = keyword in ("local", "declare", "typeset") and "g" not in on
    # Bash expands every word before it assigns any, so `export A=1 B=$A` gives B the earlier A.
    declared = [each for item in items if (each := _declared(shell, item, "A" in on))]
    status = 0
    for name, node, value in declared:
        if is_local and not shell.has_attribute(name, "r"):
            shell.hide(name)
        if "n" not in on | off and isinstance(target := shell.resolve(name), str):
            name = target
        if node is not None and shell.has_attribute(name, "r") and isinstance(value, tuple):
            status = 1
            _refuse(shell, name)
        else:
            _declare(shell, name, node, value, on, off)
    return status


def _is_option(item: Text) -> bool:
    return flat(item).startswith(("-", "+"))


def _declared(
    shell: Assigner, item: Text | Assignment, associative: bool
) -> tuple[str, Assignment | None, Value] | None:
    if isinstance(item, Assignment):
        return item.name, item, shell.value_of(item, associative)
    if _is_option(item):
        return None
    if HOLE in (name := flat(item).partition("=")[0]) and isinstance(unknown := known(item), Unknown):
        shell.forget(f"cannot determine which variables are set ({unknown.reason})", name)
    if not (match := _DECLARED.match(flat(item))):
        return None
    if not match[3]:
        return match[1], None, ()
    value = (Literal(Indexed(item).cut(match.end(), size(item)), True),)
    subscript = (Literal(shell.say(match[2]), True),) if match[2] else None
    node = Assignment(match[1], subscript, match[3] == "+=", value, None, item[0].position)
    return match[1], node, shell.value_of(node)


def _refuse(shell: Assigner, name: str) -> None:
    """The variable may be read-only on just one side of a test, so neither value is sure."""
    reason = Unknown(f"${name} is assigned although it may be read-only", shell.position)
    shell.state.unsure = {**shell.state.unsure, name: reason}


def _declare(
    shell: Assigner, name: str, node: Assignment | None, value: Value, on: set[str], off: set[str]
) -> None:
    state = shell.state
    letters = set(state.attributes.get(name, "")) - (off - {"r"}) - (set("ul") if on & set("ul") else set())
    if letters != set(state.attributes.get(name, "")) or on & _ATTRIBUTES:
        state.attributes = {**state.attributes, name: "".join(letters | (on & _ATTRIBUTES) - {"r"})}
    is_hidden = "g" in on and any(name in scope for scope in shell.shadowed)
    converts_array = isinstance(value, Array) and set(state.attributes.get(name, "")) & set("iul")
    is_quoted_array = on & set("aA") and isinstance(value, tuple) and flat(value).startswith("(")
    if on - _MODELLED or is_hidden or converts_array or is_quoted_array:
        reason = f"`declare -{''.join(sorted(on))} {name}` is not evaluated"
        state.unsure = {**state.unsure, name: Unknown(reason, shell.position)}
    if node is not None and "n" in on:
        state.variables[name] = value
    elif node is not None:
        shell.assign(node, value)
    elif on & set("aA") and not state.variables.get(name):
        state.variables[name] = Array({}, "A" in on)
    if "r" in on:
        state.attributes = {**state.attributes, name: state.attributes.get(name, "") + "r"}
    if "x" in on:
        shell.export(name)
    elif "x" in off:
        shell.unexport(name)


def unset(shell: Assigner, fields: list[Text]) -> Number:
    state = shell.state
    options = "".join(flat(field) for field in fields[1:] if _is_option(field))
    for field in fields[1:]:
        name, bracket, subscript = flat(field).rstrip("]").partition("[")
        if "f" in options or (name in state.functions and name not in state.variables):
            state.functions = {key: body for key, body in state.functions.items() if key != name}
            continue
        target = name if "n" in options else shell.resolve(name)
        if isinstance(target, Unknown) or HOLE in flat(field):
            shell.forget("cannot determine which variable is unset", name if target == name else HOLE)
        elif shell.has_attribute(target, "r") or any(target in scope for scope in shell.shadowed[:-1]):
            # Unsetting a caller's local uncovers the variable that it hid.
            state.unsure = {
                **state.unsure,
                target: Unknown(f"this `unset {name}` is not evaluated", shell.position),
            }
        elif bracket and isinstance(array := state.variables.get(target), Array):
            key = shell.key(array, shell.say(subscript)) if (doubt := array.doubt()) is None else doubt
            shell.budget.spend(len(array.items) // 50)
            rest = Array({k: v for k, v in array.items.items() if k != key}, array.associative)
            state.variables[target] = shell.derived(key, target) if isinstance(key, Unknown) else rest
        elif bracket and isinstance(known(shell.scalar(target)), Unknown):
            continue
        elif target.isidentifier():
            state.variables[target] = ()
            state.attributes = {key: letters for key, letters in state.attributes.items() if key != target}
            shell.unexport(target)
    return 0
