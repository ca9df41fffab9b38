"""The flags of PaddleNLP's ERNIE and GPT pretraining programs."""

from __future__ import annotations

import math
from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.translator.arithmetic import compute, solve_layout
from cfgx.translator.paddle import common
from cfgx.translator.paddle.arguments import PaddleArguments
from cfgx.translator.paddle.job import BatchShortfall
from cfgx.translator.paddle.programs import PaddleProgram

DEGREES = ("dp_degree", "sharding_degree", "mp_degree", "pp_degree")
_COUNTED_DEGREES: dict[PaddleProgram, tuple[str, ...]] = {"ernie-dynamic": DEGREES[:2], "gpt-dynamic": ()}


def read_pretraining(args: PaddleArguments, program: PaddleProgram) -> BatchShortfall | None:
    """Put every key, and return how the real global batch differs from the stated one, if it does."""
    draft = args.draft
    _read_layout(args, program)
    _read_sharding(args, program)
    passes, shortfall = _read_batch(args, program)
    _read_precision(args, program)
    if program in ("ernie-static", "gpt-dynamic"):
        why = "this program names no layers to recompute"
        args.defeat(why, "Remove it; the job needs as much memory as without it.", "use_recompute")
    else:
        mode = compute(lambda on: "full" if on else "none", args.value("use_recompute"))
        draft.put("recompute.mode", mode, args.setting("use_recompute"))
    draft.put("optimizer.name", "adam", draft.default("optimizer", "AdamW", "the program's only one"))
    args.take("optimizer.lr", "max_lr")
    common.read_adamw(args, "grad_clip")
    _read_schedule(args, program)
    if passes == 1:
        args.take("run.steps", "max_steps")
    else:
        how = "each pass is an update, and the program counts them in groups"
        draft.put(
            "run.steps",
            compute(int.__mul__, args.value("max_steps"), passes),
            args.setting("max_steps"),
            how=how,
        )
        draft.put("schedule.hold", passes, args.setting("global_batch_size"), how=how)
    args.mark("inert", "the run ends at --max_steps", "num_train_epochs")
    args.take("run.seed", "seed")
    common.read_model(args, pretraining=True)
    return shortfall


def _read_layout(args: PaddleArguments, program: PaddleProgram) -> None:
    draft = args.draft
    common.read_world(args)
    counted = _COUNTED_DEGREES.get(program, DEGREES)
    unused = [name for name in DEGREES if name not in counted]
    args.defeat("this program is data-parallel over all ranks", "Remove it.", *unused[-2:])
    args.mark("inert", "this program is data-parallel over all ranks", *unused)
    if "mp_degree" in counted:
        args.take("parallel.tensor", "mp_degree")
        args.take("parallel.pipeline", "pp_degree")
    product = compute(lambda *degrees: math.prod(degrees), *map(args.value, counted))
    world, stated = draft.get("parallel.world"), args.settings(*counted)
    # Degrees that are all 1 leave the ranks to data parallelism.
    if isinstance(product, int) and product > 1:
        if not isinstance(world, int):
            draft.put("parallel.world", product, *stated, how="the product of the degrees")
        elif product % world == 0 and product != world and common.may_have_more_nodes(args):
            draft.assume(
                f"the parallel degrees need {product} GPUs, so cfgx assumes that the cluster supplies more "
                "nodes"
            )
            draft.put("parallel.world", product, *stated, how="the product of the degrees")
        elif product != world:
            _refuse_degrees(args, counted, product, world)
            return
    solve_layout(draft)
    draft.link("parallel.data", *args.settings(*counted[:2]))


def _refuse_degrees(args: PaddleArguments, names: tuple[str, ...], product: int, world: int) -> None:
    spelled = " x ".join(f"{setting.name} {setting.value}" for setting in args.settings(*names))
    message = f"{spelled} = {product}, but the launch has {world} {'rank' if world == 1 else 'ranks'}"
    hint = f"Make the degrees multiply to {world}, or start {product} ranks; --gpus lists device ids."
    about = tuple(setting.name for setting in args.settings(*names))
    args.draft.report("error", "world-not-divisible", message, args.position(*names), hint, about=about)
    args.draft.consistent = False
    args.draft.put("parallel.data", Unknown(message, args.position(*names)), *args.settings(*names))


def _read_sharding(args: PaddleArguments, program: PaddleProgram) -> None:
    draft, degree = args.draft, args.value("sharding_degree")
    if program.endswith("dynamic"):
        args.defeat("this program never shards", "Remove it.", "use_sharding")
        return
    hybrid = program == "gpt-hybrid"
    name = "sharding_stage" if hybrid else "use_sharding"
    stage = args.value(name)
    if not hybrid:
        stage = compute(lambda on: 3 if on else 0, stage)
    if stage != 0:
        stage = compute(lambda wanted, ranks: wanted if ranks > 1 else 0, stage, degree)
    stage = draft.put("sharding.stage", stage, *args.behind(name, "sharding_degree"))
    if stage == 0 and isinstance(degree, int) and degree > 1:
        why = "without --use_sharding true its ranks are plain data-parallel ranks"
        args.warn("sharding_degree", why, "Add --use_sharding true, or use --dp_degree.")
    if hybrid and stage in (0, 1):
        args.defeat("only stages 2 and 3 offload", "Remove it, or raise the stage.", "sharding_offload")
    elif hybrid:
        place = compute(lambda on: "cpu" if on else "none", args.value("sharding_offload"))
        common.put_offload(args, stage, place, args.setting("sharding_offload"))


def _read_batch(args: PaddleArguments, program: PaddleProgram) -> tuple[Any, BatchShortfall | None]:
    """Returns how many updates the program counts as one step, and any shortfall of the global batch."""
    draft = args.draft
    micro, data = args.take("batch.micro", "micro_batch_size"), draft.get("parallel.data")
    asked, local = args.value("global_batch_size"), args.value("local_batch_size")
    behind = args.behind("global_batch_size", "local_batch_size")
    if program == "gpt-dynamic" or (asked is None and local is None):
        draft.put("batch.accumulation", 1, *behind, how="the program updates after every pass")
        return 1, _shortfall(args, asked, compute(int.__mul__, micro, data), is_rounded=False)
    if asked is not None and first_unknown((micro, data, asked)) is not None and local is None:
        draft.put("batch.global", asked, *behind)
        return 1, None
    if local is None:
        passes = compute(lambda: asked // data // micro)
        exact = micro * data if program == "gpt-hybrid" else micro
        if passes == 0 or asked % exact or asked < 0:
            draft.put("batch.global", asked, *behind)  # which the shared arithmetic refuses
            return 1, None
    else:
        passes = compute(int.__floordiv__, local, micro)
        if isinstance(passes, int) and local % micro:
            draft.put("batch.global", compute(int.__mul__, local, data), *behind)
            return 1, None
    lost = compute(_is_not_merged, program, *map(args.value, ("use_sharding", *DEGREES[1::2])))
    if program == "ernie-dynamic":
        lost = args.script.updates_every_pass
        if passes != 1 and not args.script.text:
            draft.assume(
                "cfgx assumes that the program accumulates gradients; its early versions update after "
                "every pass"
            )
    counted = passes if lost is True else 1
    passes = 1 if lost is True else passes
    draft.put("batch.accumulation", passes, *behind, how="the batch of one data-parallel rank // micro batch")
    real = compute(lambda *factors: math.prod(factors), micro, passes, data)
    if asked == real and asked is not None:
        draft.put("batch.global", asked, *behind)
    elif local is None:
        return counted, _shortfall(args, asked, real, is_rounded=counted == 1)
    elif asked is not None and isinstance(asked, int) and isinstance(data, int) and asked // local != data:
        draft.put("batch.global", asked, *behind)
    return counted, None


def _is_not_merged(program: PaddleProgram, sharded: bool | None, sharding: int, pipeline: int) -> bool:
    """A sharding degree hands accumulation to the sharding pass, which may be off."""
    return program == "ernie-static" and sharding > 1 and pipeline <= 1 and not sharded


def _shortfall(args: PaddleArguments, asked: Any, real: Any, *, is_rounded: bool) -> BatchShortfall | None:
    if not isinstance(asked, int) or not isinstance(real, int) or asked == real:
        return None
    args.setting("global_batch_size").note = f"the job really trains on {real}"
    return BatchShortfall(asked, real, is_rounded)


def _read_precision(args: PaddleArguments, program: PaddleProgram) -> None:
    draft = args.draft
    switch = "use_pure_fp16" if program == "gpt-hybrid" else "use_amp"
    level = {"ernie-dynamic": "fp16_opt_level", "gpt-static": "amp_level"}.get(program)
    for name in {"fp16_opt_level", "amp_level"} - {level}:
        args.defeat("this program never reads it", "Remove it.", name)
    dtype = compute(lambda on: "fp16" if on else "fp32", args.value(switch))
    dtype = draft.put("precision.dtype", dtype, args.setting(switch))
    if dtype == "fp32":
        args.mark("inert", "the job is in fp32 throughout", "scale_loss", level or "")
        return
    if dtype != "fp16":
        draft.link("precision.dtype", *args.settings("scale_loss", level or ""))
        return
    fixed_level = "O2" if program == "gpt-hybrid" else "O1"
    chosen = args.value(level) if level else fixed_level
    weights = compute(lambda text: "master" if text == "O2" else "autocast", chosen)
    draft.put("precision.weights", weights, args.setting(level or switch))
    gradients = compute(lambda kept: "half" if kept == "master" else "fp32", weights)
    draft.put("precision.gradients", gradients, args.setting(level or switch))
    if program == "ernie-static":
        args.defeat("this program always starts the scale at 32768", "Remove it.", "scale_loss")
        scale = draft.default("first loss scale", 32768, "fixed in the program")
    else:
        scale = args.setting("scale_loss")
    common.read_loss_scale(args, scale, static=program.endswith("static"))


def _read_schedule(args: PaddleArguments, program: PaddleProgram) -> None:
    draft = args.draft
    if program in ("gpt-dynamic", "gpt-hybrid"):
        shape = args.setting("lr_decay_style")
    else:
        fixed = "cosine" if program == "gpt-static" else "linear"
        shape = draft.default("decay shape", fixed, "fixed in the program")
        why = f"this program's decay is always {fixed}"
        args.mark("inert", why, "lr_decay_style")
        if args.settings("lr_decay_style") and args.value("lr_decay_style") in {"cosine", "none"} - {fixed}:
            args.warn("lr_decay_style", why, "Remove it, or change the program.")
    if shape.value == "none":
        common.put_constant(args, shape)
        args.mark("inert", "the learning rate is constant", "warmup_rate", "decay_steps", "min_lr")
        return
    base = "decay_steps" if program in ("gpt-static", "gpt-dynamic") else "max_steps"
    length = compute(lambda share, steps: share * steps, args.value("warmup_rate"), args.value(base))
    common.put_annealing(
        args, shape, (length, args.behind("warmup_rate")), args.value("decay_steps"), "min_lr"
    )
