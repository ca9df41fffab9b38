"""The job saves only the model, and resumes from its own checkpoints.

With `save_only_model`, a checkpoint has no optimizer or scheduler state. Under DeepSpeed it also lacks the
`global_step` folder, so the resume fails. Otherwise the run continues at the saved step with a new optimizer,
and its learning rate schedule starts again.
"""

import os
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.translator.huggingface.arguments import truth

_RESUMES = "--output_dir out --resume_from_checkpoint out/checkpoint-50"
EXAMPLE = _jobs.on_deepspeed(f"{_RESUMES} --save_only_model", _RESUMES, _jobs.config())


@job_rule("warning", EXAMPLE, settings=("save_only_model", "resume_from_checkpoint"))
def check(subject: Subject) -> Iterator[Problem]:
    args = _jobs.arguments(subject)
    if "save_only_model" not in args.stated or args.value("save_only_model") is not True:
        return
    start, folder = _jobs.known(args, "resume_from_checkpoint"), _jobs.known(args, "output_dir")
    if not start or not (truth(start) is True or _is_inside(str(start), folder)):
        return
    outcome = "the optimizer and the learning rate schedule start again"
    if _jobs.job(subject).engine == "deepspeed":
        outcome = "DeepSpeed finds no global_step folder there, and fails"
    saving = args["save_only_model"]
    message = f"the job resumes from its own output, but {saving.name} saves no training state: {outcome}"
    hint = "Remove save_only_model. To start from weights that it saved, give their folder as the model."
    yield Problem(message, saving.position, hint, about=(saving.name,))


def _is_inside(path: str, folder: object) -> bool:
    return isinstance(folder, str) and f"{os.path.normpath(path)}/".startswith(f"{os.path.normpath(folder)}/")
