"""A value in the DeepSpeed config differs from the Trainer's argument for the same setting.

The Trainer compares the batch sizes, gradient clipping, the optimizer's hyperparameters, the schedule's
lengths and the precision with its own arguments, including their defaults. It raises an error only in
`train()`, after the model has loaded. Accelerate's `mixed_precision` and inline DeepSpeed keys are compared
in the same way. Write `"auto"` in the config, or make the two agree. A value in quotes is a string, so
`"true"` does not agree with `--bf16`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace

_SCRIPT = "cat > ds.json <<EOF\n{}EOF\n" + _jobs.LAUNCH.format("--deepspeed ds.json --bf16")
EXAMPLE = Example(
    "run.sh",
    _SCRIPT.format(_jobs.config(bf16={"enabled": "true"})),
    _SCRIPT.format(_jobs.config(bf16={"enabled": True})),
)
_ARGUMENTS = ("per_device_train_batch_size", "gradient_accumulation_steps", "max_grad_norm", "learning_rate")


@job_rule("error", EXAMPLE, settings=("deepspeed", *_ARGUMENTS, "weight_decay", "fp16", "bf16"), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    engine, args = _jobs.engine(subject), _jobs.arguments(subject)
    for conflict in engine.filling.conflicts if engine else ():
        names = " and ".join(source.spelling for source in conflict.sources)
        is_stated = any(source.stated for source in conflict.sources)
        holder = f"{conflict.path} is {conflict.literal} in the DeepSpeed config"
        hint = f'Set {conflict.path} to "auto", or make {names} agree with it.'
        fix: tuple[Replace, ...] = ()
        if isinstance(conflict.literal, str) and not isinstance(conflict.value, str):
            holder = f'{conflict.path} is the string "{conflict.literal}" in the DeepSpeed config'
            hint = f'Remove the quotes, or set {conflict.path} to "auto".'
            if conflict.position and conflict.literal.lower() == str(conflict.value).lower():
                fix = (Replace(conflict.position, f'"{conflict.literal}"', conflict.literal.lower()),)
        if conflict.filled_by is not None:
            holder = f"{conflict.filled_by.name} makes {conflict.path} {conflict.literal}"
            hint = f"Make {names} agree with it."
        message = f"{holder}, but the Trainer has {conflict.value} from {names}"
        # A file of arguments is often for a library, such as TRL, that has defaults of its own.
        is_sure = not args.loose and (is_stated or args.dashes or args.program.source is not None)
        yield Problem(
            message if is_stated else f"{message} by default",
            conflict.position,
            hint,
            fix,
            severity=None if is_sure else "warning",
            about=(conflict.path, *(source.name for source in conflict.sources)),
        )
