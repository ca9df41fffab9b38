"""A dict of keywords gives a plugin an argument that its release does not have.

This is the same problem as `unknown-argument`, but the keyword reaches the call through `**`. Rename or
remove the key, or pin a release that has it.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._arguments import stray
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.schemas.keys import schema
from cfgx.schemas.releases import resolve


@job_rule("error", example(booster('GeminiPlugin(**{"search_range_m": 1})'), "range_m", "range_mb"))
def check(subject: Subject) -> Iterator[Problem]:
    script, table = script_of(subject), schema("colossalai")
    for plugin in script.plugins():
        spelled = [each.arg for each in getattr(plugin.call.node, "keywords", ())]
        release = resolve("colossalai", subject.release)
        for name in plugin.call.kwargs if table[plugin.name].exists_in(release) else ():
            if name not in spelled and (found := stray(plugin.name, name, release)):
                problem = script.refusal(
                    found.message,
                    plugin.where(name),
                    found.hint,
                    always=not found.ever,
                    about=plugin.settings(name),
                )
                # Plugins that share a dict each get their own keys, under the test that chooses them.
                is_anothers = any(
                    f"{other.name}.{name}" in table for other in script.plugins() if other.name != plugin.name
                )
                yield problem._replace(severity="info") if is_anothers else problem
