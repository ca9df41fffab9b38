"""Builds Booster's plugin, the optimizer and the scheduler from the settings that a run is given."""

import json
import os
from types import SimpleNamespace

import torch
from colossalai.booster.plugin import GeminiPlugin, LowLevelZeroPlugin
from colossalai.nn.optimizer import HybridAdam

from ...shared.templates.schedules import lr_range_test, warmup_cosine_lr, warmup_decay_lr, warmup_lr
from ..settings import translate


def read_settings(config, **options):
    """`config` is a dict or a file's path. One in DeepSpeed's terms is translated."""
    if isinstance(config, (str, os.PathLike)):
        with open(config, encoding="utf-8") as stream:
            text = stream.read()
        try:
            config = json.loads(text)
        except ValueError:
            import hjson  # DeepSpeed allows comments and trailing commas

            config = hjson.loads(text)
    if "plugin" not in config or "batch" not in config:
        config = translate(config, **options)
    ranks = torch.distributed.get_world_size()
    micro, accumulation, whole = (config["batch"][key] for key in ("micro", "accumulation", "global"))
    micro = micro or whole // (accumulation * ranks)
    accumulation = accumulation or whole // (micro * ranks)
    if whole not in (None, micro * accumulation * ranks):
        raise ValueError(f"a global batch of {whole} is not {micro} x {accumulation} x {ranks} ranks")
    return SimpleNamespace(
        **config,
        micro_batch_size=int(micro),
        accumulation_steps=int(accumulation),
        precision=config["plugin"]["params"]["precision"],
        max_norm=config["plugin"]["params"]["max_norm"],
    )


def build_plugin(settings):
    plugins = {"GeminiPlugin": GeminiPlugin, "LowLevelZeroPlugin": LowLevelZeroPlugin}
    return plugins[settings.plugin["type"]](**settings.plugin["params"])


def build_optimizer(settings, parameters):
    section = settings.optimizer or {"refused": "the settings name no optimizer"}
    if "refused" in section:
        raise ValueError(section["refused"])
    cls = HybridAdam if section["type"] == "HybridAdam" else getattr(torch.optim, section["type"])
    return cls(parameters, **section["params"])


def build_scheduler(settings, optimizer):
    section = settings.scheduler
    if section is None:
        return None
    if "refused" in section:
        raise ValueError(section["refused"])
    own = {each.__name__: each for each in (lr_range_test, warmup_cosine_lr, warmup_decay_lr, warmup_lr)}
    build = own.get(section["type"]) or getattr(torch.optim.lr_scheduler, section["type"])
    return build(optimizer, **section["params"])
