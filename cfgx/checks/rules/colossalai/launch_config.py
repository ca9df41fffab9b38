"""A launch function gets `config` in a release that removed it, or lacks it in a release that requires it.

Up to 0.3.7, `config` is the required first argument of `launch`, `launch_from_torch` and the other launch
functions. Since 0.3.3 they ignore its value, and 0.3.8 removed it: as a keyword it raises a TypeError, and as
a positional argument it is passed to the next parameter. The launch functions of `colossalai.legacy` still
need it, and still load it. The checks of older releases are based on their source code.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from cfgx.base.files import characters_before
from cfgx.checks.rule import Problem, file_rule
from cfgx.checks.rules._colossalai.uses import Use, uses_in
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._releases import release_of, severity_of
from cfgx.checks.subjects import Text
from cfgx.editing.changes import Replace, SettingChange
from cfgx.frameworks import colossalai
from cfgx.schemas.keys import schema

_LEGACY = "To load the config into gpc.config, call the launch function of colossalai.legacy."


@file_rule(
    "error",
    example(booster("TorchDDPPlugin()"), "launch_from_torch()", "launch_from_torch(config={})"),
    syntax="python",
    words=("launch",),
    settings=tuple(f"{name}.config" for name in colossalai.LAUNCHERS),
    fixable=True,
)
def check(text: Text) -> Iterator[Problem]:
    if colossalai.NAME not in text.source.text:
        return
    launches = [use for use in uses_in(text).calls if use.name.rpartition(".")[2] in colossalai.LAUNCHERS]
    for use in launches:
        spread = any(each.arg is None for each in use.node.keywords)
        if not spread and not any(isinstance(each, ast.Starred) for each in use.node.args):
            yield from _check(text, use)


def _check(text: Text, use: Use) -> Iterator[Problem]:
    release, call, name = release_of(text), use.node, use.name.rpartition(".")[2]
    keyword = next((each for each in call.keywords if each.arg == "config"), None)
    value = keyword.value if keyword else next(iter(call.args), None)
    position, severity = text.at((keyword or call).lineno), severity_of(text, use)
    legacy = ".legacy." in use.name
    if legacy or colossalai.LAUNCH_TAKES_CONFIG.holds_in(release):
        if value is None:
            message = f"{name} needs the argument config in colossalai {release}"
            hint = "Pass the config's path, or config={}."
            yield Problem(message, position, hint, severity="error" if legacy else severity)
        elif not legacy and colossalai.LEGACY_PACKAGE.holds_in(release) and not _is_empty(value):
            message = f"in colossalai {release}, {name} ignores its config"
            yield Problem(message, position, _LEGACY, severity="warning")
        return
    if value is None or not (keyword or _is_config(value)):
        return
    last_with_config = schema(colossalai.NAME)[f"{name}.config"].releases[-1]
    hint = f"Remove it, or pin {last_with_config} or earlier." if _is_empty(value) else _LEGACY
    fix = _removal(text, keyword or value) if _is_empty(value) and text.release else ()
    if keyword:
        message = f"{name} has no config argument in colossalai {release}"
    else:
        taker = schema(colossalai.NAME).arguments(name, release)[0].dest
        message = f"{name} has no config argument in colossalai {release}, so the value is passed as {taker}"
        # `backend` is overwritten, so nothing comes of it while no other argument is displaced.
        harmless = taker == "backend" and len(call.args) == 1
        severity = "warning" if harmless and all(each.arg != taker for each in call.keywords) else severity
    yield Problem(message, position, hint, fix, severity)


def _is_empty(value: ast.expr) -> bool:
    return ast.unparse(value) in ("{}", "dict()")


def _is_config(value: ast.expr) -> bool:
    return bool(re.search(r"(?i)^\{|^dict\(|\.py'$|(?:config|cfg)$", ast.unparse(value)))


def _removal(text: Text, node: ast.keyword | ast.expr) -> tuple[SettingChange, ...]:
    line = text.source.text.split("\n")[node.lineno - 1]
    rest = line[characters_before(line, node.col_offset) :]
    match = re.match(r"(?:config\s*=\s*)?(?:\{\}|dict\(\))(?:, *|(?=\)))", rest)
    return (Replace(text.at(node.lineno), match[0], ""),) if match else ()
