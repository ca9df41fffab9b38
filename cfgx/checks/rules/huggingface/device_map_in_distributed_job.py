"""The train script loads its model with a `device_map` that distributed training does not support.

Under ZeRO stage 3, `from_pretrained` raises an error for any `device_map`. In other distributed jobs,
`device_map="auto"` makes every rank spread its own copy of the model over all the GPUs that it sees, and
Accelerate refuses to train a model that is on more than one device. Remove `device_map`: the Trainer moves
the model to the GPU of each rank.
"""

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.translator.huggingface.own_arguments import trained_model_loads

_CODE = 'model = AutoModelForCausalLM.from_pretrained("acme/base"{})\nTrainer(model, args).train()\n'
EXAMPLE = _jobs.in_script(', device_map="auto"', "", _CODE, "--bf16")
_SPREADS = ("auto", "balanced", "balanced_low_0")
_HINT = "Remove device_map. The Trainer moves the model to the GPU of each rank."


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    program, world = _jobs.arguments(subject).program, subject.plan.parallel.world or 1
    is_zero3 = _jobs.job(subject).engine == "deepspeed" and subject.plan.sharding.stage == 3
    if "device_map" not in program.text:
        return
    for call in trained_model_loads(program.code):
        given = next((each.value for each in call.keywords if each.arg == "device_map"), None)
        if given is None:
            continue
        value, position = getattr(given, "value", None), program.code.position(given)
        if is_zero3 and (isinstance(given, ast.Dict) or isinstance(value, str | int)):
            yield Problem("from_pretrained rejects a device_map under ZeRO stage 3", position, _HINT)
        elif value in _SPREADS and world > 1:
            message = (
                f'device_map="{value}" spreads the model over the GPUs, so {world} ranks cannot train it'
            )
            yield Problem(message, position, _HINT)
