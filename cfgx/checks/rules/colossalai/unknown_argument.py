"""A ColossalAI class or function gets an argument that its release does not have, or lacks a required one.

Python raises a TypeError. Some arguments have been renamed (`search_range_mb` to `search_range_m`, `device`
to `chunk_init_device`) or removed, and the plugins use different names (`stage` or `zero_stage`). Correct the
call, or pin a release that matches it. Without a pin, an argument that some release accepts is a warning. The
checks of older releases are based on their source code.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Problem, file_rule
from cfgx.checks.rules._colossalai.uses import Use, may_use, uses_in
from cfgx.checks.rules.colossalai._arguments import stray
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._releases import release_of, severity_of
from cfgx.checks.subjects import Text
from cfgx.editing.changes import Replace
from cfgx.frameworks.colossalai import NAME
from cfgx.schemas import colossalai_names
from cfgx.schemas.keys import schema


@file_rule(
    "error",
    example(booster("GeminiPlugin(search_range_m=1)"), "range_m", "range_mb"),
    syntax="python",
    words=("colossalai",),
    fixable=True,
)
def check(text: Text) -> Iterator[Problem]:
    release = release_of(text)
    if not may_use(text, release, lambda use: schema(NAME).get(use.name.rpartition(".")[2]) is not None):
        return
    for use in uses_in(text).calls:
        whole = schema(NAME).get(use.name.rpartition(".")[2])
        # The table has no rows of their own for what colossalai.legacy defines again.
        described = release in colossalai_names.having(use.name) and ".legacy." not in use.name
        if described and whole and whole.exists_in(release):
            yield from _check(text, use, whole.name)


def _check(text: Text, use: Use, owner: str) -> Iterator[Problem]:
    release, call = release_of(text), use.node
    given = [each.arg for each in call.keywords]
    strays = [(each, stray(owner, each.arg, release)) for each in call.keywords if each.arg]
    for keyword, found in strays:
        if found is not None:
            position = text.at(keyword.lineno)
            safe = found.renamed and text.release and found.renamed not in given
            fix = (Replace(position, f"{keyword.arg}=", f"{found.renamed}="),) if safe else ()
            sure = not found.ever and text.release is None and not use.conditional
            severity = "error" if sure else severity_of(text, use)
            yield Problem(found.message, position, found.hint, fix, severity, (f"{owner}.{keyword.arg}",))
    if (
        None in given
        or any(isinstance(each, ast.Starred) for each in call.args)
        or owner.startswith("launch")
    ):
        return
    keys = schema(NAME).arguments(owner, release)[len(call.args) :]
    wanted = [key.dest for key in keys if "required" in key.marks and key.dest not in given]
    if wanted and not any(found for _, found in strays):
        message = f"{owner} needs {' and '.join(wanted)} in colossalai {release}"
        yield Problem(message, text.at(call.lineno), "Add it to the call.", severity=severity_of(text, use))
