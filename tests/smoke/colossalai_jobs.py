"""What the tests of the two ColossalAI drivers share."""

from cfgx.runtime.drivers.protocol import Miniature
from cfgx.smoke.traces import compare_traces, incomplete, moved


def call(name, *args, **kwargs):
    return {"call": name, "args": list(args), "kwargs": kwargs}


ADAM = {"lr": 1e-3, "betas": [0.9, 0.95], "weight_decay": 0.1}
HYBRID_ADAM = {"optimizer": call("colossalai.nn.optimizer.HybridAdam", **ADAM)}
CLIENTS = {
    "optimizer": call("torch.optim.AdamW", **ADAM),
    "no_decay": {"vectors": True},
    "scheduler": call("torch.optim.lr_scheduler.CosineAnnealingLR", T_max=20),
    "steps": 20,
    "recompute": False,
    "world_size": 8,
}
_references = {}


def miniature(world=2, tensor=1, pipeline=1, dtype="fp32"):
    """Four steps of eight samples."""
    accumulation = 4 * tensor * pipeline // world
    return Miniature(world, tensor, pipeline, 2, accumulation, dtype, steps=4, first_step=8)


def differences(worker, result, mini, clip=1.0):
    """The quantities in which `result` differs from a plain PyTorch loop."""
    assert result.outcome == "done", f"{result.message} ({result.log})"
    assert incomplete(result, mini) is None
    if clip not in _references:
        _references[clip] = worker("reference").miniature(CLIENTS | {"clip": clip}, miniature(world=1))
        assert moved(_references[clip])
    assert result.observed.decay.keys() == _references[clip].observed.decay.keys()
    found = [difference.quantity for difference in compare_traces(_references[clip], result, mini)]
    return found if all(step.grad_norm for step in result.steps) else [*found, "a step without a gradient"]


def seen(result):
    observed = result.observed
    return observed.recompute, observed.stage, observed.offload_optimizer, observed.offload_parameters


def facts_of(result, names):
    assert result.outcome == "done", f"{result.message} ({result.log})"
    return {name: getattr(result.facts, name) for name in names}
