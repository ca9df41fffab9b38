"""What differs between the releases of PyTorch."""

from __future__ import annotations

from cfgx.frameworks.behaviour import Behaviour

NAME = "torch"

MAJOR_VERSION_2 = Behaviour(NAME, since="2.0")
"""The legacy engine's copy of the gradient scaler asserts that it does not hold."""
SCHEDULER_BASE_IS_PUBLIC = Behaviour(NAME, since="2.0")
"""Schedulers derive from `LRScheduler`, so a test for the private `_LRScheduler` misses them."""
SUITS_CURRENT_COLOSSALAI = Behaviour(NAME, since="2.2")
"""The releases of ColossalAI that a job is upgraded to install beside it."""
CHAINED_COSINE_OVERSHOOTS = Behaviour(NAME, since="2.8")
"""A cosine that ColossalAI chains behind another phase starts above the peak learning rate."""
ADAMW_DEFAULTS_HOLD_EXTRA_KEY = Behaviour(NAME, since="2.8")
"""`AdamW.defaults` holds a key that the constructor does not take, so it cannot be rebuilt from them."""
LAUNCH_PASSES_HYPHENATED_RANK = Behaviour(NAME, since="2.0")
"""`torch.distributed.launch` passes `--local-rank`, and not `--local_rank`."""
