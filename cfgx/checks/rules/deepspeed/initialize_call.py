"""`deepspeed.initialize` is called in a way that it rejects.

It needs a config, from `config` or from `args.deepspeed_config`, and since 0.9.0 it rejects a call that gives
both. It accepts only its own keyword arguments, and returns four values: the engine, the optimizer, the data
loader and the scheduler.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import script_of
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts
from cfgx.checks.subjects import Subject
from cfgx.frameworks.deepspeed import INITIALIZE_KEYWORDS, REFUSES_TWO_CONFIGS
from cfgx.translator.deepspeed.job import DeepSpeedJob

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule("error", scripts(ADAMW, START.replace(", _, _", ", _"), START))
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    if script is None or script.call is None:
        return
    taken = [name for name, keyword in INITIALIZE_KEYWORDS.items() if keyword.holds_in(subject.release)]
    for name in script.call.kwargs:
        if name not in taken:
            hint = f"It takes {', '.join(taken)}."
            message = f"deepspeed.initialize has no argument {name}"
            yield Problem(
                message, script.call.kwargs.where(name), hint, severity=subject.error_if_pinned, about=(name,)
            )
    yield from _config_sources(subject, script)
    yield from _unpacking(script)


def _config_sources(subject: Subject, script: DeepSpeedScript) -> Iterator[Problem]:
    from cfgx.syntax.python.values import Namespace

    args, launch = script.argument("args"), subject.reading.as_job(DeepSpeedJob).launch
    passed = [value for name in ("config", "config_params") if (value := script.argument(name)) is not None]
    if args is None and not passed and script.call and len(script.call.args) < 8:
        yield Problem(
            "deepspeed.initialize is given neither config nor args",
            script.position,
            "Pass the config argument.",
        )
    flagged = (
        launch and isinstance(args, Namespace) and isinstance(args.attributes.get("deepspeed_config"), str)
    )
    if (
        flagged
        and passed
        and isinstance(passed[0], dict | str)
        and REFUSES_TWO_CONFIGS.holds_in(subject.release)
    ):
        message = "deepspeed.initialize gets a config both from config and from args.deepspeed_config"
        yield Problem(message, script.position, "Pass only one of them.", severity=subject.error_if_pinned)


def _unpacking(script: DeepSpeedScript) -> Iterator[Problem]:
    import ast

    for node in ast.walk(script.run.tree):
        if isinstance(node, ast.Assign) and script.call and node.value is script.call.node:
            names = getattr(node.targets[0], "elts", None)
            if names and len(names) != 4 and not any(isinstance(name, ast.Starred) for name in names):
                message = f"deepspeed.initialize returns 4 values, but the script unpacks {len(names)}"
                yield Problem(message, script.position, "Unpack engine, optimizer, loader and scheduler.")
