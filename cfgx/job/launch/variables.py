"""What a launcher tells each of its processes, in the environment and on the command line."""

from __future__ import annotations

import sys
from typing import Any

from cfgx.base.values import Unknown
from cfgx.job.launch.results import Launch
from cfgx.syntax.python.ranks import RankNumber, as_number
from cfgx.syntax.python.values import MISSING, Choice

_USUAL = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# Each launcher's names for the rank, the rank within its node, the ranks of a node, and all ranks.
_NAMES = {
    **dict.fromkeys(
        ("torchrun", "torch.distributed.run", "torch.distributed.launch", "colossalai"),
        (*_USUAL, "WORLD_SIZE"),
    ),
    "deepspeed": ("RANK", "LOCAL_RANK", "LOCAL_SIZE", "WORLD_SIZE"),
    "srun": ("SLURM_PROCID", "SLURM_LOCALID", "", "SLURM_NTASKS"),
}


def launcher_variables(launch: Launch | None, world: int | Unknown) -> dict[str, Any]:
    """The variables that say which rank a process is. One that may be unset is a `Choice`."""
    # Launchers set it, whatever default the code gives.
    found: dict[str, Any] = {"WORLD_SIZE": _text(world)}
    launcher = launch.launcher if launch else "python"
    is_several = isinstance(world, int) and world > 1
    if launcher in ("python", "accelerate") and world == 1:
        return found
    each = launch.ranks_per_node if launch and launch.world == world else None
    if not isinstance(each, int):
        each = Unknown("cannot determine the number of GPUs on each node", inputs=("LOCAL_WORLD_SIZE",))
    names = _NAMES.get(launcher, ())
    if is_several and launcher == "accelerate":
        names = _NAMES["torchrun"]
    elif is_several and launch is None:
        names = ("RANK", "LOCAL_RANK", "", "WORLD_SIZE")
    for name, value in zip(_USUAL, _values(_USUAL, each, world), strict=False):
        if launch is None or name not in launch.environment:  # a wrapper or a library may still set it
            maybe = Unknown(f"the launcher may set {name}", inputs=(name,))
            found[name] = Choice(maybe, (value, MISSING), None)
    values = _values(names, each, world) if names else ()
    return found | {name: value for name, value in zip(names, values, strict=True) if name}


def launcher_options(launch: Launch | None) -> dict[str, Any]:
    """`--local_rank`, which two launchers pass unless they are told not to."""
    opt_outs = {"deepspeed": "no_local_rank", "torch.distributed.launch": "use_env"}
    if launch is None or launch.launcher not in opt_outs or opt_outs[launch.launcher] in launch.options:
        return {}
    return {"local_rank": as_number(_rank("local_rank", sys.maxsize))}


def _values(names: tuple[str, ...], each: int | Unknown, world: int | Unknown) -> tuple[Any, ...]:
    return _rank(names[0], world), _rank(names[1], each), _text(each), _text(world)


def _rank(name: str, count: int | Unknown) -> RankNumber:
    limit = count if isinstance(count, int) else sys.maxsize
    return RankNumber(f"{name} differs from one process to the next", None, (name,), limit)


def _text(count: int | Unknown) -> str | Unknown:
    return str(count) if isinstance(count, int) else count
