"""A `scheduler` section in the DeepSpeed config replaces `lr_scheduler_type`.

There is no warning at run time. With the usual `WarmupLR`, a job that asks for a cosine schedule gets a
logarithmic warm-up, and its learning rate never decays. Remove the section to use the Trainer's schedule.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_PARAMS = {"warmup_max_lr": "auto", "warmup_num_steps": "auto", "warmup_type": "linear"}
_CONFIG = _jobs.config(scheduler={"type": "WarmupLR", "params": _PARAMS})
EXAMPLE = _jobs.on_deepspeed("--warmup_steps 10 --lr_scheduler_type cosine", "--warmup_steps 10", _CONFIG)
_ALIKE = {"WarmupLR": "constant_with_warmup", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}


@job_rule("warning", EXAMPLE, settings=("lr_scheduler_type", "deepspeed"))
def check(subject: Subject) -> Iterator[Problem]:
    engine, args = _jobs.engine(subject), _jobs.arguments(subject)
    section = engine.config.leaves.get("scheduler.type") if engine else None
    wanted = _jobs.known(args, "lr_scheduler_type") if "lr_scheduler_type" in args.stated else None
    if (
        section is not None
        and isinstance(section.value, str)
        and wanted not in (None, _ALIKE.get(section.value))
    ):
        setting = args["lr_scheduler_type"]
        message = (
            f"{setting.name} {wanted} is ignored: the DeepSpeed config's scheduler {section.value} is used "
            "instead"
        )
        yield Problem(message, setting.position, "Remove the scheduler section, or the argument.")
