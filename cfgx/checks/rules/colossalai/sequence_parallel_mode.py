"""The settings of sequence parallelism contradict each other.

"split_gather" and "ring" use the tensor-parallel ranks, so they need `tp_size` above 1. "all_to_all" and
"ring_attn" use a separate group of `sp_size` ranks. `sp_size` needs `enable_sequence_parallelism=True`. If no
mode is set, the plugin lays out ranks for "all_to_all" while the model is split for "split_gather", so set
the mode explicitly.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import listed
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.translator.colossalai.layout import HYBRID, MOE
from cfgx.translator.colossalai.plugins import SHARES_TENSOR_RANKS

_SWITCH, _MODE = "enable_sequence_parallelism", "sequence_parallelism_mode"
_GOOD = booster(f'HybridParallelPlugin(1, 1, sp_size=2, {_MODE}="all_to_all", {_SWITCH}=True)')


@job_rule(
    "error",
    example(_GOOD, f", {_SWITCH}=True", ""),
    settings=tuple(f"{HYBRID}.{name}" for name in (_SWITCH, _MODE, "sp_size", "tp_size")),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins(HYBRID, MOE):
        position, mode = plugin.where(_MODE, _SWITCH, "sp_size"), plugin[_MODE]
        if plugin[_SWITCH] is False and plugin.is_none_of("sp_size", 1, None):
            message = f"{plugin.said('sp_size')} needs {_SWITCH}=True"
            yield script.refusal(message, plugin.where("sp_size"), "Turn it on, or remove sp_size.")
        if not plugin.is_on(_SWITCH):
            continue
        modes = [*SHARES_TENSOR_RANKS, "all_to_all"]
        if plugin.name == HYBRID and script.has(colossalai.HAS_RING_ATTENTION):
            modes.append("ring_attn")
        has_own_ranks = script.has(colossalai.SEQUENCE_PARALLEL_HAS_OWN_RANKS)
        if plugin.is_none_of(_MODE, None, *modes):
            message = f"{plugin.name} has no {plugin.said(_MODE)}"
            yield script.refusal(message, position, f"Use {listed(map(repr, modes))}.")
        elif plugin["tp_size"] == 1 and (mode in (None, *SHARES_TENSOR_RANKS) or not has_own_ranks):
            said = plugin.said(_MODE) if isinstance(mode, str) else f"{_SWITCH} without a {_MODE}"
            hint = f'Raise tp_size, or use {_MODE}="all_to_all" with sp_size.'
            yield script.refusal(f"{said} needs tp_size above 1", position, hint)
        elif plugin.count("pp_size") > 1 and _is_mixtral(script, plugin):
            message = f"Mixtral's policy rejects {_SWITCH} with {plugin.said('pp_size')}"
            yield script.refusal(message, position, "Use only one of the two.", always=False)
        elif mode is None and plugin.count("tp_size") > 1 and plugin.count("sp_size") > 1:
            message = f"without a {_MODE}, the ranks are laid out for one mode and the model for another"
            yield Problem(message, position, "Set the mode explicitly.", severity="warning")


def _is_mixtral(script: BoosterScript, plugin: PluginCall) -> bool:
    named = getattr(script.site.model, "name", "").startswith("transformers.Mixtral")
    return (
        named
        and plugin["custom_policy"] is None
        and script.has(colossalai.MIXTRAL_REFUSES_SEQUENCE_WITH_PIPELINE)
    )
