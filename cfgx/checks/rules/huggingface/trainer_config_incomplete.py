"""The DeepSpeed config lacks a key or a value that the Trainer does not supply.

The Trainer fills in only keys that the config already has. Without `zero_optimization`, Accelerate rejects
the config. Without `gradient_accumulation_steps` it uses 1, so the batch sizes of a job with gradient
accumulation no longer agree. Without a batch size, DeepSpeed has none. Add the key as `"auto"`, or `{"stage":
0}` for no ZeRO. An `"auto"` at any key that the Trainer has no value for, such as `fp16.loss_scale`, is
rejected too.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers

_CONFIG = _jobs.config(without="gradient_accumulation_steps", train_batch_size="auto")
EXAMPLE = _jobs.on_deepspeed("--gradient_accumulation_steps 4", "", _CONFIG, "huggingface@5.27.1")


@job_rule(
    "error",
    EXAMPLE,
    settings=("deepspeed", "gradient_accumulation_steps"),
    when=transformers.STARTS_DEEPSPEED_BY_ACCELERATE,
)
def check(subject: Subject) -> Iterator[Problem]:
    engine, args = _jobs.engine(subject), _jobs.arguments(subject)
    if engine is None or engine.is_generated:
        return
    table, steps = engine.filling.original, _jobs.known(args, "gradient_accumulation_steps")
    sizes = table.keys() & {"train_batch_size", "train_micro_batch_size_per_gpu"}
    # Older releases start DeepSpeed without Accelerate.
    severity = subject.error_if_pinned
    if "zero_optimization" not in table:
        message = "the DeepSpeed config has no zero_optimization, which Accelerate requires"
        yield Problem(message, table.position, 'Add "zero_optimization": {"stage": 0}.', severity=severity)
    for path in sorted(engine.config.autos) if args.hidden is None else ():
        node, name = engine.filling.find(path)
        message = f'{path} is "auto", which neither the Trainer nor Accelerate fills in'
        yield Problem(
            message,
            node.where(name),
            'Replace "auto" with the value, or remove the key.',
            severity=severity,
            about=(path,),
        )
    if not sizes and args.hidden is None:
        message = "the DeepSpeed config has no batch size for the Trainer to fill in"
        yield Problem(
            message, table.position, 'Add "train_micro_batch_size_per_gpu": "auto".', severity=severity
        )
    elif len(sizes) == 2 and "gradient_accumulation_steps" not in table and (steps or 1) > 1:
        name = args["gradient_accumulation_steps"].name
        message = f"{name} is {steps}, but the DeepSpeed config lacks that key, so Accelerate sets it to 1"
        yield Problem(
            message, table.position, 'Add "gradient_accumulation_steps": "auto".', severity=severity
        )
