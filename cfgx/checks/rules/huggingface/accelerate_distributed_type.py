"""The Accelerate YAML's `distributed_type` is not a value that Accelerate knows.

`accelerate launch` raises an error when it loads the file. The names are written in capitals: `MULTI_GPU`,
`DEEPSPEED`, `FSDP`, `MEGATRON_LM` or `'NO'`.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

_YAML = "distributed_type: {}\nnum_processes: 8\nmixed_precision: bf16\n"
EXAMPLE = Example("accelerate.yaml", _YAML.format("MULTIGPU"), _YAML.format("MULTI_GPU"))


@job_rule("error", EXAMPLE, settings=("accelerate.distributed_type",))
def check(subject: Subject) -> Iterator[Problem]:
    launcher = _jobs.launcher(subject)
    if (meant := launcher.misspelt_type()) is not None:
        setting = launcher.options["distributed_type"]
        message = f"distributed_type is {setting.value!r:.40}, which Accelerate rejects"
        hint = f"Did you mean {meant}?" if meant else "Write MULTI_GPU, DEEPSPEED, FSDP, MEGATRON_LM or 'NO'."
        # What resembles no name may be a template's placeholder.
        yield Problem(
            message, setting.position, hint, severity=None if meant else "warning", about=(setting.name,)
        )
