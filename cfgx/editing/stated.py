"""What a job states, in a form in which two readings can be compared."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cfgx.base.values import Position, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.reading import Reading

UNKNOWN = "<unknown>"
LOADER = "DataLoader.batch_size"
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")


class StatedValue(NamedTuple):
    """One value that a job states, free of anything that an edit elsewhere would move."""

    value: Any
    position: Position | None
    keys: tuple[PlanKey, ...] = ()
    role: str | None = None
    """A setting's role, or `argument` for a flag or a loader's size that is no setting."""


def stated(reading: Reading) -> dict[str, StatedValue]:
    found = dict(_arguments(reading)) | dict(_loader(reading))
    for name in ("nodes", "ranks_per_node") if (launch := reading.job.chosen) else ():
        found[f"the launcher's {name}"] = StatedValue(
            _plain(getattr(launch, name)), None, ("parallel.world",)
        )
    for setting in reading.settings:
        if setting.stated and setting.name != "arguments":
            for name, value in flattened(setting.name, setting.value):
                found[name] = StatedValue(value, setting.position, tuple(setting.keys), setting.role)
    return found


def flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            yield from flattened(f"{name}.{key}", item)
    else:
        yield name, _plain(value)


def unqualified(name: str) -> str:
    """A setting's name without what tells it from a namesake, as in `num_processes (accelerate)`."""
    return name.partition(" (")[0]


def is_under(name: str, section: str) -> bool:
    return f"{name}.".startswith(f"{section}.")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    # An unknown, or an object of the script's, holds positions, which any edit moves.
    if value is None or isinstance(value, str | int | float):
        return value
    return UNKNOWN if isinstance(value, Unknown) else type(value).__name__


def _arguments(reading: Reading) -> Iterator[tuple[str, StatedValue]]:
    launch = reading.job.chosen
    groups: list[tuple[str, Position, list[str]]] = []
    for word in launch.arguments if launch else ():
        if flag := _FLAG.match(word.prefix):
            groups.append((flag[0], word.position, []))
            if flag[0] == word.shown:
                continue
            word = word.after(flag.end() + 1)
        if groups:
            groups[-1][2].append(word.shown)
    for name, position, words in groups:
        value = words[0] if len(words) == 1 else words or True
        yield name, StatedValue(value, position, (), "argument")


def _loader(reading: Reading) -> Iterator[tuple[str, StatedValue]]:
    """The batch of a script's first loader, which need not be the one that its config states."""
    for call in [call for run in reading.job.runs for call in run.find("DataLoader")][:1]:
        from cfgx.syntax.python.values import settle

        size = settle(call.argument(1, "batch_size", 1))
        yield (
            LOADER,
            StatedValue(_plain(size), call.kwargs.where("batch_size") or call.position, (), "argument"),
        )
