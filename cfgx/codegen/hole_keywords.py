"""The named arguments that a writer puts into each `**Hole`. Any other one there is a user's edit.

Stored folders must stay recognised, so a name is never taken out.
"""

import ast

from cfgx.schemas.keys import schema

_SCALER = {"initial_scale", "min_scale", "max_scale", "growth_interval", "hysteresis"}
WRITTEN_KEYWORDS = {
    "hyperparameters": {
        *("lr", "betas", "eps", "momentum", "weight_decay"),
        *("adamw_mode", "nvme_offload_fraction", "nvme_offload_dir"),
    },
    "scheduler_arguments": {
        *("total_steps", "warmup_steps", "eta_min", "end_lr", "power", "pct_start"),
        *("gamma", "milestones", "step_size"),
    },
    "loss_scale": {"init_scale", "growth_interval", "use_fp8"},
    "plugin_arguments": {
        *("tp_size", "pp_size", "ep_size", "sp_size", "microbatch_size", "num_model_chunks", "pp_style"),
        *("enable_sequence_parallelism", "sequence_parallelism_mode", "enable_flash_attention"),
        *("make_vocab_size_divisible_by", "stage", "zero_stage", "cpu_offload", "placement_policy"),
        *("shard_param_frac", "offload_optim_frac", "offload_param_frac", "enable_gradient_accumulation"),
        *(
            "min_chunk_size_m",
            "search_range_m",
            "precision",
            "master_weights",
            "use_fp8",
            "max_norm",
            *_SCALER,
        ),
    },
}


def is_written_keyword(hole: str, keyword: ast.keyword) -> bool:
    if keyword.arg in WRITTEN_KEYWORDS.get(hole, ()):
        return True
    return hole == "plugin_arguments" and _is_carried(keyword)


def _is_carried(keyword: ast.keyword) -> bool:
    """From one Booster job to another, a plugin's other arguments are copied if they are plain numbers."""
    match keyword.value:
        case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            table = schema("colossalai")
            plugins = (name for name in table.child_names("") if name.endswith("Plugin"))
            return any(f"{plugin}.{keyword.arg}" in table for plugin in plugins)
    return False
