"""The release that a script was written for, told from its spellings."""

from collections.abc import Iterator
from typing import NamedTuple

from cfgx.base.values import Position
from cfgx.frameworks.behaviour import Behaviour
from cfgx.frameworks.colossalai import GEMINI_PLACES_BY_DEVICE, LAUNCHERS, NAME, WRAPPERS_IN_NN
from cfgx.schemas import releases
from cfgx.schemas.keys import schema
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.sites import Site, is_plugin, library_calls
from cfgx.translator.draft import Draft

OLD_PLACEMENTS = ("cpu", "cuda", "const")


class Spelling(NamedTuple):
    """Something that the script writes, and the releases that understand it."""

    text: str
    position: Position | None
    releases: tuple[str, ...]


def settle_release(draft: Draft, run: PythonRun, site: Site) -> None:
    """Without a pin, take the newest release that has every spelling."""
    if draft.release is None:
        spellings = list(_spellings(run, site))
        fitting = [r for r in releases.known(NAME) if all(r in spelling.releases for spelling in spellings)]
        if fitting and fitting[-1] != releases.latest(NAME):
            draft.release = fitting[-1]
            oldest = min(spellings, key=lambda spelling: releases.order(NAME, spelling.releases[-1]))
            message = f"read as {NAME} {draft.release}, the last release with {oldest.text}"
            draft.assume(message, oldest.position, f"To use another release, give --from {NAME}@RELEASE.")


def _spellings(run: PythonRun, site: Site) -> Iterator[Spelling]:
    table = schema(NAME)
    launches = [call for call in library_calls(run, *LAUNCHERS) if ".legacy." not in call.name]
    for launch in launches if len(launches) == 1 or not any(call.guards for call in launches) else ():
        with_config = table[f"{launch.method}.config"].releases
        if "config" in launch.kwargs or (launch.args and isinstance(launch.args[0], dict)):
            yield Spelling(f"{launch.method}(config=)", launch.position, with_config)
    for candidate in site.candidates:
        plugin = candidate.plugin if is_plugin(candidate.plugin) else None
        for call in (plugin, candidate.model_wrapper, candidate.optimizer_wrapper):
            if call is not None:
                yield from _of_call(call)


def _of_call(call: Call) -> Iterator[Spelling]:
    table = schema(NAME)
    whole = table[call.method]
    yield Spelling(call.method, call.position, whole.releases)
    if call.name.startswith("colossalai.nn."):
        yield Spelling(call.name, call.position, _releases_with(WRAPPERS_IN_NN))
    for name in call.kwargs:
        key = table.get(f"{call.method}.{name}")
        if key is not None and "free-form" not in whole.marks:
            yield Spelling(f"{call.method}({name}=)", call.kwargs.where(name), key.releases)
    configs = [
        call.kwargs,
        *(value for value in (*call.args, *call.kwargs.values()) if isinstance(value, dict)),
    ]
    for policy in OLD_PLACEMENTS:
        if any(config.get("placement_policy") == policy for config in configs):
            yield Spelling(
                f'placement_policy="{policy}"', call.position, _releases_with(GEMINI_PLACES_BY_DEVICE)
            )


def _releases_with(behaviour: Behaviour) -> tuple[str, ...]:
    return tuple(filter(behaviour.holds_in, releases.known(NAME)))
