"""The script asks the Booster for something that its plugin cannot do.

`no_sync` works with DDP in fp32 and with ZeRO-1. With ZeRO-2, Gemini or FSDP, accumulate gradients without
it. `execute_pipeline` needs a hybrid plugin with `pp_size` above 1. `enable_lora` needs DDP,
`LowLevelZeroPlugin`, or a hybrid plugin without tensor parallelism. Gemini has no `clip_grad_by_value`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, PluginCall, script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.syntax.python.tracing import guards_beyond
from cfgx.syntax.python.values import Call, Guard
from cfgx.translator.colossalai.layout import DDP, FSDP, GEMINI, HYBRID, LOW_LEVEL, MOE
from cfgx.translator.pytorch.accumulation import period_of

_GOOD = booster("LowLevelZeroPlugin(stage=1)", "with booster.no_sync(model, optimizer):\n    pass\n")


@job_rule(
    "error",
    example(_GOOD, "stage=1", "stage=2"),
    settings=(f"{LOW_LEVEL}.stage", f"{HYBRID}.zero_stage", f"{HYBRID}.pp_size"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    mixed = subject.settings.get("Booster.mixed_precision")
    if script.chosen(DDP) and mixed and mixed.value == "fp16" and script.has(colossalai.AMP_WRAPS_DDP_MODEL):
        for call in [call for call in script.on_booster("no_sync") if _is_reached(script, call)][:1]:
            if script.is_boosted(call.argument(0, "model"), 0):
                message = f"with mixed_precision='fp16', {DDP} does not recognize its own model in no_sync"
                yield script.refusal(message, call.position, "Accumulate gradients without no_sync.")
    for plugin in script.chosen():
        for method, cause, hint in _lacking(script, plugin):
            calls = script.on_booster(method)
            if method == "clip_grad_by_value":
                calls = [c for c in script.calls if c.method == method and script.is_boosted(c.owner, 1)]
            for call in [call for call in calls if _is_reached(script, call)][:1]:
                owner = f"{plugin.name} with {plugin.said(cause)}" if cause else plugin.name
                yield script.refusal(f"{owner} does not support {method}", call.position, hint)


def _is_reached(script: BoosterScript, call: Call) -> bool:
    """Sure to run, or held back only by a count of the loop's turns."""
    for test, _ in guards_beyond(call, [script.site.call or call]):
        periods = [period_of(Guard(test, taken)) for taken in (True, False)]
        if getattr(test, "op", "") in ("and", "or") or not any(is_number(n) and n > 1 for n in periods):
            return False
    return True


def _lacking(script: BoosterScript, plugin: PluginCall) -> Iterator[tuple[str, str, str]]:
    hybrid = plugin.name in (HYBRID, MOE)
    if plugin.name in (GEMINI, FSDP) or (hybrid and not script.has(colossalai.HYBRID_HAS_NO_SYNC)):
        yield "no_sync", "", "Accumulate gradients without no_sync."
    elif plugin.stage == 2:
        yield (
            "no_sync",
            "zero_stage" if hybrid else "stage",
            "Accumulate gradients without no_sync, or use stage 1.",
        )
    if not hybrid or plugin["pp_size"] == 1:
        yield "execute_pipeline", "pp_size" if hybrid else "", "Call the model and booster.backward instead."
    if plugin.name in (GEMINI, FSDP) or plugin.count("tp_size") > 1:
        yield "enable_lora", "tp_size" if hybrid else "", f"Use {LOW_LEVEL} or {DDP}."
    if plugin.name == GEMINI:
        yield "clip_grad_by_value", "", "Pass max_norm to the plugin."
