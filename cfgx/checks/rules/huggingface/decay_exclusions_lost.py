"""An `optimizer` section in the DeepSpeed config applies weight decay to biases and norms too.

The Trainer excludes them from weight decay only in the optimizer that it builds itself. With the section,
DeepSpeed builds one from all parameters in a single group. Remove the section to exclude them again.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_SECTION = {"type": "AdamW", "params": {"lr": "auto", "weight_decay": "auto"}}
EXAMPLE = _jobs.on_deepspeed("--weight_decay 0.1", "", _jobs.config(optimizer=_SECTION))


@job_rule("warning", EXAMPLE, settings=("weight_decay", "deepspeed"))
def check(subject: Subject) -> Iterator[Problem]:
    engine, args, decay = _jobs.engine(subject), _jobs.arguments(subject), subject.plan.optimizer.weight_decay
    section = engine.config.leaves.get("optimizer.type") if engine else None
    if section is not None and decay and args.hidden is None:
        message = (
            f"DeepSpeed builds this optimizer, so weight_decay {decay:g} applies to biases and norms too"
        )
        yield Problem(
            message, section.position, "To exclude them from weight decay, remove the optimizer section."
        )
