"""The ERNIE and GPT pretraining programs, set up as their source does it, around the tiny model."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle
from paddle.distributed import fleet
from paddlenlp.ops import Topology
from paddlenlp.trainer.argparser import strtobool
from paddlenlp.transformers import CosineAnnealingWithWarmupDecay, LinearAnnealingWithWarmupDecay

from .. import verdict
from ..protocol import STAND_IN_OPTIMIZER, Facts, Miniature, refusals
from ..tiny_data import SEQUENCE
from ..trace import Trace
from .llama import Llama, Recorder, tokens

if TYPE_CHECKING:
    from cfgx.translator.paddle.driver_input import PaddleInput

_DEFAULTS = {
    "micro_batch_size": 8, "global_batch_size": 0, "local_batch_size": 0, "dp_degree": 1, "mp_degree": 1,
    "pp_degree": 1, "sharding_degree": 1, "sharding_stage": 1, "max_steps": 500000, "decay_steps": 360000,
    "warmup_rate": 0.01, "weight_decay": 0.0, "grad_clip": 0.0, "adam_beta1": 0.9, "adam_beta2": 0.999,
    "adam_epsilon": 1e-8, "lr_decay_style": "cosine",
}  # fmt: skip
_SWITCHES = ("use_amp", "use_pure_fp16", "use_sharding", "use_recompute", "sharding_offload")


def _parse(native: PaddleInput) -> argparse.Namespace:
    rates = (1e-5, 5e-5) if native["program"].startswith("ernie") else (1e-4, 1e-5)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name, default in (_DEFAULTS | {"max_lr": rates[0], "min_lr": rates[1]}).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", type=strtobool, nargs="?", const=False)
    words = [str(word) for name, given in native["arguments"].items() for word in (f"--{name}", *given)]
    known = argparse.Namespace(program=native["program"], every_pass=native.get("updates_every_pass"))
    with refusals():
        return parser.parse_known_args(words, known)[0]


def _scheduler(args: argparse.Namespace) -> Any:
    style = {"ernie-static": "linear", "ernie-dynamic": "linear", "gpt-static": "cosine"}.get(args.program)
    if (style or args.lr_decay_style) == "none":
        return None
    kind = LinearAnnealingWithWarmupDecay if (style or args.lr_decay_style) == "linear" else None
    base = args.decay_steps if args.program in ("gpt-static", "gpt-dynamic") else args.max_steps
    return (kind or CosineAnnealingWithWarmupDecay)(
        args.max_lr, args.min_lr, args.warmup_rate * base, args.decay_steps, last_epoch=0
    )


def _optimizer(
    args: argparse.Namespace, model: Llama, hold: int, mini: Miniature | None = None
) -> tuple[Any, Callable[[int], None]]:
    """AdamW, and what moves its schedule on by so many updates. The schedule ticks once in `hold` of them."""
    rate, betas, eps, decay = (
        args.max_lr,
        (args.adam_beta1, args.adam_beta2),
        args.adam_epsilon,
        args.weight_decay,
    )
    if mini and mini.stand_in_optimizer:
        rate, betas, eps, decay = STAND_IN_OPTIMIZER.values()
    scheduler = None if mini and mini.stand_in_schedule else _scheduler(args)
    decayed = [p.name for name, p in model.named_parameters() if "bias" not in name and "norm" not in name]
    optimizer = paddle.optimizer.AdamW(
        scheduler or rate,
        *betas,
        eps,
        model.parameters(),
        decay,
        apply_decay_param_fun=lambda name: name in decayed,
        grad_clip=paddle.nn.ClipGradByGlobalNorm(args.grad_clip) if args.grad_clip > 0 else None,
    )
    updates = count(1)

    def advance(steps: int) -> None:
        for _ in range(steps):
            if next(updates) % hold == 0 and scheduler:
                scheduler.step()

    return optimizer, advance


def _layout(args: argparse.Namespace, world: int) -> tuple[Facts, int]:
    """The job's facts, and how many updates the program counts as one step."""
    degrees = [args.dp_degree, args.pp_degree, args.sharding_degree, args.mp_degree]
    if args.program == "gpt-dynamic":
        degrees = [1, 1, 1, 1]
    elif args.program == "ernie-dynamic":
        degrees[1] = degrees[3] = 1
    degrees[0] = world if np.prod(degrees) == 1 else degrees[0]
    with refusals():
        assert np.prod(degrees) == world, f"the degrees do not multiply to the {world} ranks"
        topology = Topology(0, world, *degrees)
        data, micro = int(topology.data_info.size), args.micro_batch_size
        asked = args.global_batch_size or args.local_batch_size * data or micro * data
        passes = 1 if args.program == "gpt-dynamic" else asked // data // micro
        assert args.program == "gpt-dynamic" or (passes and asked % micro == 0), "the batch does not divide"
        assert args.program != "gpt-static" or passes == 1 or degrees[1] > 1, "only a pipeline accumulates"
    unmerged = args.program == "ernie-static" and degrees[2] > 1 and degrees[1] == 1 and not args.use_sharding
    unmerged = unmerged or (args.program == "ernie-dynamic" and args.every_pass)
    hold, passes = (passes, 1) if unmerged else (1, passes)
    facts = Facts(world, data, degrees[3], degrees[1], 1, micro, passes, micro * passes * data)
    if degrees[2] > 1 and args.program == "gpt-hybrid":
        facts.stage = args.sharding_stage
        facts.offload_optimizer = "cpu" if args.sharding_offload and facts.stage > 1 else "none"
    elif degrees[2] > 1 and args.program.endswith("static") and args.use_sharding:
        facts.stage = 3
    return facts, hold


def _recomputes(args: argparse.Namespace) -> bool:
    return bool(args.use_recompute) and args.program not in ("ernie-static", "gpt-dynamic")


def full_size(native: PaddleInput) -> tuple[Facts, Any, Callable[[int], None]]:
    args = _parse(native)
    verdict.left_out("the program's own code; Paddle was set up from its flags as PaddleNLP's source does it")
    facts, hold = _layout(args, native.get("world_size") or 1)
    half = args.use_pure_fp16 if args.program == "gpt-hybrid" else args.use_amp
    facts.dtype, facts.recompute = "fp16" if half else "fp32", "full" if _recomputes(args) else "none"
    facts.steps = args.max_steps * hold
    return facts, *_optimizer(args, Llama(), hold)


def miniature(run: Trace) -> None:
    args = _parse(run.native)
    hold = _layout(args, run.native.get("world_size") or 1)[1]
    (_train_static if args.program.endswith("static") else _train_dynamic)(run, args, hold)


def _train_static(run: Trace, args: argparse.Namespace, hold: int) -> None:
    paddle.enable_static()
    fleet.init(is_collective=True)
    strategy, passes = fleet.DistributedStrategy(), run.mini.accumulation
    if passes > 1:
        strategy.gradient_merge = True
        strategy.gradient_merge_configs = {"k_steps": passes}
    model, recorder = Llama(), Recorder(run)
    loss = model(paddle.static.data("tokens", [run.mini.micro, SEQUENCE], "int64"))
    optimizer, advance = _optimizer(args, model, hold, run.mini)
    fleet.distributed_optimizer(optimizer, strategy).minimize(loss)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    advance(run.mini.first_step - 1)
    named, scope, draws = dict(model.named_parameters()), paddle.static.global_scope(), run.indices(0, 1)
    fetched = [loss, optimizer._global_learning_rate(), *(f"{p.name}@GRAD" for p in named.values())]
    for _ in range(run.mini.steps):
        outputs = [
            executor.run(feed={"tokens": tokens(next(draws))}, fetch_list=fetched) for _ in range(passes)
        ]
        losses, rates, *gradients = zip(*outputs, strict=True)
        weights = {name: scope.find_var(parameter.name).get_tensor() for name, parameter in named.items()}
        means = [np.mean(each, 0) for each in gradients]
        recorder.step(rates[-1].item(), [each.item() for each in losses], means, weights)
        advance(1)
    recorder.observe(model, optimizer, None)


def _train_dynamic(run: Trace, args: argparse.Namespace, hold: int) -> None:
    model, recorder, draws = Llama(_recomputes(args)), Recorder(run), run.indices(0, 1)
    optimizer, advance = _optimizer(args, model, hold, run.mini)
    advance(run.mini.first_step - 1)
    for _ in range(run.mini.steps):
        losses = []
        for _ in range(run.mini.accumulation):
            loss = model(paddle.to_tensor(tokens(next(draws))))
            (loss / run.mini.accumulation).backward()
            losses.append(loss.item())
        gradients = [parameter.grad.numpy() for parameter in model.parameters()]
        optimizer.step()
        optimizer.clear_grad()
        recorder.step(optimizer.get_lr(), losses, gradients, dict(model.named_parameters()))
        advance(1)
    recorder.observe(model, optimizer, run.mini.steps * run.mini.accumulation)
