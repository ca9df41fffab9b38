"""Precision, ZeRO and clipping of a DeepSpeed config, for every dialect whose jobs carry one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.frameworks.deepspeed import CLIPS_BY_DEFAULT
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.leaves import ConfigLeaves
from cfgx.translator.ds_config.meaning import (
    CLIPPING,
    DEEPSPEED,
    DTYPES,
    LOSS_SCALE_KEYS,
    OFFLOADS,
    STAGE,
    ZERO,
    OffloadSection,
    as_switch,
    enabled_precision,
    stage_of_switch,
    switch_of,
)
from cfgx.translator.reading import Setting

_PRECISIONS = ("fp16", "bf16", "torch_autocast", "amp")


class DeepSpeedConfig(ConfigLeaves):
    """A job's DeepSpeed config, which puts the Plan keys that it decides."""

    def __init__(self, draft: Draft, table: Table, given: Mapping[str, str] | None = None) -> None:
        super().__init__(draft, table, given or {}, draft.releases.get(DEEPSPEED))

    def is_on(self, path: str) -> bool | Unknown:
        """A switch's value as DeepSpeed takes it. One that DeepSpeed refuses is read as it was meant."""
        value = self.value(path)
        if isinstance(value, Unknown):
            return value
        on = switch_of(path, value, self.release)
        if on is None and isinstance(value, str):
            on = as_switch(value.strip(" ,"))  # Hjson keeps the comma after a bare word
        return bool(value) if on is None else on

    def read_precision(self) -> None:
        draft = self.draft
        switches = {name: self.is_on(f"{name}.enabled") for name in _PRECISIONS}
        settings = [self.setting(f"{name}.enabled") for name in ("fp16", "bf16")]
        settings += [
            self.leaves[path] for path in ("torch_autocast.enabled", "amp.enabled") if path in self.leaves
        ]
        on = [name for name, value in switches.items() if value is True]
        settings.sort(key=lambda setting: setting.schema_key.partition(".")[0] not in on)
        # A section that could not be read at all may hold anything.
        unread = [
            self.leaves[name] for name in switches if name in self.leaves and self.leaves[name].role is None
        ]
        section = enabled_precision(switches)
        if not on:
            unknown = first_unknown([section, *(setting.value for setting in unread)])
            draft.put("precision.dtype", section if unknown is None else unknown, *settings, *unread)
        elif section == "torch_autocast":
            chosen = self.setting("torch_autocast.dtype")
            dtype = compute(
                lambda name: DTYPES.get(str(name or "fp16").removeprefix("torch."), name), chosen.value
            )
            draft.put("precision.dtype", dtype, *settings, chosen)
        else:
            draft.put("precision.dtype", "fp16" if section == "amp" else section, *settings)
        if draft.get("precision.dtype") in ("fp16", "bf16"):
            self._read_half(on[0] if on else draft.get("precision.dtype"))
        if not isinstance(draft.get("precision.dtype"), Unknown):
            for name in switches:
                if name != (on[0] if on else draft.get("precision.dtype")):
                    self.mark_inert(name, f"{name} is off")
        else:
            draft.link("precision.dtype", *(leaf for name in switches for leaf in self.under(name).values()))

    def _read_half(self, section: str) -> None:
        draft, switch = self.draft, self.setting(f"{section}.enabled")
        if section in ("torch_autocast", "amp"):
            level = self.leaves.get("amp.opt_level")
            draft.put("precision.weights", "master" if level and level.value == "O2" else "autocast", switch)
            draft.link("precision.weights", *self.under("amp").values())
            draft.put("precision.gradients", "fp32", switch)
            return
        masters = f"{section}.{section}_master_weights_and_grads"
        weights = compute(lambda half: "half" if half else "master", self.is_on(masters))
        draft.put("precision.weights", weights, self.leaves.get(masters, switch))
        accumulation = self.setting("data_types.grad_accum_dtype")
        draft.put(
            "precision.gradients",
            compute(lambda name: "fp32" if name == "fp32" else "half", accumulation.value),
            accumulation,
        )
        if section == "fp16":
            self._read_loss_scale()

    def _read_loss_scale(self) -> None:
        draft, fixed, power = (
            self.draft,
            self.setting("fp16.loss_scale"),
            self.setting("fp16.initial_scale_power"),
        )
        dynamic = draft.put("precision.dynamic_scale", compute(lambda scale: scale == 0, fixed.value), fixed)
        if dynamic is False:
            draft.take("precision.loss_scale", fixed)
            for name in ("initial_scale_power", "consecutive_hysteresis", *LOSS_SCALE_KEYS.values()):
                self.mark_inert(f"fp16.{name}", "the loss scale is fixed")
            return
        draft.put("precision.loss_scale", compute(lambda exponent: 2.0**exponent, power.value), power)
        for key, name in LOSS_SCALE_KEYS.items():
            draft.take(key, self.setting(f"fp16.{name}"))

    def read_zero(self) -> None:
        whole = self.leaves.get(ZERO)
        if whole is not None and whole.role is None:
            stage = self.draft.put("sharding.stage", compute(stage_of_switch, whole.value), whole)
        else:
            stage = self.draft.take("sharding.stage", self.setting(STAGE))
        for offload in OFFLOADS:
            self._read_offload(offload, stage)
        if stage == 0:
            self.mark_inert(ZERO, "ZeRO is off")
            for name in ("zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"):
                self.mark_inert(name, "ZeRO is off")
        elif stage in (1, 2):
            for path in self.under(ZERO):
                key = schema(DEEPSPEED).get(path)
                if key is not None and any(".stage3_" in spelling for spelling in key.spellings):
                    self.mark_inert(path, "only stage 3 reads it")

    def _read_offload(self, offload: OffloadSection, stage: Any) -> None:
        draft, key, section = self.draft, offload.key, offload.path
        possible = compute(lambda at: at >= offload.lowest_stage, stage)
        deciding = offload.deciding_key(self.leaves)
        whole = next(
            (
                self.leaves[p]
                for p in (ZERO, section)
                if p in self.leaves and isinstance(self.leaves[p].value, Unknown)
            ),
            None,
        )
        setting: Setting
        if whole is not None:
            setting, device = whole, whole.value
        elif deciding != offload.device:
            setting = self.leaves[deciding]
            device = compute(lambda on: "cpu" if on else "none", self.is_on(deciding))
        else:
            setting = self.setting(deciding)
            device = compute(lambda name: name or "none", setting.value)
            if old := offload.stated_switch(self.leaves):
                self.mark_inert(old, f"{offload.name} is given too")
        if device != "none" and possible is False:
            note = (
                "parameters are offloaded only at stage 3" if key == "offload.parameters" else "ZeRO is off"
            )
            draft.mark(setting, "inert", note)
            device = draft.put(key, "none", how=note)
        else:
            device = draft.put(
                key, possible if device != "none" and isinstance(possible, Unknown) else device, setting
            )
        if device == "none":
            self.mark_inert(section, "nothing is offloaded")
        if device == "nvme" and f"{section}.nvme_path" in self.leaves:
            draft.take("offload.path", self.leaves[f"{section}.nvme_path"])
        if device != "none" and key == "offload.optimizer" and f"{section}.ratio" in self.leaves:
            draft.take("offload.fraction", self.leaves[f"{section}.ratio"])

    def read_clipping(self) -> None:
        setting = self.setting(CLIPPING)
        self.draft.put(
            "optimizer.clip_norm", compute(lambda limit: max(0, limit or 0), setting.value), setting
        )
        if not setting.stated and self.pinned is None and CLIPS_BY_DEFAULT.holds_in(self.release):
            self.draft.assume(
                "gradient_clipping is not set, and is assumed to be 1.0; before DeepSpeed "
                f"{CLIPS_BY_DEFAULT.since} it was off",
                self.table.position,
                "Pin deepspeed in requirements.txt, or give --set optimizer.clip_norm=0.",
            )

    def read_reporting(self) -> None:
        """How often the engine logs, and to which trackers."""
        interval = self.leaves.get("steps_per_print")
        if interval is not None and isinstance(interval.value, int | float) and 1 <= interval.value < 2**62:
            self.draft.put("run.log_interval", int(interval.value), interval)
        if self.is_on("tensorboard.enabled") is True:
            parts = {"output_path": "", "job_name": "DeepSpeedJobName"}
            self._read_tracker("run.tensorboard", "tensorboard", parts)
        if self.is_on("wandb.enabled") is True:
            self._read_tracker("run.wandb_project", "wandb", {"project": "deepspeed"})

    def _read_tracker(self, key: PlanKey, section: str, defaults: Mapping[str, str]) -> None:
        leaves = {name: self.leaves.get(f"{section}.{name}") for name in defaults}
        values = [leaf.value if leaf else defaults[name] for name, leaf in leaves.items()]
        if all(isinstance(value, str) for value in values):
            stated = filter(None, leaves.values())
            self.draft.put(key, os.path.join(*values), *stated, self.leaves[f"{section}.enabled"])

    def close(self) -> None:
        """Mark the sections that are switched off. Call it once everything is read."""
        table = schema(DEEPSPEED)
        sections = {
            path.rsplit(".", depth)[0] for path in self.leaves for depth in range(1, path.count(".") + 1)
        }
        for section in sorted(sections):
            if f"{section}.enabled" in table and self.is_on(f"{section}.enabled") is False:
                self.mark_inert(section, f"{section} is off")
        for leaf in self.leaves.values():
            if isinstance(leaf.value, Table) and leaf.value.get("enabled") is False and leaf.role is None:
                self.draft.mark(leaf, "inert", f"{leaf.name} is off")
        for path in list(self.parameters):
            self.mark_inert(path, "nothing uses this section")
