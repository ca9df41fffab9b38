"""The release of ColossalAI lacks a module or a name that the file imports.

0.3.2 and 0.3.3 moved the engine, the trainer, `gpc`, `amp` and the old ZeRO to `colossalai.legacy`, and other
names have been added or removed. Import the name from the module that has it in your release, or pin a
release that has it. Without a pin this is a warning, based on the latest release. Imports under `try` or a
version check are not reported. The checks of older releases are based on their source code.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, file_rule
from cfgx.checks.rules._colossalai.uses import Use, may_use, uses_in
from cfgx.checks.rules.colossalai._releases import release_of, severity_of, span
from cfgx.checks.subjects import Text
from cfgx.editing.changes import Replace, SettingChange
from cfgx.schemas import colossalai_names as names

_GOOD = "from colossalai.legacy.amp import AMP_TYPE\n\nfp16 = dict(mode=AMP_TYPE.NAIVE)\n"
_PLACES = ("colossalai.legacy.", "colossalai.zero.legacy.", "colossalai.")


@file_rule(
    "error",
    Example("config.py", _GOOD.replace(".legacy", ""), _GOOD, "colossalai-gpc@0.5.0", 1),
    syntax="python",
    words=("colossalai",),
    fixable=True,
)
def check(text: Text) -> Iterator[Problem]:
    release = release_of(text)
    if not may_use(text, release, lambda use: _lacks(use, release)):
        return
    uses = uses_in(text)
    missing = [use for use in uses.imports if _lacks(use, release)]
    for use in missing:
        yield _problem(text, use, _fix(text, use, [each for each in uses.imports if each.node is use.node]))
    imported = tuple(f"{use.name}." for use in missing)
    reported: set[str] = set()
    # `colossalai.initialize` is still a module, but no longer the function.
    called = [use for use in uses.calls if use.name == "colossalai.initialize"]
    for use in called if release in names.having("colossalai.legacy.initialize") else ():
        message = f"in colossalai {release}, colossalai.initialize is a module and cannot be called"
        hint = (
            "Use colossalai.legacy.initialize with the launch function of colossalai.legacy, or use a "
            "Booster."
        )
        yield Problem(message, text.at(use.node.lineno), hint, severity=severity_of(text, use))
    for use in uses.attributes:
        fresh = use.name not in reported and not use.name.startswith(imported)
        known = names.having(use.name) and names.is_module(use.name.rpartition(".")[0], release)
        if fresh and known and release not in names.having(use.name):
            reported.add(use.name)
            yield _problem(text, use, ())


def _lacks(use: Use, release: str) -> bool:
    module, _, name = use.name.rpartition(".")
    if not names.is_described(use.name):
        return False
    if isinstance(use.node, ast.Import):
        return not names.is_module(use.name, release)
    if not names.is_module(module, release):
        return True
    return name != "*" and not name.startswith("_") and release not in names.having(use.name)


def _moved(name: str, release: str) -> str | None:
    """The same path, into or out of a legacy package."""
    tail = name.replace(".legacy.", ".", 1).removeprefix("colossalai.")
    paths = (place + (tail.removeprefix("zero.") if "zero" in place else tail) for place in _PLACES)
    return next((path for path in paths if release in names.having(path.removesuffix(".*"))), None)


def _problem(text: Text, use: Use, fix: tuple[SettingChange, ...]) -> Problem:
    from difflib import get_close_matches

    release = release_of(text)
    module, _, name = use.name.removesuffix(".*").rpartition(".")
    having, severity = names.having(f"{module}.{name}"), severity_of(text, use)
    home = _moved(use.name, release) or next((f"{m}.{name}" for m in names.homes(name, release)), None)
    message = f"colossalai {release} has no {module}.{name}" + (
        f": in that release it is {home}" if home else ""
    )
    steps = ["import it from there"] if home else []
    if not home and not having and (close := get_close_matches(name, names.members(module, release), 1, 0.8)):
        steps.append(f"write {close[0]}")
    steps += [f"pin a release that has it ({span(having)})"] if having else []
    hint = ", or ".join(steps) or "check the spelling"
    return Problem(message, text.at(use.node.lineno), f"{hint[0].upper()}{hint[1:]}.", fix, severity)


def _fix(text: Text, use: Use, together: list[Use]) -> tuple[SettingChange, ...]:
    """Unpinned, the job may well run on a release that has the old path only."""
    if text.release is None or not isinstance(use.node, ast.ImportFrom) or use is not together[0]:
        return ()
    release = release_of(text)
    homes = {(_moved(each.name, release) or "").rpartition(".")[0] for each in together}
    if len(homes) > 1 or not min(homes):
        return ()
    return (Replace(text.at(use.node.lineno), f"from {use.node.module} ", f"from {min(homes)} "),)
