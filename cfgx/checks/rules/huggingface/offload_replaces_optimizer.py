"""With ZeRO's optimizer offload, Accelerate replaces the Trainer's optimizer with DeepSpeed's CPU Adam.

It maps AdamW, Adagrad and Lion to their CPU versions. Every other optimizer becomes Adam, with the weight
decay added to the gradient. Set `"zero_force_ds_cpu_optimizer": false` in the config to keep the optimizer
that `optim` names.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_CONFIG = _jobs.config(zero_optimization={"stage": 2, "offload_optimizer": {"device": "cpu"}})
EXAMPLE = _jobs.on_deepspeed("--optim adafactor", "--optim adamw_torch", _CONFIG)


@job_rule("warning", EXAMPLE, settings=("optim", "deepspeed"))
def check(subject: Subject) -> Iterator[Problem]:
    engine = _jobs.engine(subject)
    if engine is not None and engine.replaced:
        chosen = _jobs.arguments(subject)["optim"]
        message = (
            f"{chosen.name} {chosen.value} is not used: with offload_optimizer, DeepSpeed's CPU Adam "
            "replaces it"
        )
        yield Problem(message, chosen.position, 'Add "zero_force_ds_cpu_optimizer": false to the config.')
