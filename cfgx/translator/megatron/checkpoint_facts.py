"""What a checkpoint has to agree with for a job to load it, under the names of Megatron's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.checkpoints.formats.megatron.saved import LOADING_ARGUMENTS
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.ramp import samples_at
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE, GLOBAL
from cfgx.translator.megatron.release import LATEST

if TYPE_CHECKING:
    from cfgx.translator.megatron.arguments import MegatronArguments
    from cfgx.translator.megatron.job import MegatronJob
    from cfgx.translator.reading import Reading

_FLAG_OF = {"layernorm_zero_centered_gamma": "--apply-layernorm-1p"}
_FSDP_FLAGS = ("--use-megatron-fsdp", "--use-torch-fsdp2")


def checkpoint_facts(job: MegatronJob, reading: Reading) -> dict[str, Any]:
    args = job.arguments
    facts = {
        name: args.value(_FLAG_OF.get(name, f"--{name.replace('_', '-')}")) for name in LOADING_ARGUMENTS
    }
    facts |= _schedule_lengths(args, reading)
    facts["stacks_layers"] = str(args.value("--moe-layer-freq") or 1) == "1"
    # A written train.py looks at the Adam that it has got.
    is_plain = job.program.is_written or args.value("--transformer-impl") == "local"
    facts |= {"has_engine_adam": not is_plain, "refusal": _refusal(args)}
    return {name: value for name, value in facts.items() if not isinstance(value, Unknown | None)}


def _schedule_lengths(args: MegatronArguments, reading: Reading) -> dict[str, Any]:
    """In samples, by Megatron's own arithmetic, since it compares them exactly."""
    unit = "iters" if args.flag("--train-iters") else "samples"
    horizon = ["--max-steps"] if unit == "iters" else []
    decay = args.need(args.first(*horizon, f"--lr-decay-{unit}", f"--train-{unit}"))
    fraction, ramp = args.value("--lr-warmup-fraction"), reading.plan.batch.ramp
    is_ramped = unit == "iters" and args.flag(BATCH_SCHEDULE) is not None
    batch = args.value(GLOBAL) or reading.plan.get("batch.global")

    def samples(count: Any) -> Any:
        if is_ramped:
            return compute(samples_at, ramp or ((0, batch),), count)
        return count if unit == "samples" else compute(lambda steps, size: steps * size, count, batch)

    warmup = samples(args.value(f"--lr-warmup-{unit}"))
    if fraction is not None:
        part = compute(lambda share, length: share * length, fraction, decay if is_ramped else samples(decay))
        warmup = samples(part) if is_ramped else part
    return {"lr_decay_steps": samples(decay), "lr_warmup_steps": warmup}


def _refusal(args: MegatronArguments) -> str | None:
    if args.pinned and args.release.split(".")[:2] != LATEST.split(".")[:2]:
        return f"the job is for {args.release}"
    if flags := args.stated(*_FSDP_FLAGS, "--use-checkpoint-args"):
        return f"a job with {flags[0].name} cannot load that"
    form = args.value("--ckpt-format")
    return f"the job has --ckpt-format {form}" if isinstance(form, str) and form != "torch_dist" else None
