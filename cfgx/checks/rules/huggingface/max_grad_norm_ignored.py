"""`max_grad_norm` has no effect, because the DeepSpeed config has no `gradient_clipping`.

Under DeepSpeed the engine clips the gradients, and the Trainer only fills in keys that the config already
has. Without the key the clipping threshold is DeepSpeed's default: 1.0 now, and no clipping at all before
0.19.3. Add `"gradient_clipping": "auto"`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace

EXAMPLE = _jobs.on_deepspeed("--max_grad_norm 0.3", "", _jobs.config(without="gradient_clipping"))


@job_rule("warning", EXAMPLE, settings=("max_grad_norm", "deepspeed"), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    engine, args = _jobs.engine(subject), _jobs.arguments(subject)
    if engine is None or "max_grad_norm" not in args.stated or "gradient_clipping" in engine.config.leaves:
        return
    wanted, limit = _jobs.known(args, "max_grad_norm"), subject.plan.optimizer.clip_norm
    if wanted is not None and limit is not None and wanted != limit:
        effect = f"clipped at {limit:g}" if limit else "not clipped"
        setting = args["max_grad_norm"]
        message = f"{setting.name} {wanted:g} is ignored: without gradient_clipping, gradients are {effect}"
        line = engine.filling.original.position
        fix = (
            (Replace(line, "{", '{\n  "gradient_clipping": "auto",'),)
            if line and line.path.endswith(".json")
            else ()
        )
        yield Problem(
            message,
            setting.position,
            'Add "gradient_clipping": "auto" to the config.',
            fix,
            about=(setting.name,),
        )
