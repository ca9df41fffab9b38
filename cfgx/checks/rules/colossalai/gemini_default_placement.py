"""A script from before 0.3.2 relies on Gemini's default placement, which has changed since then.

Up to 0.3.1, Gemini kept the weights and the optimizer in host memory by default. Since 0.3.2 it offloads
nothing, so an upgraded job can run out of GPU memory. Set the placement explicitly. The rule reports a script
that sets no placement, if it shows signs of the older API or may run on releases from both before and after
the change.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.schemas.keys import schema
from cfgx.translator.colossalai.layout import GEMINI

_PLACEMENT = ("placement_policy", "shard_param_frac", "offload_optim_frac", "offload_param_frac")
_GOOD = booster('GeminiPlugin(placement_policy="auto")').replace("torch()", "torch(config={})")


@job_rule(
    "warning",
    Example("train.py", _GOOD.replace('placement_policy="auto"', ""), _GOOD, "colossalai", 4),
    settings=(f"{GEMINI}.placement_policy", f"{GEMINI}.offload_optim_frac"),
    when=colossalai.GEMINI_PLACES_STATICALLY,
)
def check(subject: Subject) -> Iterator[Problem]:
    script, last_old = script_of(subject), colossalai.GEMINI_PLACES_BY_DEVICE.until
    for plugin in script.chosen(GEMINI):
        keys = [schema("colossalai").get(f"{GEMINI}.{name}") for name in plugin.stated]
        if plugin.is_open or any(name in plugin.stated for name in _PLACEMENT):
            continue
        old_names = any(name in plugin.stated for name in colossalai.GEMINI_RENAMED_ARGUMENTS)
        old = script.library("ColoInitContext") or old_names
        fits_old = all(key and key.exists_in(last_old) for key in keys)
        if old or (fits_old and not subject.pinned and script.has(colossalai.LAUNCH_TAKES_CONFIG)):
            message = (
                f'the default placement_policy was "cpu" up to {last_old}, and the default of later '
                "releases offloads nothing"
            )
            hint = (
                "Set the placement explicitly. To keep offloading, pass offload_optim_frac=1, "
                "offload_param_frac=1."
            )
            yield Problem(message, plugin.where(), hint)
