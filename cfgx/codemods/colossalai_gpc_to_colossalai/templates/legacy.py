"""For a job that stays on colossalai.legacy. Jobs on Booster share the module, so these imports are local."""

import re
from types import SimpleNamespace

import torch.distributed as dist
from packaging.version import Version

from ....codegen.templates.colossalai_shared import check_release


def clip_and_step(engine):
    """Since 0.3.3 the engine clips each batch and each rank's part alone, and to 0 where no limit is set."""
    from colossalai.legacy.amp.apex_amp import ApexAMPOptimizer
    from colossalai.legacy.amp.naive_amp import NaiveAMPOptimizer
    from colossalai.legacy.amp.torch_amp import TorchAMPOptimizer
    from colossalai.legacy.engine.gradient_accumulation import GradAccumOptimizer
    from colossalai.legacy.utils import clip_grad_norm_fp32
    from colossalai.legacy.zero import ShardedOptimizerV2

    engine._all_reduce_gradients()
    optimizer, limit = engine.optimizer, engine._clip_grad_norm
    if isinstance(optimizer, GradAccumOptimizer):
        if optimizer.accumulate_step < optimizer.accumulate_size:
            return None
        optimizer = optimizer.optim
    if isinstance(optimizer, (ApexAMPOptimizer, TorchAMPOptimizer)):
        optimizer.clip_grad_norm(engine.model, limit)
    elif limit > 0 and not isinstance(optimizer, NaiveAMPOptimizer):  # that one clips as it steps
        if isinstance(optimizer, ShardedOptimizerV2):
            optimizer._prepare_grads()
            if not optimizer.bf16:
                optimizer._unscale_grads()
        clip_grad_norm_fp32(engine.model.parameters(), limit)
    return engine.optimizer.step()


def fix_legacy_engine():
    """Makes colossalai.legacy start and train as gpc did up to 0.3.2. Call it before the launch."""
    from colossalai.legacy.amp.torch_amp import _grad_scaler
    from colossalai.legacy.engine import Engine

    check_release("fix_legacy_engine")
    join = dist.init_process_group

    def join_without_brackets(*args, **options):
        """The launch puts every host in brackets, which Python 3.11.4 and later take only around IPv6."""
        if options.get("init_method"):
            options["init_method"] = re.sub(r"\[([^:]*)\]", r"\1", options["init_method"])
        return join(*args, **options)

    dist.init_process_group = join_without_brackets
    Engine.step = clip_and_step
    # The scaler of AMP_TYPE.TORCH asserts torch 1, though torch 2 has all that it calls.
    _grad_scaler.version = SimpleNamespace(parse=lambda _: Version("1.13"))
