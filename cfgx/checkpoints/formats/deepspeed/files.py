"""The names of a checkpoint's files, and what each model-states file holds."""

import re
from pathlib import Path
from typing import Any

from ...errors import not_whole, unsupported
from ...storage import torch_files

MODEL_FILE = re.compile(r"(?:zero_pp_rank_\d+_)?mp_rank_\d+_model_states\.pt")
OPTIMIZER_FILE = re.compile(r"((?:bf16_|fp16_)?)zero_pp_rank_\d+_mp_rank_\d+_optim_states\.pt")
LATEST, LATEST_UNIVERSAL = "latest", "latest_universal"
UNIVERSAL = "zero"
"""The folder in which a universal checkpoint has a folder for each parameter."""
SHARED_STATE = "optimizer_state.pt"
OWN_KEY = "converted"
"""In a universal checkpoint's shared state, what cfgx keeps there and DeepSpeed does not load."""
OWN_VERSION = 1

# The rest of a model-states file is the `client_state` of the script.
_ENGINES_KEYS = {
    *("module", "buffer_names", "optimizer", "param_shapes", "shared_params", "lr_scheduler"),
    *("frozen_param_shapes", "frozen_param_fragments", "data_sampler", "random_ltd"),
    *("skipped_steps", "global_steps", "global_samples", "dp_world_size", "mp_world_size"),
    *("checkpoint_parallel_dimensions", "universal_checkpoint_info", "ds_config", "ds_version"),
    *("sparse_tensor_module_names", "csr_tensor_module_names", "num_experts"),
}


def model_file(model_rank: int, data_rank: int | None = None) -> str:
    """Only at stage 3 does each data rank have its own."""
    prefix = "" if data_rank is None else f"zero_pp_rank_{data_rank}_"
    return f"{prefix}mp_rank_{model_rank:02}_model_states.pt"


def optimizer_file(prefix: str, model_rank: int, data_rank: int) -> str:
    return f"{prefix}zero_pp_rank_{data_rank}_mp_rank_{model_rank:02}_optim_states.pt"


def matching(folder: Path, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    return [found for path in sorted(folder.iterdir()) if (found := pattern.fullmatch(path.name))]


def first_model_file(folder: Path) -> Path:
    names = [found[0] for found in matching(folder, MODEL_FILE)]
    if not names:
        raise not_whole(folder / model_file(0), "the file is missing")
    # A universal checkpoint of ours has both names.
    return folder / model_file(0, 0 if names[0].startswith("zero") else None)


def load_dict(path: Path) -> dict[str, Any]:
    saved = torch_files.load(path)
    if not isinstance(saved, dict):
        raise unsupported(path, "it is not a file that DeepSpeed saved")
    return saved


def client_state(saved: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in saved.items() if key not in _ENGINES_KEYS}


def section(saved: dict[str, Any], *keys: str) -> dict[str, Any]:
    """A section of the saved config. Some releases saved the config's path instead."""
    found = saved
    for key in ("ds_config", *keys):
        found = found[key] if isinstance(found.get(key), dict) else {}
    return found
