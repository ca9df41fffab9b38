"""What DeepSpeed does for a script, and Booster leaves to it."""

import functools
import os
import random

import colossalai
import numpy as np
import torch
from colossalai.utils import get_current_device


def launch_colossalai():
    """Start the process group once. ColossalAI reseeds every generator as it does, which is undone."""
    if torch.distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        return
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    colossalai.launch_from_torch(seed=torch.initial_seed() % 2**32)
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


def broadcast_weights(model):
    """Every rank starts from the first rank's weights. Booster's ZeRO plugins do not see to that."""
    for parameter in model.parameters():
        weights = parameter.data.to(get_current_device()).contiguous()
        torch.distributed.broadcast(weights, 0)
        parameter.data.copy_(weights)


def watch_overflow(optimizer):
    """After each step, `optimizer.overflow` says whether it was skipped for an fp16 overflow."""
    step = optimizer.step

    def watched_step():
        optimizer.overflow = True
        step()
        if optimizer.overflow and hasattr(optimizer, "chunk_manager"):
            # Gemini would go on adding to the gradients that overflowed, and skip every later step.
            optimizer.chunk_manager.accumulating_grads = False

    optimizer.step, optimizer.overflow = watched_step, False
    optimizer.optim.register_step_post_hook(lambda *_: setattr(optimizer, "overflow", False))


def add_config_arguments(parser):
    """The flags that the launch lines still pass."""
    parser.add_argument("--deepspeed", action="store_true")
    parser.add_argument("--deepspeed_config", help="the settings, in DeepSpeed's or in Booster's terms")
    return parser


def repeat_forever(loader):
    batches = iter(loader)

    def forever(batches):
        while True:
            yield from batches
            batches = iter(loader)

    return forever(batches)


def recursive_getattr(model, module_name):
    return functools.reduce(getattr, module_name.split("."), model)


def recursive_setattr(model, module_name, module):
    *path, name = module_name.split(".")
    setattr(functools.reduce(getattr, path, model), name, module)


def save_checkpoint(model, save_dir, tag=None, client_state=None, save_latest=True):
    """Every rank must call this."""
    tag = f"global_step{model.micro_steps // model.accumulation_steps}" if tag is None else str(tag)
    folder = os.path.join(save_dir, tag)
    os.makedirs(folder, exist_ok=True)
    model.booster.save_model(model, os.path.join(folder, "model.pt"))
    model.booster.save_optimizer(model.optimizer, os.path.join(folder, "optimizer.pt"))
    if torch.distributed.get_rank() == 0:
        state = {"micro_steps": model.micro_steps, "client": client_state or {}}
        state["lr_scheduler"] = model.lr_scheduler and model.lr_scheduler.state_dict()
        torch.save(state, os.path.join(folder, "state.pt"))
        if save_latest:
            with open(os.path.join(save_dir, "latest"), "w") as stream:
                stream.write(tag)
    torch.distributed.barrier()
    return True


def load_checkpoint(
    model,
    load_dir,
    tag=None,
    load_module_strict=True,
    load_optimizer_states=True,
    load_lr_scheduler_states=True,
    load_module_only=False,
):
    """Gives the checkpoint's path and the client state, or None twice where there is no checkpoint."""
    if tag is None and os.path.isfile(os.path.join(load_dir, "latest")):
        with open(os.path.join(load_dir, "latest")) as stream:
            tag = stream.read().strip()
    if tag is None or not os.path.isdir(folder := os.path.join(load_dir, str(tag))):
        return None, None
    state = torch.load(os.path.join(folder, "state.pt"), weights_only=False)
    model.booster.load_model(model, os.path.join(folder, "model.pt"), strict=load_module_strict)
    if not load_module_only:
        model.micro_steps = state["micro_steps"] - state["micro_steps"] % model.accumulation_steps
        if load_optimizer_states:
            model.booster.load_optimizer(model.optimizer, os.path.join(folder, "optimizer.pt"))
        if load_lr_scheduler_states and model.lr_scheduler is not None:
            model.lr_scheduler.load_state_dict(state["lr_scheduler"])
    return folder, {"global_steps": state["micro_steps"] // model.accumulation_steps, **state["client"]}
