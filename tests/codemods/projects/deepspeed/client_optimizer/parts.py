from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam


def make_config(stage, offload):
    zero = {"stage": stage, "offload_optimizer": {"device": "cpu" if offload else "none"}}
    return {"train_micro_batch_size_per_gpu": 4, "zero_optimization": zero}


def make_optimizer(model, args):
    named = list(model.named_parameters())
    groups = [
        {"params": [p for name, p in named if "bias" not in name], "weight_decay": 0.2},
        {"params": [p for name, p in named if "bias" in name], "lr": 0.05},
    ]
    adam = DeepSpeedCPUAdam if args.offload else FusedAdam
    return adam(groups, lr=0.02, betas=(0.9, 0.95))
