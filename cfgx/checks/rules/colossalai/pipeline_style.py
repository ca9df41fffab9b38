"""A pipeline's style does not fit its chunks or its layers.

"1f1b" needs one model chunk, and "interleaved" needs two or more. "zbv" (since 0.4.7) needs exactly two and
`scheduler_nodes`. `num_layers_per_stage` needs one entry for each stage.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number, listed
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.translator.colossalai.layout import HYBRID, MOE

_GOOD = booster('HybridParallelPlugin(1, 2, microbatch_size=1, pp_style="interleaved", num_model_chunks=2)')


@job_rule(
    "error",
    example(_GOOD, ", num_model_chunks=2", ""),
    settings=(f"{HYBRID}.pp_style", f"{HYBRID}.num_model_chunks", f"{HYBRID}.num_layers_per_stage"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins(HYBRID, MOE):
        position = plugin.where("pp_style", "num_model_chunks", "num_layers_per_stage")
        for message, hint in _faults(script, plugin):
            yield script.refusal(message, position, hint)


def _faults(script: BoosterScript, plugin: PluginCall) -> Iterator[tuple[str, str]]:
    style, chunks, stages = plugin["pp_style"], plugin.count("num_model_chunks"), plugin.count("pp_size")
    if style == "zbv" and plugin["scheduler_nodes"] is None and (plugin.name == HYBRID or stages > 1):
        yield (
            "pp_style='zbv' needs scheduler_nodes",
            "Pass the result of PipelineGraph(...).get_v_schedule().",
        )
    if stages < 2:
        return
    styles = ["1f1b", "interleaved"]
    if script.has(colossalai.PIPELINE_HAS_ZERO_BUBBLE):
        styles.append("zbv")
    wanted = {"1f1b": 1, "interleaved": max(chunks, 2), "zbv": 2}
    if plugin.is_none_of("pp_style", *styles):
        yield f"{plugin.name} has no {plugin.said('pp_style')}", f"Use {listed(map(repr, styles))}."
    elif style in styles and chunks and chunks != wanted[style]:
        message = f"{plugin.said('pp_style')} rejects {plugin.said('num_model_chunks')}"
        yield message, f"Use num_model_chunks={wanted[style]}, or another style."
    layers = plugin["num_layers_per_stage"]
    if isinstance(layers, list | tuple) and all(map(is_number, layers)) and len(layers) != stages:
        yield (
            f"num_layers_per_stage has {len(layers)} entries for pp_size={stages}",
            "Give one entry for each pipeline stage.",
        )
