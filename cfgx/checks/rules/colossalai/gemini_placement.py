"""Gemini is given a placement policy that its release does not have.

0.3.2 replaced "cpu", "cuda" and "const" with "static" with three fractions. Only "auto" exists both before
and after that release. The old "cpu" is "static" with `offload_optim_frac=1` and `offload_param_frac=1`, and
the old "cuda" is plain "static". The library fails with an assertion that has no message. The checks of older
releases are based on their source code.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import listed
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Set
from cfgx.frameworks import colossalai
from cfgx.schemas.releases import latest
from cfgx.translator.colossalai.layout import GEMINI

_OLD, _NEW = ("cpu", "cuda", "auto", "const"), ("static", "auto")


@job_rule(
    "error",
    example(booster('GeminiPlugin(placement_policy="static")'), "static", "cpu"),
    settings=(f"{GEMINI}.placement_policy", "GeminiDDP.placement_policy"),
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    release = subject.release or latest(colossalai.NAME)
    wrappers = [each.model_wrapper for each in script.site.candidates if each.model_wrapper]
    choices = _NEW if script.has(colossalai.GEMINI_PLACES_STATICALLY) else _OLD
    for plugin in [*script.plugins(GEMINI), *(PluginCall(call, subject.release) for call in wrappers)]:
        policy, config = plugin["placement_policy"], plugin["gemini_config"]
        if isinstance(config, dict) and plugin["zero_stage"] == 3:
            policy = config.get("placement_policy", "auto")
        if not isinstance(policy, str) or policy in choices:
            continue
        hint, values = f"Use {listed(map(repr, choices))}.", {}
        if policy in ("cpu", "cuda"):
            values = {"offload_optim_frac": 1.0, "offload_param_frac": 1.0} if policy == "cpu" else {}
            hint = 'The same placement is now "static"' + "".join(f", {name}=1" for name in values) + "."
        safe = subject.pinned and plugin.is_literal("placement_policy") and policy in ("cpu", "cuda")
        fix = [Set(f"{plugin.name}.{k}", v) for k, v in {"placement_policy": "static", **values}.items()]
        yield script.refusal(
            f"{plugin.name} has no placement_policy={policy!r} in colossalai {release}",
            plugin.where("placement_policy", "gemini_config"),
            hint,
            *(fix if safe else ()),
            always=policy not in (*_OLD, *_NEW),
        )
