"""The arguments of PaddleNLP's and PaddleFormers' Trainer: batch, precision, optimizer and schedule."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks.paddle import EVERY_SCHEDULE_READS_DECAY_STEPS
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.paddle import common
from cfgx.translator.paddle.arguments import PaddleArguments
from cfgx.translator.paddle.programs import PaddleProgram
from cfgx.translator.paddle.trainer_layout import read_layout
from cfgx.translator.reading import Setting

_WARMUP = ("warmup_steps", "warmup_ratio")
_CURVE = ("num_cycles", "lr_end", "power", "min_lr", "min_learning_rate", "decay_steps")
_OPTIMIZER = (
    "learning_rate",
    "weight_decay",
    "max_grad_norm",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "optim",
)
_OPTIMIZER_KEYS: tuple[PlanKey, ...] = (
    "optimizer.name",
    "optimizer.lr",
    "optimizer.weight_decay",
    "optimizer.clip_norm",
)
_OWN_OPTIMIZER = r"optimizers\s*=\s*[(\[]\s*(?!None\b)\w"
_OWN_SCHEDULER = r"optimizers\s*=\s*[(\[]\s*\w+\s*,\s*(?!None\b)\w|def create_scheduler\("


def read_trainer(args: PaddleArguments, program: PaddleProgram) -> Setting | None:
    """Put every key. Returns `lr_scheduler_type` where the Trainer has no such schedule."""
    read_layout(args)
    args.take("batch.micro", "per_device_train_batch_size")
    args.take("batch.accumulation", "gradient_accumulation_steps")
    if program == "formers-cli":
        args.defeat("it is recomputed from the other factors", "Remove it.", "global_batch_size")
    _read_precision(args, program)
    steps = _read_length(args)
    if (where := args.script.where(_OWN_OPTIMIZER)) is None:
        name = compute(lambda name: "adam" if name == "adamw" else name, args.value("optim"))
        args.draft.put("optimizer.name", name, args.setting("optim"))
        args.take("optimizer.lr", "learning_rate")
        common.read_adamw(args, "max_grad_norm")
    else:
        own = Unknown("the program builds its own optimizer", where)
        for key in _OPTIMIZER_KEYS:
            args.draft.put(key, own, *args.settings(*_OPTIMIZER))
    unknown_scheduler = _read_schedule(args, program, steps)
    for name in _CURVE:
        if name in args.stated and not args.setting(name).keys:
            args.mark("inert", "this schedule does not use it", name)
    args.take("run.seed", "seed")
    common.read_model(args, pretraining=program.startswith("trainer-"))
    return unknown_scheduler


def _read_precision(args: PaddleArguments, program: PaddleProgram) -> None:
    draft = args.draft
    if program == "formers-cli":
        names = {"fp16": "fp16", "float32": "fp32"}
        dtype = compute(lambda name: names.get(name, "bf16"), args.value("compute_type"))
        dtype = draft.put("precision.dtype", dtype, args.setting("compute_type"))
        why = "compute_type alone decides the precision"
        args.mark("inert", why, "fp16", "bf16")
        for name in ("fp16", "bf16"):
            if name in args.stated and isinstance(dtype, str) and args.value(name) is (dtype != name):
                args.warn(name, f"{why}, and it is {dtype}", "Set compute_type.")
        if args.value("compute_type") in ("wint4", "wint8", "wint4/8", "nf4"):
            args.mark("training", "the weights are quantised", "compute_type")
    else:
        dtype = compute(_dtype, args.value("fp16"), args.value("bf16"))
        chosen = args.behind("bf16", "fp16") if dtype == "bf16" else args.behind("fp16", "bf16")
        dtype = draft.put("precision.dtype", dtype, *chosen)
    details = ("fp16_opt_level", "amp_master_grad", "scale_loss")
    if dtype == "fp32":
        args.mark(
            "inert",
            "the job is in fp32 throughout",
            *details,
            "amp_custom_black_list",
            "amp_custom_white_list",
        )
        return
    if isinstance(dtype, Unknown):
        draft.link("precision.dtype", *args.settings(*details))
        return
    weights = compute(lambda level: "master" if level == "O2" else "autocast", args.value("fp16_opt_level"))
    draft.put("precision.weights", weights, args.setting("fp16_opt_level"))
    gradients = compute(
        lambda kept, on: "half" if kept == "master" and not on else "fp32", weights, args.value(details[1])
    )
    draft.put("precision.gradients", gradients, args.setting("amp_master_grad"))
    if dtype == "fp16":
        common.read_loss_scale(args, args.setting("scale_loss"), static=False)
    else:
        args.mark("inert", "only fp16 needs a scaled loss", "scale_loss")


def _dtype(fp16: bool | None, bf16: bool | None) -> str:
    if fp16:
        return "fp16"
    return "bf16" if bf16 else "fp32"


def _read_length(args: PaddleArguments) -> Any:
    draft, steps = args.draft, args.value("max_steps")
    if isinstance(steps, Unknown) or steps > 0:
        args.mark("inert", f"{args.spelled('max_steps')} wins", "num_train_epochs")
        return args.take("run.steps", "max_steps")
    args.take("run.epochs", "num_train_epochs")
    unknown = Unknown("the number of steps follows from the size of the data", inputs=("run.steps",))
    return draft.put("run.steps", unknown, *args.settings("max_steps"))


def _read_schedule(args: PaddleArguments, program: PaddleProgram, steps: Any) -> Setting | None:
    draft, kind = args.draft, args.setting("lr_scheduler_type")
    if program == "trainer-encoder":
        args.defeat("this program's decay is always linear", "Remove it.", "lr_scheduler_type")
        args.defeat("this program reads only warmup_ratio", "Give warmup_ratio.", "warmup_steps")
        kind = draft.default("decay shape", "linear", "fixed in the program")
    annealed = program.startswith("trainer-") and kind.value in ("linear", "cosine")
    if not program.startswith("trainer-") and (where := args.script.where(_OWN_SCHEDULER)):
        _put_unknown(args, Unknown("the program builds its own scheduler", where))
    elif kind.value == "constant":
        common.put_constant(args, kind)
        args.defeat("a constant schedule has no warm-up", "Choose constant_with_warmup.", *_WARMUP)
    elif isinstance(kind.value, Unknown):
        _put_unknown(args, kind.value)
    elif kind.value not in ("linear", "cosine", "polynomial", "constant_with_warmup"):
        _put_unknown(args, Unknown(f"the Trainer has no {kind.value!r:.40} schedule", kind.position))
        return kind
    else:
        warmup = _warmup(args, steps, whole=not annealed, by_ratio=program == "trainer-encoder")
        stated = args.value("decay_steps")
        if not annealed and not EVERY_SCHEDULE_READS_DECAY_STEPS.holds_in(args.release):
            stated = None
        end = stated if isinstance(stated, Unknown) or (stated or 0) > 0 else steps
        if annealed:
            common.put_annealing(args, kind, warmup, end, "min_learning_rate")
        else:
            _put_own_curve(args, warmup, end)
    return None


def _put_unknown(args: PaddleArguments, why: Unknown) -> None:
    for key in ("schedule.warmup", "schedule.decay"):
        args.draft.put(key, why, *args.settings("lr_scheduler_type", *_WARMUP, *_CURVE))


def _warmup(args: PaddleArguments, steps: Any, *, whole: bool, by_ratio: bool) -> tuple[Any, list[Any]]:
    stated, ratio = 0 if by_ratio else args.value("warmup_steps"), args.value("warmup_ratio")
    if isinstance(stated, Unknown) or stated > 0:
        args.mark("inert", f"{args.spelled('warmup_steps')} wins", "warmup_ratio")
        return stated, [args.setting("warmup_steps")]
    length = 0 if ratio == 0 else compute(lambda share, total: share * total, ratio, steps)
    behind = args.behind("warmup_ratio") if by_ratio else args.behind("warmup_ratio", "warmup_steps")
    return compute(int, length) if whole else length, behind


def _put_own_curve(args: PaddleArguments, warmup: tuple[Any, list[Any]], end: Any) -> None:
    draft, kind, (length, behind) = args.draft, args.setting("lr_scheduler_type"), warmup
    if draft.put("schedule.warmup", "none" if length == 0 else "linear", *behind) != "none":
        draft.put("schedule.warmup_start", 0, *behind, how="the first update has a learning rate of 0")
        draft.put("schedule.warmup_end", length, *behind)
        draft.put("schedule.start_lr", 0.0, *behind, how="the first update has a learning rate of 0")
    if kind.value == "constant_with_warmup":
        draft.put("schedule.decay", "constant", kind)
        return
    draft.take("schedule.decay", kind)
    draft.put("schedule.decay_start", length, *behind, how="the end of warm-up")
    ending = args.settings("decay_steps") if end != draft.get("run.steps") else []
    if kind.value == "cosine":
        cycles = args.value("num_cycles")
        if cycles not in (None, 0.5):
            end = compute(
                lambda first, last, turns: first + (last - first) / (2 * turns), length, end, cycles
            )
        if ending or cycles not in (None, 0.5):
            draft.put("schedule.runs_on", True, kind, how="the cosine continues past its end")
        ending += args.settings("num_cycles")
    draft.put("schedule.decay_end", end, *(ending or [kind]), how="" if ending else "the end of the run")
    if kind.value == "polynomial":
        args.take("schedule.power", "power")
        args.take("schedule.min_lr", "lr_end")
    elif kind.value == "cosine" and args.release == "formers":
        args.take("schedule.min_lr", "min_lr")
    else:
        draft.put("schedule.min_lr", 0.0, kind, how="the Trainer decays to 0")
