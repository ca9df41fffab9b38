"""The pinned release of Transformers does not have this argument.

`warmup_ratio`, `evaluation_strategy`, `overwrite_output_dir` and others have been removed, and the parser
rejects them. Since 5.0 `warmup_steps` also accepts a fraction below 1, while earlier releases accepted only
integers. `--fix` renames an argument whose replacement has the same meaning. If the release is not pinned,
cfgx reads the job with a release that has its arguments. This rule is based on the source code of each
release.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Rename
from cfgx.frameworks import transformers
from cfgx.schemas import releases
from cfgx.schemas.keys import schema

EXAMPLE = _jobs.flags("--warmup_ratio 0.03", "--warmup_steps 0.03", "huggingface@5.27.1")
_TABLE = "huggingface"
_SAME_VALUES = ("evaluation_strategy", "no_cuda", "per_gpu_train_batch_size", "per_gpu_eval_batch_size")


@job_rule("error", EXAMPLE, settings=("warmup_ratio", "warmup_steps", "evaluation_strategy"), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    args, pin, table = _jobs.arguments(subject), subject.job.release, schema(_TABLE)
    if pin is None:
        return
    # A pin between two sampled releases may be like either.
    later = (
        each for each in releases.known(_TABLE) if releases.order(_TABLE, each) >= releases.order(_TABLE, pin)
    )
    around = (pin, next(later, None))
    takes_share = transformers.WARMUP_STEPS_TAKES_SHARE.holds_in(args.release)
    for name, each in args.stated.items():
        key, value = table[name], _jobs.known(args, name)
        if name == "warmup_steps" and not takes_share and isinstance(value, float) and value % 1:
            message = f"{each.spelling} is {value:g}, but transformers {pin} takes a whole number"
            yield Problem(
                message, each.position, "For a fraction of the run, use warmup_ratio.", about=(each.spelling,)
            )
        if any(map(key.exists_in, around)) or args.program.declares(name):
            continue
        successor, fix = key.replaced_by or "", None
        hint = f"Use {successor}." if successor else "Remove it, or pin a release that has it."
        is_share = name == "warmup_ratio" and value is not None and value < 1
        if (
            (name in _SAME_VALUES or is_share)
            and successor not in args.stated
            and table[successor].exists_in(pin)
        ):
            fix = Rename(each.spelling, each.spelling[: -len(name)] + successor)
        # A program that is out of sight may keep the argument as one of its own.
        is_sure = args.program.source is not None or not args.foreign or key.until is not None
        message = f"transformers {pin} has no {each.spelling}"
        yield Problem(
            message,
            each.position,
            hint,
            (fix,) if fix else (),
            None if is_sure else "warning",
            about=(each.spelling,),
        )
