"""The batch, the run's length, recompute, and the optimizer that the Trainer builds."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.frameworks import transformers
from cfgx.frameworks.optimizers import optimizer_class
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute, solve_batch, solve_layout
from cfgx.translator.huggingface.arguments import TrainerArguments, truth
from cfgx.translator.pytorch.optimizers import put_unseen_optimizer
from cfgx.translator.reading import Setting

ADAM_ARGUMENTS: dict[PlanKey, str] = {
    "optimizer.beta1": "adam_beta1",
    "optimizer.beta2": "adam_beta2",
    "optimizer.eps": "adam_epsilon",
}
# All of these compute torch's AdamW in fp32.
ADAMS = (
    "adamw_torch",
    "adamw_torch_fused",
    "adamw_torch_xla",
    "adamw_torch_npu_fused",
    "adamw_apex_fused",
    "paged_adamw_32bit",
)
_ROUNDED_ADAMS = ("adamw_bnb_8bit", "adamw_8bit", "paged_adamw_8bit", "adamw_torch_8bit", "adamw_torch_4bit")
_OTHER_NAMES = {"lion_32bit": "lion", "paged_lion_32bit": "lion"}


class TorchOption(NamedTuple):
    """The one entry of `optim_args` that the Plan has a key for, in an optimizer that is torch's own."""

    optimizer_class: str
    keyword: str
    key: PlanKey

    def default(self) -> float:
        arguments = optimizer_class(self.optimizer_class).arguments()
        return next(float(each.default) for each in arguments if each.dest == self.keyword)


TORCH_OPTIONS = {
    "sgd": TorchOption("torch.optim.SGD", "momentum", "optimizer.momentum"),
    "adagrad": TorchOption("torch.optim.Adagrad", "eps", "optimizer.eps"),
}


def micro_batch(args: TrainerArguments) -> Setting:
    if args.is_set("per_gpu_train_batch_size"):
        args.ignore("per_gpu_train_batch_size overrides it", "per_device_train_batch_size")
        return args["per_gpu_train_batch_size"]
    return args["per_device_train_batch_size"]


def read_batch(args: TrainerArguments, accelerator: dict[str, Setting], *, counted: bool) -> None:
    """Call it once the parallel degrees are put. `accelerator` holds the keys of `accelerator_config`.

    With `counted`, the engine has its own count of micro-batches, and updates after each batch of them.
    """
    draft, micro, data = args.draft, micro_batch(args), solve_layout(args.draft)
    split = accelerator.get("split_batches") or args.settings.get("split_batches")
    if split is not None and truth(split.value) is not False and split.value is not None:
        size = compute(lambda total, ranks, _: total / ranks, micro.value, data, split.value)
        draft.put("batch.micro", size, micro, split, how=f"{micro.name} / the data-parallel ranks")
    elif args.hidden is None or micro.stated or not draft.has("batch.micro"):
        draft.take("batch.micro", micro)
    plugin = accelerator.get("gradient_accumulation_kwargs")
    if counted and args.value("gradient_accumulation_steps") == 1:
        args.link("batch.accumulation", "gradient_accumulation_steps")
    elif counted:
        note = "the engine counts its own micro-batches; what the Trainer's loop adds to that is not read"
        if "gradient_accumulation_steps" in args.stated:
            draft.mark(args["gradient_accumulation_steps"], "training", note)
    elif plugin is not None and isinstance(plugin.value, Table) and "num_steps" in plugin.value:
        draft.put("batch.accumulation", plugin.value["num_steps"], plugin)
    elif args.front_end and draft.has("batch.global") and "gradient_accumulation_steps" not in args.stated:
        pass  # it follows from the global batch
    elif (
        args.hidden is None
        or "gradient_accumulation_steps" in args.stated
        or not draft.has("batch.accumulation")
    ):
        draft.take("batch.accumulation", args["gradient_accumulation_steps"])
    solve_batch(draft)


def read_loss(args: TrainerArguments) -> None:
    draft, across = args.draft, args["average_tokens_across_devices"]
    if (
        draft.has("batch.loss_mean")
        or args.hidden is not None
        or not transformers.AVERAGES_OVER_STEP_LABELS.holds_in(args.release)
    ):
        args.link("batch.loss_mean", "average_tokens_across_devices")
        return
    mean: Any = across.value if isinstance(across.value, Unknown) else "token"
    if across.value is False and draft.get("batch.accumulation") == 1:
        mean = "micro-batch"
    elif across.value is False and draft.get("parallel.data") != 1:
        mean = "rank-token"
    draft.put("batch.loss_mean", mean, across)


def read_length(args: TrainerArguments) -> None:
    draft, steps = args.draft, args["max_steps"]
    if isinstance(steps.value, Unknown) or (steps.value or 0) > 0:
        draft.take("run.steps", steps)
        args.ignore("max_steps overrides it", "num_train_epochs")
    else:
        draft.put("run.epochs", args.value("num_train_epochs"), args["num_train_epochs"])
        reason = (
            "the job counts epochs, so the number of steps depends on the size of the dataset "
            "(--dataset-size N)"
        )
        draft.put("run.steps", Unknown(reason, args["num_train_epochs"].position))
        args.link("run.epochs", "max_steps")
    if args.hidden is None or "seed" in args.stated:
        draft.take("run.seed", args["seed"])


def read_recompute(args: TrainerArguments) -> None:
    draft, new = args.draft, args.settings.get("activation_checkpointing")
    switch = new if new is not None and new.value is not None else args["gradient_checkpointing"]
    if not draft.has("recompute.mode") and (switch.stated or args.hidden is None):
        draft.put("recompute.mode", compute(lambda on: "full" if on else "none", switch.value), switch)
    args.ignore("another argument controls it", "gradient_checkpointing", "activation_checkpointing")
    if draft.get("recompute.mode") == "none":
        args.ignore(
            "gradient checkpointing is off",
            "gradient_checkpointing_kwargs",
            "activation_checkpointing_kwargs",
        )


_RATES: tuple[tuple[PlanKey, str], ...] = (
    ("optimizer.lr", "learning_rate"),
    ("optimizer.weight_decay", "weight_decay"),
)


def _own_rate(args: TrainerArguments, name: str) -> Unknown | None:
    """A job that gives only flags such as --llm_lr is unlikely to train at the Trainer's default rate."""
    if name != "learning_rate" or name in args.stated or args.front_end is not None:
        return None
    for own, each in args.foreign.items():
        if re.fullmatch(r"(?!(?:\w+_)?(?:min|end|final|warmup|scale)_)(?:\w+_)?(?:lr|learning_rate)", own):
            reason = f"the job gives {each.spelling}, the train script's own argument, and no --learning_rate"
            return Unknown(reason, each.position)
    return None


def read_optimizer(args: TrainerArguments) -> None:
    draft, chosen = args.draft, args["adafactor" if args.is_set("adafactor") else "optim"]
    name = "adafactor" if chosen.value is True else chosen.value
    if args.hidden is not None and not args.stated:
        put_unseen_optimizer(draft, args.hidden)
        return
    for key, argument in _RATES:
        unused = first_unknown([args.program.optimizer_ignores(argument), _own_rate(args, argument)])
        if unused is not None:
            draft.put(key, unused, args[argument])
        else:
            draft.take(key, args[argument])
    unknown = first_unknown([args.program.own_code("optimizer"), name])
    if unknown is not None:
        for key in ("optimizer.name", "optimizer.decay_mode", "optimizer.no_decay"):
            draft.put(key, unknown, chosen)
    else:
        _read_kind(args, chosen, str(name))
        spared = draft.default(
            "decay groups", "vectors", "the Trainer applies no weight decay to biases and norms"
        )
        if not draft.has("optimizer.no_decay") or draft.origins["optimizer.no_decay"].kind == "given":
            draft.take("optimizer.no_decay", spared)
    if name in ("sgd", "adagrad", "rmsprop", "adafactor"):
        args.ignore(f"{name} does not read it", *ADAM_ARGUMENTS.values())
    elif unknown is None or any(argument in args.stated for argument in ADAM_ARGUMENTS.values()):
        for constant, argument in ADAM_ARGUMENTS.items():
            if constant != "optimizer.eps" or "lion" not in str(name):
                draft.take(constant, args[argument])
        args.ignore(f"{name} does not read it", "adam_epsilon")


def _read_kind(args: TrainerArguments, chosen: Setting, name: str) -> None:
    draft = args.draft
    is_adam = name in (*ADAMS, *_ROUNDED_ADAMS, "adamw_hf")
    draft.put("optimizer.name", "adam" if is_adam else _OTHER_NAMES.get(name, name), chosen)
    if (is_adam or name in _OTHER_NAMES) and not draft.has("optimizer.decay_mode"):
        draft.put("optimizer.decay_mode", "decoupled", chosen)
    if is_adam:
        args.ignore("this optimizer does not read it", "optim_args", "optim_target_modules")
    if name == "adamw_hf":
        draft.mark(
            chosen,
            "training",
            "this class adds eps before the bias correction, unlike other Adam implementations",
        )
    elif name in _ROUNDED_ADAMS:
        draft.mark(chosen, "training", "this Adam quantizes its moments, which changes the updates")
    elif name in TORCH_OPTIONS:
        draft.put("optimizer.decay_mode", "coupled", chosen)
        _read_option(args, TORCH_OPTIONS[name], chosen)


def _read_option(args: TrainerArguments, option: TorchOption, chosen: Setting) -> None:
    options = args["optim_args"]
    value: Any = option.default()
    if not transformers.SGD_AND_ADAGRAD_READ_OPTIM_ARGS.holds_in(args.release):
        args.ignore("this optimizer does not read it", "optim_args")
    elif isinstance(options.value, Unknown):
        value, chosen = options.value, options
    elif options.value:
        pairs = dict(re.findall(r"(\w+)=([^,]*)", str(options.value).replace(" ", "")))
        value, chosen = compute(float, pairs.pop(option.keyword, value)), options
        if pairs:
            args.draft.mark(options, "training", f"{', '.join(pairs)} in it is not carried over")
    args.draft.put(option.key, value, chosen)
