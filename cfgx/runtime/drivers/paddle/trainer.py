"""PaddleNLP's own parser, arguments and Trainer, around the tiny model."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import paddle
from paddlenlp.trainer import PdArgumentParser, Trainer, TrainerCallback, TrainingArguments
from paddlenlp.transformers import CosineAnnealingWithWarmupDecay, LinearAnnealingWithWarmupDecay

from .. import verdict
from ..protocol import DEFAULT_HORIZON, STAND_IN_OPTIMIZER, CannotRun, Facts, refusals
from ..trace import Trace
from .llama import Llama, Recorder, tokens

if TYPE_CHECKING:
    from cfgx.translator.paddle.driver_input import PaddleInput

_LAYOUT = (
    "enable_auto_parallel",
    "sharding",
    "sharding_degree",
    *(f"{k}_parallel_degree" for k in ("sharding", "tensor", "pipeline", "sep")),
)
# The other arguments name the job's own files, devices and services, or tune its communication.
_TRAINING = (
    "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "weight_decay", "optim",
    "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "max_steps", "lr_scheduler_type",
    "warmup_ratio", "warmup_steps", "num_cycles", "lr_end", "power", "decay_steps", "min_learning_rate",
    "recompute", "recompute_granularity",
)  # fmt: skip
_PRECISION = ("fp16", "bf16", "fp16_opt_level", "scale_loss")
_RENAMED = {
    "sharding_parallel_size": "sharding_parallel_degree",
    "tensor_model_parallel_size": "tensor_parallel_degree",
    "pipeline_model_parallel_size": "pipeline_parallel_degree",
    "sep_parallel_size": "sep_parallel_degree",
    "context_parallel_size": "sep_parallel_degree",
    "context_parallel_degree": "sep_parallel_degree",
}
_QUIET = {
    "device": "cpu",
    "report_to": "none",
    "save_strategy": "no",
    "logging_strategy": "no",
    "disable_tqdm": 1,
}


@dataclasses.dataclass
class ScriptArguments(TrainingArguments):
    """The Trainer's arguments, with what PaddleNLP's own scripts add."""

    min_learning_rate: float = 1e-5
    decay_steps: float = 0
    recompute_granularity: str = "full"
    pipeline_schedule_mode: str = "1F1B"
    sr: int = 0
    refined_ops_patterns: list[str] = dataclasses.field(default_factory=list)


def _words(native: PaddleInput) -> dict[str, list[Any]]:
    given = {_RENAMED.get(name, name): words for name, words in native["arguments"].items()}
    if native["program"].startswith("formers"):
        verdict.gap(
            "PaddleFormers did not run; its arguments went to PaddleNLP's Trainer under their old names"
        )
        given = {"sharding": ["stage1"], "recompute": ["recompute_granularity" in given], **given}
    if native["program"] == "formers-cli":
        kind = given.get("compute_type", ["bf16"])[0]
        given |= {"fp16": [kind == "fp16"], "bf16": [kind not in ("fp16", "float32")]}
    if given.get("sharding") in ([True], [False]):
        given["sharding"] = ["stage1" if given["sharding"][0] else ""]
    return given | ({"max_steps": [native["steps"]]} if native.get("steps") else {})


def _parse(native: PaddleInput, names: tuple[str, ...], **replaced: Any) -> Any:
    given = {name: words for name, words in _words(native).items() if name in names}
    own = _QUIET | {"output_dir": os.path.join(os.environ["CFGX_RUN_FOLDER"], "trainer")} | replaced
    given |= {name: [value] for name, value in own.items()}
    words = [str(word) for name, values in given.items() for word in (f"--{name}", *values)]
    with refusals():
        return PdArgumentParser(ScriptArguments).parse_args_into_dataclasses(words, look_for_args_file=False)[
            0
        ]


def _parse_on_cluster(native: PaddleInput, world: int) -> tuple[Any, int]:
    """One process stands for all ranks, so no group is formed. Gives the data-parallel size too."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, PADDLE_RANK_IN_NODE="0"))
        stack.enter_context(mock.patch("paddle.distributed.get_world_size", return_value=world))
        stack.enter_context(mock.patch("paddle.distributed.init_parallel_env"))
        stack.enter_context(mock.patch("paddle.distributed.fleet.init"))
        args = _parse(native, (*_TRAINING, *_PRECISION, *(_LAYOUT if world > 1 else ())))
        return args, args.dataset_world_size


def _annealing(program: str, args: Any) -> Any:
    """The scheduler that a pretraining script hands to the Trainer, if any."""
    shape = "linear" if program == "trainer-encoder" else args.lr_scheduler_type.value
    kind = {"linear": LinearAnnealingWithWarmupDecay, "cosine": CosineAnnealingWithWarmupDecay}.get(shape)
    if kind is None or not program.startswith("trainer-"):
        return None
    by_steps = program == "trainer-pretraining" and args.warmup_steps > 0
    warmup = args.warmup_steps if by_steps else args.warmup_ratio * args.max_steps
    return kind(
        args.learning_rate, args.min_learning_rate, warmup, args.decay_steps or args.max_steps, last_epoch=0
    )


def _advancer(scheduler: Any) -> Callable[[int], None]:
    def advance(steps: int) -> None:
        for _ in range(steps):
            scheduler.step()

    return advance


def full_size(native: PaddleInput) -> tuple[Facts, Any, Callable[[int], None]]:
    world, given = native.get("world_size") or 1, _words(native)
    if given.get("optim", ["adamw"]) != ["adamw"]:
        raise CannotRun(f"the installed PaddleNLP has no {given['optim'][0]} optimizer")
    args, data = _parse_on_cluster(native, world)
    micro, passes = args.train_batch_size, args.gradient_accumulation_steps
    tensor, pipeline = max(args.tensor_parallel_degree, 1), max(args.pipeline_parallel_degree, 1)
    facts = Facts(world, data, tensor, pipeline, 1, micro, passes, micro * passes * data)
    if args.fp16 or args.bf16:
        facts.dtype = "fp16" if args.fp16 else "bf16"
    facts.stage = max((int(each.value[-1]) for each in args.sharding if each.value != "offload"), default=0)
    mode = "full" if args.recompute_granularity == "full" else "selective"
    facts.recompute = mode if args.recompute else "none"
    facts.steps = args.max_steps if args.max_steps > 0 else None
    if args.sep_parallel_degree > 1:
        verdict.gap("its sequence is split over several ranks, which did not run")
    if given.keys() & {"offload_optim", "tensorwise_offload_optimizer"} or "offload" in args.sharding:
        verdict.left_out("offload, which needs a GPU")
    kind = args.lr_scheduler_type.value
    has_floor = kind == "cosine" and float(given.get("min_lr", [0])[0])  # which only PaddleFormers has
    if has_floor or (facts.steps is None and (kind != "constant" or native["program"] == "trainer-encoder")):
        facts.unknown.append("schedule")
    alone = _parse(native, _TRAINING, max_steps=facts.steps or DEFAULT_HORIZON)
    trainer = Trainer(Llama(), args=alone, optimizers=(None, _annealing(native["program"], alone)))
    with refusals():
        trainer.create_optimizer_and_scheduler(alone.max_steps)
    return facts, trainer.optimizer, _advancer(trainer.lr_scheduler)


class _Samples(paddle.io.IterableDataset):
    """The indices of the samples, in order."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __iter__(self) -> Any:
        return iter(range(self.count))


class _Model(Llama):
    """The tiny model, which also notes the samples that it sees and its losses."""

    def __init__(self, run: Trace, recompute: bool) -> None:
        super().__init__(recompute)
        self.run = run
        self.losses: list[float] = []

    def forward(self, input_ids: Any, indices: Any = None) -> Any:
        self.run.consume(indices.tolist())  # here, since the Trainer's loader reads ahead
        loss = super().forward(input_ids)
        self.losses.append(loss.item())
        return (loss,)


class _Watch(TrainerCallback):
    """Records each of the Trainer's steps, and stops it after the last."""

    def __init__(self, run: Trace, model: _Model) -> None:
        self.run, self.model, self.recorder = run, model, Recorder(run)

    def on_train_begin(self, *_: Any, lr_scheduler: Any, **__: Any) -> None:
        _advancer(lr_scheduler)(self.run.mini.first_step - 1)

    def on_optimizer_begin(self, *_: Any, optimizer: Any, **__: Any) -> None:
        self.rate = optimizer.get_lr()
        self.gradients = [parameter.grad.numpy() for parameter in self.model.parameters()]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        losses = self.model.losses[-args.gradient_accumulation_steps :]
        self.recorder.step(self.rate, losses, self.gradients, dict(self.model.named_parameters()))
        control.should_training_stop = len(self.run.steps) == self.run.mini.steps


def miniature(run: Trace) -> None:
    mini, steps = run.mini, run.facts.steps if run.facts else None
    replaced: dict[str, Any] = {"max_steps": steps or DEFAULT_HORIZON, "remove_unused_columns": False}
    replaced |= {"per_device_train_batch_size": mini.micro, "gradient_accumulation_steps": mini.accumulation}
    if mini.stand_in_optimizer:
        rate, (beta1, beta2), eps, decay = STAND_IN_OPTIMIZER.values()
        replaced |= {"learning_rate": rate, "adam_beta1": beta1, "adam_beta2": beta2, "adam_epsilon": eps}
        replaced["weight_decay"] = decay
    if mini.stand_in_schedule:
        replaced["lr_scheduler_type"] = "constant"
    args = _parse(run.native, _TRAINING, **replaced)
    model = _Model(run, args.recompute and args.recompute_granularity == "full")
    watch = _Watch(run, model)
    trainer = Trainer(
        model,
        args=args,
        train_dataset=_Samples((mini.steps + 1) * mini.global_batch),
        data_collator=lambda indices: {"input_ids": tokens(indices), "indices": np.array(indices)},
        optimizers=(None, None if mini.stand_in_schedule else _annealing(run.native["program"], args)),
        callbacks=[watch],
    )
    trainer.train()
    partly = args.recompute and not model.recompute  # which parts are recomputed is the model's own choice
    watch.recorder.observe(model, trainer.optimizer, None if partly else len(model.losses))
