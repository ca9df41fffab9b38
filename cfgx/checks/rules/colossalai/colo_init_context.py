"""Gemini before 0.3.0 is given a model that was not built under `ColoInitContext`.

Those releases assert that every parameter has ColossalAI's own parameter class. Later releases convert the
parameters. Build the model in that context, or upgrade. This is based on the source code of those releases.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.syntax.python.values import Call, Class

_BUILD = "with ColoInitContext():\n    "
_GOOD = f"""\
import colossalai
import torch
from colossalai.nn.parallel import GeminiDDP
from colossalai.utils.model.colo_init_context import ColoInitContext

colossalai.launch_from_torch(config={{}})
{_BUILD}model = torch.nn.Linear(8, 8)
model = GeminiDDP(model, torch.device("cuda"))
"""


@job_rule("error", example(_GOOD, _BUILD, "", release="0.2.5"), when=colossalai.GEMINI_NEEDS_INIT_CONTEXT)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    model = script.site.model
    while isinstance(model, Call) and model.method in ("cuda", "to", "half"):
        model = model.owner
    if subject.plan.sharding.stage != 3 or not isinstance(model, Call) or script.site.boosts:
        return
    built_here = isinstance(model.callee, Class) or model.name.startswith(("torch", "transformers."))
    if built_here and not script.library("ColoInitContext") and not model.contexts:
        message = f"Gemini needs a model that is built under ColoInitContext in colossalai {subject.release}"
        yield script.refusal(message, model.position, "Build the model in that context.", always=False)
