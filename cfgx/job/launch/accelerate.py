"""The ranks of `accelerate launch`, from its flags and its config file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table, Unknown, first_unknown
from cfgx.job.launch import hosts
from cfgx.job.launch.counts import Count, Counts, all_unknown, number, product, quotient
from cfgx.job.launch.results import LaunchRefused
from cfgx.syntax.shell import Word

if TYPE_CHECKING:
    from cfgx.job.launch.ranks import Ranks

ENGINE_OF_SWITCH = {
    "use_deepspeed": "DEEPSPEED",
    "use_fsdp": "FSDP",
    "use_megatron_lm": "MEGATRON_LM",
    "multi_gpu": "MULTI_GPU",
    "cpu": "NO",
}
_DEVICES = ("GPU", "NPU", "MLU", "SDAA", "MUSA", "XPU", "HPU", "NEURON")
_SPAWNING = ("DEEPSPEED", "FSDP", "MEGATRON_LM", *(f"MULTI_{device}" for device in _DEVICES))
DISTRIBUTED_TYPES = ("NO", *_SPAWNING, "MULTI_CPU", "XLA", "TPU", "MPS", "TP")
"""The values of `distributed_type` in any release."""


def count(ranks: Ranks) -> Counts:
    flags, position = ranks.options, ranks.command.position
    config = dict(_config(ranks))
    stated = {**config, **flags} if ranks.hidden is None else flags
    world, nodes = (
        number(stated[name]) if name in stated else None for name in ("num_processes", "num_machines")
    )
    switches = [name for name in ENGINE_OF_SWITCH if name in flags]
    doubt = first_unknown(flags[name].condition for name in switches)
    if doubt is None:
        _check_switches(ranks, switches, config)
    elif "cpu" in switches or _type(config) == "NO":
        return all_unknown(doubt, position)
    engine = "NO" if "cpu" in switches else ENGINE_OF_SWITCH[switches[0]] if switches else _type(config)
    kind = _type(config)
    if engine not in (None, "NO", *_SPAWNING) or kind not in (None, *DISTRIBUTED_TYPES):
        return all_unknown(Unknown(f"cannot count the ranks of distributed_type {kind}", position), position)
    if kind not in (None, "NO") and ranks.hidden is None and (world is None or world.value == -1):
        message = "accelerate launch is given no number of processes"
        hint = "Add num_processes to the config, or --num_processes to the command."
        raise LaunchRefused(message, position, hint, is_certain=False)
    has_one_gpu = engine is None and world and not _has_config(ranks) and ranks.gpus().value == 1
    if (engine == "NO" or has_one_gpu) and ranks.hidden is None:
        cause = "one visible GPU" if has_one_gpu else "--cpu" if switches else "distributed_type NO"
        return _one_process(ranks, nodes, world, cause)
    if world is None or world.value == -1:
        unstated = ranks.unknown("accelerate takes the number of processes from its saved configuration")
        return quotient(nodes or unstated, unstated)
    nodes = nodes or ranks.default(1)
    if not isinstance(world.value, int) or not isinstance(nodes.value, int) or nodes.value <= 1:
        return quotient(nodes, world)
    each = Count(world.value // nodes.value, world.position)
    backend = stated.get("deepspeed_multinode_launcher")
    if (
        engine == "DEEPSPEED"
        and (backend is None or backend.shown != "standard")
        and (config or not _has_config(ranks))
    ):
        return _by_deepspeed(ranks, stated, each)
    if world.value % nodes.value:
        message = (
            f"{world.value} processes do not divide among {nodes.value} machines, so each starts {each.value}"
        )
        ranks.warn(
            message, world.position, "num_processes counts all machines: make it a multiple of num_machines."
        )
    return nodes, each, Count(product(nodes, each)[2].value, world.position)


def _has_config(ranks: Ranks) -> bool:
    return "config_file" in ranks.options


def _config(ranks: Ranks) -> Iterator[tuple[str, Word]]:
    """The config's plain values, as the flags that would give them."""
    from cfgx.syntax import yaml

    source = ranks.read(ranks.options["config_file"]) if _has_config(ranks) else None
    try:
        table = yaml.loads(source) if source else Table()
    except CfgxError:  # The Trainer's reader reports it.
        return
    for section in (table, table.get("deepspeed_config")):
        for name, value in section.items() if isinstance(section, Table) else ():
            position = section.where(name) or Position("")  # type: ignore[union-attr]
            if isinstance(value, str) and "${" in value:
                yield name, Word((Unknown(f"{name} is `{value}`, which is not known", position),), position)
            elif isinstance(value, str | int):
                # YAML reads a bare NO as false.
                yield name, Word(("NO" if value is False else str(value),), position)


def _type(config: dict[str, Word]) -> str | None:
    return config["distributed_type"].shown if "distributed_type" in config else None


def _check_switches(ranks: Ranks, switches: list[str], config: dict[str, Word]) -> None:
    flags = ranks.options
    exclusive = [name for name in switches if name != "use_megatron_lm"]
    if len(exclusive) > 1:
        message = f"accelerate launch rejects --{exclusive[0]} together with --{exclusive[1]}"
        hint = "Keep one of them. DeepSpeed and FSDP use several GPUs without --multi_gpu."
        raise LaunchRefused(message, flags[exclusive[1]].position, hint)
    if "multi_gpu" in switches and (stated := ranks.option("num_processes")) and stated.value == 1:
        message = "accelerate launch rejects --multi_gpu with only one process"
        raise LaunchRefused(message, stated.position, "Remove --multi_gpu, or start at least 2 processes.")
    is_plain = switches == ["multi_gpu"] or (not switches and (_type(config) or "").startswith("MULTI_"))
    ids, machines = ({**config, **flags}.get(name) for name in ("gpu_ids", "num_machines"))
    is_one_machine = machines is None or machines.value == "1"
    if config and is_plain and is_one_machine and ids and ids.shown.isdigit() and ids.condition is None:
        message = f"accelerate launch rejects a multi-GPU job whose gpu_ids names only GPU {ids.shown}"
        raise LaunchRefused(message, ids.position, "List all the GPUs, or write `all`.", is_certain=False)


def _one_process(ranks: Ranks, nodes: Count | None, world: Count | None, cause: str) -> Counts:
    if nodes and nodes.value != 1:
        reason = f"with {cause}, accelerate launch starts one process on each machine, and may not join them"
        return all_unknown(Unknown(reason, nodes.position), nodes.position)
    if world and isinstance(world.value, int) and world.value > 1:
        message = (
            f"with {cause}, accelerate launch ignores num_processes {world.value} and starts one process"
        )
        ranks.warn(message, world.position, "Choose MULTI_GPU, DEEPSPEED or FSDP, and make the GPUs visible.")
    one = Count(1, world.position if world else ranks.command.position)
    return one, one, one


def _by_deepspeed(ranks: Ranks, stated: Mapping[str, Word], each: Count) -> Counts:
    """Unless its multi-node launcher is `standard`, Accelerate runs the `deepspeed` command."""
    if "deepspeed_hostfile" not in stated:
        message = "without deepspeed_hostfile, Accelerate starts DeepSpeed's ranks on one machine only"
        hint = "Set deepspeed_multinode_launcher to standard, or name a host file."
        raise LaunchRefused(message, each.position, hint, is_certain=False)
    options = {"hostfile": stated["deepspeed_hostfile"]}
    if (backend := stated.get("deepspeed_multinode_launcher")) and backend.shown != "nossh":
        options["launcher"] = backend
    if "deepspeed_exclusion_filter" in stated:
        options["exclude"] = stated["deepspeed_exclusion_filter"]
    elif "deepspeed_inclusion_filter" in stated:
        options["include"] = stated["deepspeed_inclusion_filter"]
    else:
        options["num_gpus"] = Word((str(each.value),), each.position)
    ranks.options = options
    return hosts.deepspeed(ranks)
