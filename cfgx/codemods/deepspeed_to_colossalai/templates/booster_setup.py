"""Trains on ColossalAI's Booster, with the calls and the configs that were written for DeepSpeed."""

import torch
from colossalai.nn.optimizer import HybridAdam

from ....codegen.templates.booster_fixes import apply_clipping  # noqa: F401
from ...shared.templates.schedules import (  # noqa: F401
    lr_range_test,
    one_cycle,
    warmup_cosine_lr,
    warmup_decay_lr,
    warmup_lr,
)
from ..settings import LATEST_RELEASE
from .checkpoints import (  # noqa: F401
    convert_zero_checkpoint_to_fp32_state_dict,
    get_fp32_state_dict_from_zero_checkpoint,
    load_state_dict_from_zero_checkpoint,
)
from .engine import BoosterEngine, read_settings
from .gemini import GeminiEngine  # noqa: F401
from .ranks import broadcast_weights, get_local_rank, init_distributed, pass_local_rank  # noqa: F401
from .utilities import (  # noqa: F401
    CPUAdam,
    FusedAdam,
    RepeatingLoader,
    ZeroParamStatus,
    add_config_arguments,
    checkpoint,
    clone_tensors_for_torch_save,
    gathered_parameters,
    get_accelerator,
    is_zero_supported_optimizer,
    log_dist,
    logger,
    memory_status,
    recursive_getattr,
    recursive_setattr,
    safe_get_full_fp32_param,
    safe_get_full_grad,
    safe_get_full_optimizer_state,
    see_memory_usage,
    set_random_seed,
    whole_model,
)


def build_optimizer(section, parameters):
    if section is None:
        return None
    if "refused" in section:
        raise ValueError(section["refused"])
    if section["type"] == "HybridAdam":
        return HybridAdam(parameters, **section["params"])
    return getattr(torch.optim, section["type"])(parameters, **section["params"])


def build_scheduler(section, optimizer):
    if "refused" in section:
        raise ValueError(section["refused"])
    build = globals().get(section["type"]) or getattr(torch.optim.lr_scheduler, section["type"], None)
    if build is None:
        raise ValueError(f"neither this file nor PyTorch has the schedule {section['type']}")
    return build(optimizer, **section["params"])


def initialize(
    args=None,
    model=None,
    optimizer=None,
    model_parameters=None,
    training_data=None,
    lr_scheduler=None,
    distributed_port=29500,
    mpu=None,
    dist_init_required=None,
    collate_fn=None,
    config=None,
    *,
    config_params=None,
    release=LATEST_RELEASE,
    deepspeed_files=False,
    engine_class=BoosterEngine,
):
    """Gives the engine, its optimizer, its data loader and its scheduler.

    `release` is the DeepSpeed whose defaults the job was written for. With `deepspeed_files`, a checkpoint
    also gets the two files of DeepSpeed's that other code looks for.
    """
    if mpu is not None:
        raise NotImplementedError("this engine is data-parallel only, and takes no mpu")
    init_distributed(distributed_port=distributed_port)
    if hasattr(args, "local_rank"):
        args.local_rank = get_local_rank()
    settings = read_settings(config or config_params or args.deepspeed_config, release, engine_class.gemini)
    engine = engine_class(model, settings, collate_fn, deepspeed_files)
    engine.client_optimizer, engine.client_lr_scheduler = optimizer, lr_scheduler
    parameters = list(model.parameters() if model_parameters is None else model_parameters)
    if optimizer is None:
        optimizer = build_optimizer(settings.optimizer, parameters)
    elif callable(optimizer):
        optimizer = optimizer(parameters)
    if optimizer is not None:
        engine.boost(optimizer)
        if settings.scheduler and (lr_scheduler is None or release < (0, 14, 5)):
            lr_scheduler = build_scheduler(settings.scheduler, optimizer)
        engine.lr_scheduler = lr_scheduler(optimizer) if callable(lr_scheduler) else lr_scheduler
    if training_data is not None:
        engine.training_data, engine.training_dataloader = training_data, engine.deepspeed_io(training_data)
    return engine, engine.optimizer, engine.training_dataloader, engine.lr_scheduler
