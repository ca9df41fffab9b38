"""An optimizer argument has no effect, because the DeepSpeed config's `optimizer` section lacks its key.

DeepSpeed builds that optimizer, and the Trainer only fills in keys that the config already has. A missing key
gets the optimizer's own default, such as a learning rate of 0.001 or no weight decay. Add the key as
`"auto"`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.schemas.key_types import PlanKey

# Each argument's key in the section, and its key in the Plan.
_PLACES: dict[str, tuple[str, PlanKey]] = {
    "learning_rate": ("lr", "optimizer.lr"),
    "weight_decay": ("weight_decay", "optimizer.weight_decay"),
    "adam_beta1": ("betas", "optimizer.beta1"),
    "adam_beta2": ("betas", "optimizer.beta2"),
    "adam_epsilon": ("eps", "optimizer.eps"),
}
_CONFIG = _jobs.config(optimizer={"type": "AdamW", "params": {"lr": "auto"}})
EXAMPLE = _jobs.on_deepspeed("--adam_beta2 0.95", "", _CONFIG)


@job_rule("warning", EXAMPLE, settings=("deepspeed", *_PLACES))
def check(subject: Subject) -> Iterator[Problem]:
    engine, args = _jobs.engine(subject), _jobs.arguments(subject)
    if engine is None or "optimizer.type" not in engine.config.leaves:
        return
    for name, (key, plan_key) in _PLACES.items():
        if name not in args.stated or f"optimizer.params.{key}" in engine.config.leaves:
            continue
        wanted, used = _jobs.known(args, name), subject.plan.get(plan_key)
        if wanted is not None and used is not None and wanted != used:
            message = (
                f"{args[name].name} {wanted:g} is ignored: without optimizer.params.{key}, it is {used:g}"
            )
            yield Problem(
                message,
                args[name].position,
                f'Add "{key}": "auto" to optimizer.params.',
                about=(args[name].name,),
            )
