"""A hybrid plugin cannot split the model.

It needs a policy for the model's class, whatever the parallel sizes are. It has policies for the common
Hugging Face models, and accepts others as `custom_policy`. Tensor parallelism gives each rank whole attention
heads, so `tp_size` must divide the number of attention heads and the number of key-value heads.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import BoosterScript, script_of
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import divisors, offer, working
from cfgx.syntax.python.tracing import calls_in
from cfgx.syntax.python.values import Attribute, Call, Class, Symbol
from cfgx.translator.colossalai.layout import GEMINI, HYBRID, LOW_LEVEL, MOE

_HEADS = ("num_attention_heads", "n_head", "num_key_value_heads")


@job_rule(
    "error",
    example(booster("HybridParallelPlugin(tp_size=4, pp_size=1)"), "tp_size=4", "tp_size=8", 8),
    settings=(f"{HYBRID}.tp_size", f"{HYBRID}.custom_policy"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    model = script.site.model
    while isinstance(model, Call) and model.method in ("cuda", "to", "half", "bfloat16"):
        model = model.owner
    for plugin in script.chosen(HYBRID, MOE, GEMINI) if isinstance(model, Call) else ():
        size = plugin.count("tp_size")
        if (size < 2 if plugin.name == GEMINI else plugin["custom_policy"] is not None) or script.mentions(
            "_POLICY_LIST"
        ):
            continue
        own = isinstance(model.callee, Class) and model.callee.bases == (Symbol("torch.nn.Module"),)
        if own or model.name.startswith("torch.nn."):
            message = f"{plugin.name} has no policy for the model's class, {model.method}"
            yield script.refusal(message, model.position, f"Pass a custom_policy, or use {LOW_LEVEL}.")
        configs = [call for call in calls_in(model) if re.fullmatch(r"transformers\..*Config", call.name)]
        for config in configs if size > 1 and model.name.startswith("transformers.") else ():
            for name in _HEADS:
                heads = config.kwargs.get(name)
                if isinstance(heads, int) and heads > 0 and heads % size and name not in _changed(script):
                    # Where the value cannot be tried, it still divides the ranks.
                    sizes = divisors(math.gcd(heads, subject.plan.parallel.world or heads))
                    hint = offer(("tp_size={}", working(subject, f"{plugin.name}.tp_size", size, sizes)))
                    message = f"tp_size={size} does not divide {name}={heads}"
                    yield script.refusal(message, plugin.where("tp_size"), hint)


def _changed(script: BoosterScript) -> list[str]:
    stores = script.run.stores if script.run else []
    return [store.target.name for store in stores if isinstance(store.target, Attribute)]
