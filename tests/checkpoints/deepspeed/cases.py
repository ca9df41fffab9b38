"""The cases of own_script.py."""

from pathlib import Path

SCRIPT = Path(__file__).parent / "own_script.py"
ADAM = {"type": "AdamW", "params": {"lr": 0.05, "weight_decay": 0.1}}
TORCH_ADAM = {"optimizer": {"type": "AdamW", "params": ADAM["params"] | {"torch_adam": True}}}
SGD = {
    "optimizer": {"type": "SGD", "params": {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}},
    "zero_allow_untested_optimizer": True,
}
SCHEDULE = {
    "type": "WarmupLR",
    "params": {"warmup_num_steps": 8, "warmup_min_lr": 0.01, "warmup_max_lr": 0.05},
}
BF16 = {"bf16": {"enabled": True}}
# The first steps overflow.
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 16, "loss_scale_window": 2, "hysteresis": 1}}
CPU = {"device": "cpu", "pin_memory": False}
SUB_GROUPS = {"sub_group_size": 30, "stage3_param_persistence_threshold": 10}


def case(stage, config=None, zero=None, **options):
    config = {"optimizer": ADAM, "scheduler": SCHEDULE, **(config or {})}
    return {"config": config | {"zero_optimization": {"stage": stage, **(zero or {})}}, **options}


PLAIN = {
    "stage 0": case(0, TORCH_ADAM),
    "stage 0 sgd": case(0, SGD),
    "stage 0 bf16 fused": case(0, BF16, trains_all=True),
    "stage 0 fp16 unfused": case(0, TORCH_ADAM | FP16),
    "stage 1": case(1, universal=True),
    "stage 1 bf16 optimizer": case(1, BF16 | {"data_types": {"grad_accum_dtype": "fp32"}}),
    "stage 1 elastic": case(1, zero={"elastic_checkpoint": True}),
    "stage 2 fp16": case(2, FP16),
    "stage 2 offload": case(2, BF16, {"offload_optimizer": CPU}),
    "stage 2 sgd": case(2, SGD),
    "stage 3": case(3, TORCH_ADAM, SUB_GROUPS, universal=True),
    "stage 3 offload": case(3, BF16, SUB_GROUPS | {"offload_optimizer": CPU, "offload_param": CPU}),
    "rmsprop": case(
        3, {"optimizer": {"type": "RMSprop", "params": {}}, "zero_allow_untested_optimizer": True}
    ),
}
PIPED = {
    "pipeline stage 0": case(0, piped="plain"),
    "pipeline stage 0 bf16": case(0, BF16, piped="tied"),
    "pipeline tied": case(1, BF16, piped="tied"),
}
