"""An option of Accelerate is overridden by another setting.

The Trainer's own `fp16`, `bf16`, `fsdp` and `gradient_accumulation_steps` take priority over the launcher's.
`--fsdp` also replaces the YAML's sharding settings with its own defaults. FSDP2 ignores
`fsdp_sharding_strategy`, and FSDP1 ignores `fsdp_reshard_after_forward`. Set each value in only one place.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.schemas.key_types import PlanKey

_YAML = "distributed_type: MULTI_GPU\nnum_processes: 2\nmixed_precision: bf16\n"
_BAD, _GOOD = (_jobs.BY_ACCELERATE.format(f"--max_steps 100 --{dtype}") for dtype in ("fp16", "bf16"))
EXAMPLE = Example("run.sh", _BAD, _GOOD, beside={"accelerate.yaml": _YAML})


@job_rule("warning", EXAMPLE, settings=("accelerate.mixed_precision", "fsdp", "gradient_accumulation_steps"))
def check(subject: Subject) -> Iterator[Problem]:
    from cfgx.translator.huggingface.read_torch import stage_of

    launcher, plan, kind = _jobs.launcher(subject), subject.plan, _jobs.job(subject).engine
    asked = {name: option.value for name, option in launcher.options.items()}
    cases: list[tuple[str, object, PlanKey]] = [
        (
            "mixed_precision",
            {"no": None, "fp8": None}.get(str(asked.get("mixed_precision")), asked.get("mixed_precision")),
            "precision.dtype",
        )
    ]
    if kind in ("ddp", "fsdp"):
        cases.append(
            ("gradient_accumulation_steps", asked.get("gradient_accumulation_steps"), "batch.accumulation")
        )
    for name in ("fsdp_sharding_strategy", "fsdp_reshard_after_forward") if kind == "fsdp" else ():
        cases.append((name, stage_of(asked[name]) if name in asked else None, "sharding.stage"))
    engine = _jobs.engine(subject)
    for name, wanted, key in cases if engine is None or not engine.filling.conflicts else ():
        actual = plan.get(key)
        if isinstance(wanted, str | int) and wanted != "auto" and actual is not None and actual != wanted:
            option, winner = launcher.options[name], subject.reading.origins[key].setting
            message = f"{option.name} {option.value} is overridden: {key} is {actual}"
            message += f", from {winner}" if winner and winner != option.name else ""
            yield Problem(
                message, option.position, "Keep only the setting that you want.", about=(option.name,)
            )
