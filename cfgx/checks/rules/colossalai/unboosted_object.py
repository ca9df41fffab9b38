"""The loop uses the model or the optimizer from before `boost`.

`boost` returns wrappers, and leaves its arguments unchanged. The original optimizer has no `backward`, so
`booster.backward` raises an error for it. Stepping it skips loss scaling, gradient clipping and ZeRO's
gathering. Calling the original model with DDP or Gemini leaves the ranks unsynchronized. Use the objects that
`boost` returns.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import STEP, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.syntax.python.tracing import calls_in
from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.layout import DDP, FSDP, GEMINI

_HINT = "Use what boost returns: model, optimizer, *_ = booster.boost(model, optimizer)."
_GOOD = booster("TorchDDPPlugin()", STEP).replace("= HybridAdam", "= torch.optim.AdamW")


@job_rule("error", example(_GOOD, "model, optimizer, *_ =", "model, *_ ="))
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    site = script.site
    if not script.chosen() or site.call not in script.calls or not site.boosts:
        return
    later = [call for call in script.calls[script.calls.index(site.call) + 1 :] if script.is_sure(call)]
    for call in script.on_booster("backward"):
        if call in later and _is_bare(call.argument(1, "optimizer")):
            message = "booster.backward is given an optimizer that boost has not returned"
            yield script.refusal(message, call.position, _HINT)
            return
    for call in later:
        stepped = call.method == "step" and call.owner is site.optimizer and _is_bare(call.owner)
        if stepped and not script.chosen(DDP, FSDP):
            message = "step() is called on the optimizer from before boost, which the plugin does not control"
            yield Problem(message, call.position, _HINT, severity="warning")
            return
    passes = script.update.passes if script.update and script.chosen(DDP, GEMINI, FSDP) else []
    for call in calls_in([each.argument(0, "loss", each.owner) for each in passes]):
        if isinstance(site.model, Call) and call.callee is site.model and call in later:
            message = "the loop calls the model from before boost, so the plugin never sees the forward pass"
            yield Problem(message, call.position, _HINT, severity="warning")
            return


def _is_bare(value: Any) -> bool:
    return isinstance(value, Call) and bool(
        re.match(r"torch\.optim\.|colossalai\.nn\.optimizer\.(?!.*(Gemini|Zero|Colo))", value.name)
    )
