"""How Booster and the legacy engine both come by their model."""

import colossalai
import torch
import torch.distributed as dist
from colossalai.lazy import LazyInitContext, LazyTensor
from packaging.version import Version

from cfgx.codegen.marks import inline

from .constants import SEED


class When:
    seeded: bool
    keeps_rope: bool


def check_release(workaround):
    """A patch that is right for the releases up to this one may be wrong for a later one."""
    if Version(colossalai.__version__) > Version("0.5.0"):
        raise RuntimeError(f"{workaround}() patches ColossalAI up to 0.5.0, not {colossalai.__version__}")


@inline
def first_seed():
    """Where the source has none, the one that ColossalAI's launch takes."""
    return SEED if When.seeded else 1024


def make_ranks_equal(model, device):
    """Gives every rank the weights of rank 0. One that is still lazy is drawn later, from a shared seed."""
    for tensor in (*model.parameters(), *model.buffers()):
        if not hasattr(tensor, "materialize") and not getattr(tensor, "is_tensor_parallel", False):
            shared = tensor.data.to(device).contiguous()
            dist.broadcast(shared, 0)
            tensor.data.copy_(shared)


def build_lazily(build, device):
    """Each weight is drawn on `device` only when its turn comes to be split, so no rank holds them all."""
    with LazyInitContext(default_device=device):
        model = build()
    if When.keeps_rope:
        for name, buffer in model.named_buffers():
            if name.endswith("inv_freq") and isinstance(buffer, LazyTensor):
                buffer.materialize()
    return model


def seed_own_stream(data_rank, stage=0, stages=1):
    """Dropout differs between data ranks and stages. Tensor ranks share activations, so they share masks."""
    torch.manual_seed(first_seed() + 1 + data_rank * stages + stage)
