"""The environment that the real `accelerate launch` would give the ranks. Nothing is launched."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from accelerate.commands import launch
from accelerate.utils import launch as preparing

from .. import verdict
from ..protocol import Miniature

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import AccelerateInput

_OF_FSDP1 = ("SHARDING_STRATEGY", "BACKWARD_PREFETCH", "FORWARD_PREFETCH", "USE_ORIG_PARAMS")
_OF_THE_MODEL = ("TRANSFORMER_CLS_TO_WRAP", "CPU_RAM_EFFICIENT_LOADING", "IGNORED_MODULES", "STATE_DICT_TYPE")


def set_environment(launcher: AccelerateInput, deepspeed_file: str | None, folder: Path) -> None:
    """`deepspeed_file` takes the place of the JSON that the launcher names."""
    config = dict(launcher["config"] or {"distributed_type": "MULTI_GPU"})
    config = {key: value for key, value in config.items() if value is not None} | {"num_processes": 2}
    if config.get("distributed_type") in (False, "NO", "MEGATRON_LM"):
        config["distributed_type"] = "MULTI_GPU"
    path = folder / "accelerate.json"
    path.write_text(json.dumps(config))
    options = launch.launch_command_parser().parse_args(
        ["--config_file", str(path), *launcher["flags"], "train.py"]
    )
    preparing.is_port_in_use = lambda port: False  # it would knock at a port that is never used
    launch.deepspeed_launcher = lambda args: _keep(preparing.prepare_deepspeed_cmd_env(args)[1])
    launch.multi_gpu_launcher = lambda args: _keep(preparing.prepare_multi_gpu_env(args))
    launch.simple_launcher = lambda args: _keep(preparing.prepare_simple_launcher_cmd_env(args)[1])
    launch.tpu_launcher = launch.tpu_pod_launcher = launch.simple_launcher
    launch.is_bf16_available = lambda *_: True
    launch.launch_command(options)
    if deepspeed_file:
        os.environ["ACCELERATE_DEEPSPEED_CONFIG_FILE"] = deepspeed_file
    if os.environ.get("ACCELERATE_USE_FSDP") == "true":
        _use_fsdp2()


def _keep(environment: dict[str, str]) -> None:
    for name, value in environment.items():
        if name.startswith(("ACCELERATE_", "FSDP_")) and "MOE_LAYER" not in name:
            os.environ[name] = value


def _use_fsdp2() -> None:
    variables = os.environ
    if variables.get("FSDP_VERSION") != "2":
        strategy = variables.get("FSDP_SHARDING_STRATEGY", "FULL_SHARD").upper()
        if strategy in ("3", "NO_SHARD"):
            del variables["ACCELERATE_USE_FSDP"]
        if variables.get("FSDP_USE_ORIG_PARAMS") == "false":
            verdict.gap("FSDP1's flat parameters, which are all decayed, were not run")
        reshards = strategy in ("1", "4", "FULL_SHARD", "HYBRID_SHARD")
        variables.update(FSDP_VERSION="2", FSDP_RESHARD_AFTER_FORWARD=str(reshards).lower())
        verdict.note("its FSDP1 ran as FSDP2, with the nearest strategy")
    for name in (*_OF_FSDP1, *_OF_THE_MODEL):
        variables.pop(f"FSDP_{name}", None)
    if "FSDP_AUTO_WRAP_POLICY" in variables and variables["FSDP_AUTO_WRAP_POLICY"] != "NO_WRAP":
        variables["FSDP_AUTO_WRAP_POLICY"] = "TRANSFORMER_BASED_WRAP"


def shrink(mini: Miniature) -> None:
    if "ACCELERATE_GRADIENT_ACCUMULATION_STEPS" in os.environ:
        os.environ["ACCELERATE_GRADIENT_ACCUMULATION_STEPS"] = str(mini.accumulation)
    if mini.dtype == "fp32":
        os.environ["ACCELERATE_MIXED_PRECISION"] = "no"
    for name in ("OPTIMIZER", "PARAM"):
        if os.environ.get(variable := f"ACCELERATE_DEEPSPEED_OFFLOAD_{name}_DEVICE") == "nvme":
            os.environ[variable] = "cpu"
