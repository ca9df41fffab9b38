"""The Accelerate YAML names a DeepSpeed JSON, and also has settings that belong in that file.

Together with `deepspeed_config_file`, the YAML must not set the ZeRO stage, offloading, gradient clipping,
gradient accumulation, `zero3_save_16bit_model` or `mixed_precision`, even with the value `no`. Move them into
the JSON. As flags of `accelerate launch` they are allowed, and fill in the JSON's `"auto"` values.
"""

from collections.abc import Iterator

from cfgx.base.values import Table
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs
from cfgx.checks.subjects import Subject
from cfgx.frameworks import transformers

_YAML = "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n  deepspeed_config_file: ds.json\n"
EXAMPLE = Example("accelerate.yaml", f"{_YAML}  zero_stage: 2\n", _YAML, beside={"ds.json": _jobs.config()})


@job_rule(
    "error",
    EXAMPLE,
    settings=("accelerate.deepspeed_config.deepspeed_config_file",),
    when=transformers.STARTS_DEEPSPEED_BY_ACCELERATE,
)
def check(subject: Subject) -> Iterator[Problem]:
    from cfgx.translator.huggingface.filling import BY_LAUNCHER

    launcher, args = _jobs.launcher(subject), _jobs.arguments(subject)
    named = launcher.options.get("deepspeed_config_file")
    named = args["deepspeed"] if args.is_set("deepspeed") else named
    if (
        launcher.table is None
        or named is None
        or named.value in (None, "none")
        or launcher.engine()[0] != "DEEPSPEED"
    ):
        return
    inline = launcher.table.get("deepspeed_config")
    places = {
        name: inline.where(name) for name in BY_LAUNCHER if isinstance(inline, Table) and name in inline
    }
    if launcher.table.get("mixed_precision") is not None and "mixed_precision" not in launcher.flags:
        places["mixed_precision"] = launcher.table.where("mixed_precision")
    if places:
        spelling = named.name if args.is_set("deepspeed") else launcher.spellings["deepspeed_config_file"]
        message = f"{', '.join(places)} cannot be in the YAML together with {spelling}"
        about = tuple(launcher.options[name].name for name in places if name in launcher.options)
        yield Problem(
            message, next(iter(places.values())), "Set these values only in the DeepSpeed JSON.", about=about
        )
