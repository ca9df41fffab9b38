"""The Accelerate YAML has a key that Accelerate does not know.

At the top level, `accelerate launch` raises an error. Inside `fsdp_config`, `deepspeed_config` and the other
sections it silently ignores the key and uses the default. For example, a misspelt `zero_stage` trains at
stage 2. Correct the key, or remove it.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Replace
from cfgx.schemas.keys import schema

_YAML = "distributed_type: MULTI_GPU\n{}: 2\n"
EXAMPLE = Example("accelerate.yaml", _YAML.format("num_procesess"), _YAML.format("num_processes"))


@job_rule("error", EXAMPLE, settings=("accelerate",), fixable=True)
def check(subject: Subject) -> Iterator[Problem]:
    launcher = _jobs.launcher(subject)
    if launcher.value("compute_environment", "LOCAL_MACHINE") != "LOCAL_MACHINE":
        return
    for setting, path, section in launcher.strays:
        written, meant = path.rpartition(".")[2], schema("huggingface").suggest(f"accelerate.{path}")
        meant = meant.removeprefix("accelerate.") if meant and meant.startswith("accelerate.") else None
        is_slip = meant is not None and meant != path and meant.rpartition(".")[0] == section
        new = (meant or "").rpartition(".")[2]
        is_sure = is_slip and abs(len(new) - len(written)) <= 1 and new not in launcher.options
        yield Problem(
            f"{path} is not a key of Accelerate's config, which {'ignores' if section else 'rejects'} it",
            setting.position,
            f"Did you mean {meant}?" if meant and meant != path else "Remove it.",
            (Replace(setting.position, written, new),) if is_sure and setting.position else (),
            "warning" if section else None,
            about=(setting.name,),
        )
