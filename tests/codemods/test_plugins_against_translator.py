"""The support module's plugins run without cfgx. They must read their arguments as the translator does."""

import random
import sys
from unittest.mock import MagicMock

import pytest

import cfgx
from cfgx.codemods.colossalai_to_deepspeed.job import SUPPORT
from cfgx.codemods.engine.support import module_text

SCALING = {
    "initial_scale": [32],
    "growth_interval": [50],
    "hysteresis": [1],
    "min_scale": [4],
    "max_norm": [0.5],
}
FRACTION = [0.0, 0.5, 1.0, 1.0]
CHOICES = {
    "TorchDDPPlugin": {"find_unused_parameters": [True]},
    "LowLevelZeroPlugin": {
        "stage": [1, 2],
        "precision": ["fp16", "bf16", "fp32"],
        "cpu_offload": [True],
        **SCALING,
    },
    "GeminiPlugin": {
        "precision": ["fp16", "bf16"],
        "placement_policy": ["static", "static", "auto"],
        **dict.fromkeys(("shard_param_frac", "offload_optim_frac", "offload_param_frac"), FRACTION),
        **SCALING,
    },
    "HybridParallelPlugin": {
        "zero_stage": [0, 1, 2],
        "precision": ["fp16", "bf16"],
        "cpu_offload": [True],
        **SCALING,
    },
}


@pytest.fixture
def support(monkeypatch):
    """The configs are plain data, so no framework is needed to make them."""
    for name in ("numpy", "torch", "torch.distributed", "torch.utils", "torch.utils.data"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    names = {}
    exec(module_text(SUPPORT, CHOICES), names)
    return names


@pytest.mark.parametrize("name", CHOICES)
def test_the_config_agrees_with_the_plan(tmp_path, support, name):
    for seed in range(25):
        pick = random.Random(seed)
        given = {key: pick.choice(values) for key, values in CHOICES[name].items() if pick.random() < 0.6}
        given |= {"tp_size": 1, "pp_size": 1} if name == "HybridParallelPlugin" else {}
        call = f"{name}({', '.join(f'{key}={value!r}' for key, value in given.items())})"
        (tmp_path / "train.py").write_text(
            f"from colossalai.booster import Booster\nfrom colossalai.booster.plugin import {name}\n"
            f"Booster(plugin={call}).boost(model, optimizer)\n"
        )
        plan, config = cfgx.show(tmp_path / "train.py").plan, support[name](**given).config
        zero, precision = config["zero_optimization"], plan.precision
        # In 16 bits, stage 1 stands in for 0.
        assert zero["stage"] == (plan.sharding.stage or int(name == "HybridParallelPlugin")), call
        assert ("offload_optimizer" in zero) == (plan.offload.optimizer == "cpu"), call
        assert ("offload_param" in zero) == (plan.offload.parameters == "cpu"), call
        assert next((each for each in ("fp16", "bf16") if each in config), "fp32") == precision.dtype, call
        assert config["gradient_clipping"] == (plan.optimizer.clip_norm or 0), call
        if scale := config.get("fp16"):
            assert 2 ** scale["initial_scale_power"] == precision.loss_scale, call
            rest = (scale["loss_scale_window"], scale["hysteresis"], scale["min_loss_scale"])
            assert rest == (precision.scale_window, precision.hysteresis, precision.min_scale), call
