"""On a CPU, the Trainer silently runs without FSDP and without fp16.

With `use_cpu`, Accelerate falls back to plain DDP, in which every rank holds the whole model, and `fp16`
computes in fp32. Such a run says nothing about the same job on GPUs.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject

EXAMPLE = _jobs.flags("--fsdp --use_cpu", "--fsdp")


@job_rule("warning", EXAMPLE, settings=("use_cpu", "fsdp", "fp16"))
def check(subject: Subject) -> Iterator[Problem]:
    from cfgx.translator.huggingface.read_torch import runs_on_cpu

    args = _jobs.arguments(subject)
    cpu = runs_on_cpu(args, _jobs.launcher(subject))
    if cpu is None or _jobs.job(subject).engine != "ddp":
        return
    for name, instead in (("fsdp", "plain DDP, and nothing is sharded"), ("fp16", "in fp32")):
        if name in args.stated and _jobs.known(args, name):
            message = f"{args[name].name} has no effect with {cpu.name}: the job runs {instead}"
            yield Problem(message, args[name].position, f"Remove {cpu.name}, or {args[name].name}.")
