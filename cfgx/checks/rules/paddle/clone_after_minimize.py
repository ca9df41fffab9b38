"""A static program is cloned for evaluation after `minimize` has built gradient merge into it.

Gradient merge puts the update into a conditional block, which `clone(for_test=True)` fails to prune: it
raises an error about `pruned_progin_block_id_map`, on Paddle 2.6.2 and still on 3.3.1. PaddleNLP's ERNIE
program turns gradient merge on automatically when the global batch size needs gradient accumulation. Clone
before `minimize`, as `--fix` and `cfgx codemod 'paddle->paddle'` do. If the program or its gradient
accumulation setting is not found, the finding is a warning.
"""

from collections.abc import Iterator

from cfgx.base.values import Position
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.paddle._jobs import arguments, paddle_job
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Migrate

_SCRIPT = """\
import paddle
from paddle.distributed import fleet

paddle.enable_static()
fleet.init(is_collective=True)
program = paddle.static.default_main_program()
loss = paddle.mean(paddle.static.nn.fc(paddle.static.data("x", [None, 8]), 8))
strategy = fleet.DistributedStrategy()
strategy.gradient_merge = True
strategy.gradient_merge_configs = {"k_steps": 2}
"""
_MINIMIZE = "fleet.distributed_optimizer(paddle.optimizer.AdamW(), strategy).minimize(loss)\n"
_CLONE = "evaluation = program.clone(for_test=True)\n"
EXAMPLE = Example("train.py", _SCRIPT + _MINIMIZE + _CLONE, _SCRIPT + _CLONE + _MINIMIZE)
_HINT = "Clone the program before minimize. `cfgx codemod 'paddle->paddle'` moves the call for you."


@job_rule("error", EXAMPLE, settings=("--global_batch_size", "--micro_batch_size"), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    args, passes = arguments(subject), subject.plan.batch.accumulation
    # Under a pipeline or sharding, those passes accumulate, and gradient merge stays off.
    plain = all(
        not isinstance(size := args.value(name), int) or size <= 1
        for name in ("pp_degree", "sharding_degree")
    )
    merges = paddle_job(subject).program.endswith("static") and plain and (passes or 1) > 1
    cause = (
        f"{args.spelled('global_batch_size')} {args.value('global_batch_size')} is {passes} gradient "
        "accumulation steps of "
    )
    cause += f"{args.spelled('micro_batch_size')} {subject.plan.batch.micro}, which turns gradient merge on"
    if args.script.source is None:
        if merges and paddle_job(subject).program == "ernie-static":
            message = f"{cause}; the program, as PaddleNLP ships it, then crashes at its clone for evaluation"
            yield Problem(
                message,
                args.position("global_batch_size"),
                _HINT,
                severity="warning",
                about=(args.spelled("global_batch_size"), args.spelled("micro_batch_size")),
            )
        return
    if "gradient_merge" not in args.script.text:
        return
    from cfgx.translator.paddle.cloning import late_clones

    for found in late_clones(args.script.tree):
        where, fix = Position(args.script.source.path, found.clone.lineno), (Migrate("paddle"),)
        fault = f"clone(for_test=True) comes after minimize on line {found.minimize.lineno}, and crashes"
        if merges:
            yield Problem(f"{fault}: {cause}", where, _HINT, fix)
        elif found.always:
            yield Problem(f"{fault}, since gradient merge is on", where, _HINT, fix)
        elif args.line.launch is None or (passes is None and plain):
            yield Problem(f"{fault} whenever gradient merge is on", where, _HINT, fix, "warning")
