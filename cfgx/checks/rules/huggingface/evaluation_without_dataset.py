"""The job turns on evaluation, but its train script gives the Trainer no `eval_dataset`.

The Trainer raises an error as it is built. Earlier releases raise it at the first evaluation, which may be
hours into the run. Pass an `eval_dataset`, or set `eval_strategy` to `no`.
"""

import ast
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers

_CODE = "Trainer(model, args, train_dataset=train{}).train()\n"
EXAMPLE = _jobs.in_script("", ", eval_dataset=test", _CODE, "--eval_strategy steps")
_STRATEGIES = ("eval_strategy", "evaluation_strategy")


@job_rule("error", EXAMPLE, settings=_STRATEGIES)
def check(subject: Subject) -> Iterator[Problem]:
    args = _jobs.arguments(subject)
    name = next((name for name in _STRATEGIES if name in args.stated), None)
    if name is None or args.value(name) not in ("steps", "epoch"):
        return
    program = args.program
    is_assigned = any(f".{each}" in program.text for each in _STRATEGIES)
    if (
        "eval_dataset" in program.text
        or is_assigned
        or program.trainers
        or "transformers" not in program.text
    ):
        return
    if any(map(_is_complete, _jobs.sure_calls(subject, "Trainer"))):
        yield Problem(
            f"{args[name].name} is {args.value(name)}, but the Trainer is given no eval_dataset",
            args[name].position,
            f'Pass an eval_dataset to the Trainer, or set {args[name].name} to "no".',
            severity=None if transformers.CHECKS_EVAL_DATASET_FIRST.holds_in(args.release) else "warning",
            about=(args[name].name,),
        )


def _is_complete(call: ast.Call) -> bool:
    """Whether it names its training data, and can hold no other dataset."""
    names = [each.arg for each in call.keywords]
    is_spread = None in names or any(isinstance(each, ast.Starred) for each in call.args)
    return "train_dataset" in names and not is_spread
