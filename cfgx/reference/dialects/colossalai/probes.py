"""Small Booster jobs, from which the reference learns what each key stands for."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.reference.probes import PEAK_RATE, TOTAL_STEPS, WARMUP_STEPS, ProbeJob
from cfgx.schemas.keys import Key, schema

_ADAM_CALL = "(model.parameters(), lr=1e-3, betas=(0.9, 0.95), eps=1e-6, weight_decay=0.1)"
_SCALER = "initial_scale=4096, min_scale=2, growth_interval=500, hysteresis=3"
_PLUGIN = "TorchDDPPlugin()"
_BOOSTER = """\
import colossalai
import deepspeed
import torch
import transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import {plugin_class}
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import CPUAdam, FusedAdam, HybridAdam
from my_job import dataset, model

colossalai.launch_from_torch({launch})
plugin = {plugin}
booster = Booster(plugin=plugin{booster})
optimizer = {optimizer}
scheduler = {scheduler}
loader = plugin.prepare_dataloader(dataset, batch_size=8)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)
for batch in loader:
    {backward}
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
"""


def job(
    plugin: str,
    optimizer: str = "HybridAdam(model.parameters())",
    scheduler: str = "lr_scheduler.CosineAnnealingWarmupLR(optimizer, 100, warmup_steps=20, eta_min=1e-5)",
    **arguments: str,
) -> ProbeJob:
    parts = {"launch": "", "booster": "", "plugin_class": plugin.partition("(")[0], **arguments}
    backward = "booster.backward(model(**batch).loss, optimizer)"
    if "pp_size=2" in plugin:
        backward = "booster.execute_pipeline(iter([batch]), model, model.loss, optimizer)"
    script = _BOOSTER.format(
        plugin=plugin, optimizer=optimizer, scheduler=scheduler, backward=backward, **parts
    )
    return ProbeJob("colossalai", {"train.py": script})


PROBES = (
    job(
        f"LowLevelZeroPlugin(stage=2, precision='fp16', max_norm=0.5, cpu_offload=True, {_SCALER})",
        f"HybridAdam{_ADAM_CALL}",
        launch="seed=7",
    ),
    job(
        "GeminiPlugin(precision='fp16', max_norm=0.5, placement_policy='static', shard_param_frac=1.0, "
        f"offload_optim_frac=1.0, offload_param_frac=1.0, {_SCALER})",
        f"CPUAdam{_ADAM_CALL}",
        "lr_scheduler.LinearWarmupLR(optimizer, 100, warmup_steps=20)",
    ),
    job(
        "HybridParallelPlugin(tp_size=2, pp_size=2, zero_stage=1, precision='fp16', max_norm=0.5, "
        "num_microbatches=4, pp_style='interleaved', num_model_chunks=2, enable_sequence_parallelism=True, "
        f"{_SCALER})",
        f"FusedAdam{_ADAM_CALL}",
        "lr_scheduler.PolynomialWarmupLR(optimizer, 100, warmup_steps=20, end_lr=1e-5, power=2.0)",
    ),
    job("HybridParallelPlugin(tp_size=1, pp_size=2, microbatch_size=2)"),
    job(
        "MoeHybridParallelPlugin(tp_size=1, pp_size=2, ep_size=2, zero_stage=1, precision='bf16', "
        "max_norm=0.5, microbatch_size=2, use_fp8=True)",
        f"torch.optim.AdamW{_ADAM_CALL}",
        "lr_scheduler.CosineAnnealingLR(optimizer, 100, eta_min=1e-5)",
    ),
    job(
        "TorchDDPPlugin()",
        f"torch.optim.Adam{_ADAM_CALL}",
        "torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=100, eta_min=1e-5)",
        booster=", mixed_precision='fp16'",
    ),
)

PLAINEST = job("LowLevelZeroPlugin()", scheduler="None")
SCHEDULERS = {
    shape: (
        f"ColossalAI {name}",
        job(
            _PLUGIN,
            f"HybridAdam(model.parameters(), lr={PEAK_RATE})",
            f"lr_scheduler.{name}(optimizer, {TOTAL_STEPS}, warmup_steps={WARMUP_STEPS})",
        ),
    )
    for shape, name in (("cosine", "CosineAnnealingWarmupLR"), ("linear", "LinearWarmupLR"))
}


def sweep() -> Iterator[ProbeJob]:
    """A reader records the defaults of a call too, so one call stands for all of its arguments."""
    packages = {"optimizer": "colossalai.nn.optimizer.", "schedule": "colossalai.nn.lr_scheduler."}
    for name in ("colossalai", "torch"):
        table = schema(name)
        for key in table:
            if key.type != "callable" or key.topic not in packages or key.until:
                continue
            required = [each for each in table.arguments(key.name)[1:] if "required" in each.marks]
            rest = "".join(f", {each.dest}={_argument(each)}" for each in required)
            callee = packages[key.topic] + key.name if name == "colossalai" else key.name
            if key.topic == "optimizer":
                yield job(_PLUGIN, f"{callee}(model.parameters(){rest})")
            else:
                yield job(_PLUGIN, scheduler=f"{callee}(optimizer{rest})")


def _argument(key: Key) -> str:
    return {"list": "[20, 40]", "float": "0.5"}.get(key.type, "100")
