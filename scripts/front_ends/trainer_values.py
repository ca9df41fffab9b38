"""For the extractors of axolotl and TRL: a real TrainingArguments object, by the Plan's keys."""

from collections.abc import Collection
from typing import Any

_AS_THEY_ARE = {
    "per_device_train_batch_size": "batch.micro",
    "gradient_accumulation_steps": "batch.accumulation",
    "learning_rate": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    "adam_beta1": "optimizer.beta1",
    "adam_beta2": "optimizer.beta2",
    "adam_epsilon": "optimizer.eps",
    "max_grad_norm": "optimizer.clip_norm",
    "seed": "run.seed",
}


def stand_in_for_gpus(world: int) -> None:
    """Lets the arguments be built as for `world` GPUs with bf16 and tf32, with no process group."""
    import torch
    from transformers import training_args

    training_args.is_torch_bf16_gpu_available = training_args.is_torch_tf32_available = lambda: True
    arguments = training_args.TrainingArguments
    arguments.device = arguments._setup_devices = torch.device("cpu")
    arguments.world_size, arguments._n_gpu, arguments.distributed_state = world, 1, None


def trainer_values(arguments: Any, left_out: Collection[str] = ()) -> dict[str, Any]:
    """`left_out` are the fields whose value is not the parser's."""
    schedule = arguments.lr_scheduler_type.value
    found = {name: (key, getattr(arguments, name)) for name, key in _AS_THEY_ARE.items()} | {
        "bf16": ("precision.dtype", "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else "fp32"),
        "gradient_checkpointing": ("recompute.mode", "full" if arguments.gradient_checkpointing else "none"),
        "lr_scheduler_type": ("schedule.decay", schedule.partition("_with")[0]),
    }
    if arguments.optim.value in ("sgd", "rmsprop", "adagrad", "adafactor"):  # these do not read them
        left_out = {*left_out, "adam_beta1", "adam_beta2", "adam_epsilon"}
    if arguments.max_steps > 0:
        found["max_steps"] = ("run.steps", arguments.max_steps)
    elif "max_steps" not in left_out:
        found["num_train_epochs"] = ("run.epochs", arguments.num_train_epochs)
    return dict(pair for name, pair in found.items() if name not in left_out)
