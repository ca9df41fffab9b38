"""What Megatron refuses in a checkpoint, and what it takes from it in place of the job's flags."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from cfgx.base.findings import Finding
from cfgx.base.values import Unknown
from cfgx.checkpoints.identity import Difference
from cfgx.checks.resuming.drift import shown
from cfgx.checks.resuming.places import Place
from cfgx.checks.resuming.resume import TO_RESHARD, Resume
from cfgx.frameworks import megatron
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.reading import Reading

_OVERRIDE = ("--override-opt_param-scheduler", "--override-lr-scheduler")
_USE_SAVED = ("--use-checkpoint-opt_param-scheduler", "--use-checkpoint-lr-scheduler")
_ASSERTED = ("model.layers", "model.hidden", "model.heads")
_IN_GROUPS: tuple[PlanKey, ...] = (
    "optimizer.beta1",
    "optimizer.beta2",
    "optimizer.eps",
    "optimizer.momentum",
)
_IN_SCHEDULER: tuple[PlanKey, ...] = ("optimizer.lr", "optimizer.weight_decay")
_RAMPS = ("--rampup-batch-size", "--step-batch-size-schedule", "--phase-transition-iterations")
_WORDS = {
    "max_lr": "the learning rate",
    "min_lr": "the minimum learning rate",
    "lr_decay_style": "the decay style",
    "start_wd": "the initial weight decay",
    "end_wd": "the final weight decay",
    "wd_incr_style": "the weight decay's style",
    "wd_incr_steps": "the run's length in samples",
    "lr_decay_steps": "the decay's length in samples",
    "lr_warmup_steps": "the warm-up's length in samples",
}
_LEAST_BUCKET, _BUCKET_PER_RANK = 40_000_000, 1_000_000


class MegatronResume(Resume):
    def __init__(self, reading: Reading, place: Place) -> None:
        super().__init__(reading, place)
        job = reading.as_job(MegatronJob)
        self.args = args = job.arguments
        self.is_certain = job.program.is_stock and not (args.is_fork or args.has_unknown_words)

    def compare(self, is_finetune: bool) -> Iterator[Finding]:
        step = self.args.value("--ckpt-step")
        if isinstance(step, Unknown):
            return
        if failure := self.open(self.place.path / f"iter_{step:07}" if step else self.place.path):
            yield failure
            return
        self._saved = self.state.native.get("args", {})
        is_finetune |= bool(self.args.flag("--freeze-all-layers"))
        loads_optimizer = self.state.folder.name != "release" and not self.args.flag("--no-load-optim")
        loads_optimizer &= not is_finetune
        yield from self._model(is_finetune)
        if obstacle := self._format() or (loads_optimizer and self._optimizer()):
            yield obstacle
        elif loads_optimizer:
            yield from self._schedule()
        if not is_finetune and self.state.progress.step and self.state.native.get("scheduler"):
            said = (*_IN_SCHEDULER, *(() if loads_optimizer else _IN_GROUPS))
            yield from self.compare_settings(_IN_GROUPS, said)

    def _model(self, is_finetune: bool) -> Iterator[Finding]:
        if self.args.flag("--use-checkpoint-args"):
            return
        is_by_rank = "torch_dist" not in self.state.format

        def stops(found: Difference) -> bool:
            """torch_dist cuts or pads a vocabulary. The older format goes on without a missing tensor."""
            is_asserted = found.name in _ASSERTED and not is_finetune
            return is_asserted or found.kind in ("shape", "vocabulary" if is_by_rank else "missing")

        found = self.model_differences()
        if not is_by_rank and str(self.args.value("--dist-ckpt-strictness")).startswith(("log", "ignore")):
            found = [each for each in found if each.kind != "missing"]
        yield from self.other_model(found, list(filter(stops, found)))

    def _moved(self, *kinds: str) -> tuple[PlanKey, str] | None:
        """The first of these parallel sizes that is not the checkpoint's."""
        if self.args.flag("--use-checkpoint-args") and self.args.flag("--use-mp-args-from-checkpoint-args"):
            return None
        keys: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline", "parallel.expert")
        for key in keys:
            kind, size = key.partition(".")[2], self.plan.get(key)
            saved = getattr(self.state.layout, kind)
            if kind in kinds and saved and size not in (None, saved):
                return key, f"{key} is {size} in the job and {saved} in the checkpoint"
        return None

    def _format(self) -> Finding | None:
        args = self.args
        if "torch_dist" not in self.state.format:
            moved = self._moved("tensor", "pipeline", "expert")
            why = "the torch format has a file for each model-parallel rank"
            return moved and self.refused(f"{moved[1]}, and {why}", TO_RESHARD, self.where(moved[0]))
        detects = args.flag("--auto-detect-ckpt-format") or args.flag("--use-dist-ckpt")
        is_default = megatron.SAVES_DISTRIBUTED_CHECKPOINTS.holds_in(self.reading.release)
        if not detects and (args.value("--ckpt-format") == "torch" or not is_default):
            why, hint = "it is torch_dist, and the job's format is torch", "Add --auto-detect-ckpt-format."
            return self.refused(why, hint, args.position("--ckpt-format"), is_sure=is_default)
        return None

    def _optimizer(self) -> Finding | None:
        saved, stage = self.state.layout.zero_stage, self.plan.sharding.stage
        if self.state.optimizer is None and not self.state.native.get("scheduler"):
            return self.refused("it has no optimizer state", "Add --no-load-optim, or --finetune.")
        if None not in (saved, stage) and bool(saved) != bool(stage):
            why = f"it was saved {'with' if saved else 'without'} the distributed optimizer"
            return self.refused(why, self._for_this_job(), self.where("sharding.stage"))
        if "dp_reshardable" not in self.state.format:
            return None
        why = "the distributed optimizer saved its state"
        if moved := self._moved("tensor", "pipeline"):
            return self.refused(f"{moved[1]}, and {why} for that size", TO_RESHARD, self.where(moved[0]))
        dtype = self.state.settings.get("precision.dtype")
        if dtype and self.plan.precision.dtype not in (None, dtype):
            return self.refused(f"{why} for {dtype}", self._for_this_job(), self.where("precision.dtype"))
        return self._buckets()

    def _for_this_job(self) -> str:
        return f"Convert it with `cfgx checkpoint convert --to megatron --job {self.reading.path}`."

    def _buckets(self) -> Finding | None:
        """The nameless state is cut as the gradient buckets were. Their size grows with the data ranks."""
        saved, layout, args = self._saved, self.state.layout, self.args
        total = sum(math.prod(slots["weight"].shape) for slots in self.state.parameters.values())
        share = total / (layout.tensor or 1) / (layout.pipeline or 1) / (layout.expert or 1)

        def size(overlaps: object, stated: object, data: int | None) -> float:
            usual = max(_LEAST_BUCKET, _BUCKET_PER_RANK * (data or 1))
            return min(share, stated if isinstance(stated, int) else usual) if overlaps else share

        if saved.get("ddp_num_buckets") or args.flag("--ddp-num-buckets") or not self.plan.parallel.data:
            return None
        flag, stated = "--overlap-grad-reduce", "--ddp-bucket-size"
        old = size(saved.get("overlap_grad_reduce"), saved.get("ddp_bucket_size"), layout.data)
        new = size(args.flag(flag), args.value(stated), self.plan.parallel.data)
        if old == new:
            return None
        why = f"its optimizer state is stored in buckets of {old:,.0f} values, and the job's have {new:,.0f}"
        hint = f"Keep {flag} and {stated} as they were. {self._for_this_job()}"
        is_sure = max(old, new) == share and min(old, new) < share / 4
        return self.refused(why, hint, args.position(stated, flag), is_sure=is_sure)

    def _schedule(self) -> Iterator[Finding]:
        args, saved = self.args, self.state.native.get("scheduler") or {}
        overrides, used = any(map(args.flag, _OVERRIDE)), next(filter(args.flag, _USE_SAVED), None)
        by_rate = megatron.FINDS_GROUPS_BY_RATE.holds_in(self.reading.release)
        said = set()
        for name, (flag, value) in self._stated_schedule().items():
            if (
                isinstance(value, Unknown)
                or value is None
                or saved.get(name) in (None, value)
                or flag in said
            ):
                continue
            said.add(flag)
            what = f"{_WORDS[name]} is {shown(value)} in the job and {shown(saved[name])} in the checkpoint"
            at = args.position(flag) or self.place.position
            if by_rate and name in ("max_lr", "min_lr"):
                why = (
                    f"{what}, and Megatron uses this value to match the optimizer's parameter groups, "
                    "whichever scheduler flags are set"
                )
                is_sure = args.pinned or not (overrides or used)  # older releases take it with one of them
                yield self.refused(why, self._for_this_job(), at, is_sure=is_sure)
            elif used and not overrides:
                yield self.overrides(what, f"To use the job's value, replace {used} with {_OVERRIDE[0]}.", at)
            elif not overrides:
                hint = (
                    f"Add {_OVERRIDE[0]} to use the job's schedule, or {_USE_SAVED[0]} to keep the "
                    "checkpoint's."
                )
                yield self.refused(what, hint, at)

    def _stated_schedule(self) -> dict[str, tuple[str, Any]]:
        """What the job's scheduler is built with, each with the flag to blame."""
        args = self.args
        flags = {
            "max_lr": "--lr",
            "min_lr": "--min-lr",
            "lr_decay_style": "--lr-decay-style",
            "start_wd": "--start-weight-decay" if args.flag("--start-weight-decay") else "--weight-decay",
            "end_wd": "--end-weight-decay" if args.flag("--end-weight-decay") else "--weight-decay",
            "wd_incr_style": "--weight-decay-incr-style",
        }
        stated = {name: (flag, args.value(flag)) for name, flag in flags.items()}
        unit = "iters" if args.flag("--train-iters") else "samples"
        batch = self.plan.batch.global_ if unit == "iters" else 1
        if batch is None or (unit == "iters" and any(map(args.flag, _RAMPS))):
            return stated
        is_recut = unit == "iters" and self.state.settings.get("batch.global") not in (None, batch)

        def samples(flag: str) -> tuple[str, Any]:
            count = args.value(flag)
            return "--global-batch-size" if is_recut else flag, count * batch if isinstance(
                count, int
            ) else None

        decay = samples(f"--lr-decay-{unit}" if args.flag(f"--lr-decay-{unit}") else f"--train-{unit}")
        warmup, fraction = samples(f"--lr-warmup-{unit}"), args.value("--lr-warmup-fraction")
        if fraction is not None:
            is_known = isinstance(fraction, float) and decay[1] is not None
            is_own = self._saved.get("lr_warmup_fraction") != fraction
            warmup = "--lr-warmup-fraction" if is_own else decay[0], fraction * decay[1] if is_known else None
        return stated | {
            "wd_incr_steps": samples(f"--train-{unit}"),
            "lr_decay_steps": decay,
            "lr_warmup_steps": warmup,
        }
