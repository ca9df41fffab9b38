"""Precision, ZeRO and clipping of a DeepSpeed config, for every dialect whose jobs carry one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.frameworks.deepspeed import CLIPS_BY_DEFAULT
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config.leaves import SCHEMA, Leaves
from cfgx.translator.ds_config.loading import load_launch_config
from cfgx.translator.reading import Setting

__all__ = ["Config", "load_launch_config"]

_ZERO = "zero_optimization"
_SCALE_FIELDS: dict[PlanKey, str] = {
    "precision.min_scale": "min_loss_scale",
    "precision.scale_window": "loss_scale_window",
    "precision.hysteresis": "hysteresis",
}
_HALF_NAMES = {"fp16": "fp16", "float16": "fp16", "half": "fp16", "bf16": "bf16", "bfloat16": "bf16"}


class Config(Leaves):
    def __init__(self, draft: Draft, table: Table, given: Mapping[str, str] | None = None) -> None:
        pin = draft.releases.get("deepspeed")
        super().__init__(draft, table, given or {}, pin)

    def is_on(self, path: str) -> Any:
        """A switch's value as DeepSpeed takes it: pydantic sections also accept its name as text."""
        value = self.value(path)
        if isinstance(value, str) and path.startswith(("fp16.", "bf16.", f"{_ZERO}.")):
            return value.strip(" ,").lower() not in ("false", "0", "no", "off")
        return compute(bool, value)

    def read_precision(self) -> None:
        draft = self.draft
        switches = {name: self.is_on(f"{name}.enabled") for name in ("fp16", "bf16", "torch_autocast", "amp")}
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
        unknown = first_unknown([*switches.values(), *(setting.value for setting in unread)])
        if on[:2] == ["fp16", "bf16"]:
            message = "fp16 and bf16 are both enabled, which DeepSpeed refuses"
            draft.put("precision.dtype", Unknown(message), *settings)
        elif on and on[0] == "torch_autocast":
            chosen = self.setting("torch_autocast.dtype")
            dtype = compute(
                lambda name: _HALF_NAMES.get(str(name or "fp16").removeprefix("torch."), name), chosen.value
            )
            draft.put("precision.dtype", dtype, *settings, chosen)
        elif on:
            draft.put("precision.dtype", "bf16" if on[0] == "bf16" else "fp16", *settings)
        else:
            draft.put("precision.dtype", "fp32" if unknown is None else unknown, *settings, *unread)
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
            for name in ("initial_scale_power", "consecutive_hysteresis", *_SCALE_FIELDS.values()):
                self.mark_inert(f"fp16.{name}", "the loss scale is fixed")
            return
        draft.put("precision.loss_scale", compute(lambda exponent: 2.0**exponent, power.value), power)
        for key, name in _SCALE_FIELDS.items():
            draft.take(key, self.setting(f"fp16.{name}"))

    def read_zero(self) -> None:
        whole = self.leaves.get(_ZERO)
        if whole is not None and whole.role is None:
            stage = self.draft.put("sharding.stage", compute(lambda on: int(bool(on)), whole.value), whole)
        else:
            stage = self.draft.take("sharding.stage", self.setting(f"{_ZERO}.stage"))
        self._read_offload(
            "offload.optimizer", "offload_optimizer", ("cpu_offload",), compute(lambda at: at >= 1, stage)
        )
        self._read_offload(
            "offload.parameters",
            "offload_param",
            ("cpu_offload_param", "cpu_offload_params"),
            compute(lambda at: at == 3, stage),
        )
        if stage == 0:
            self.mark_inert(_ZERO, "ZeRO is off")
            for name in ("zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"):
                self.mark_inert(name, "ZeRO is off")
        elif stage in (1, 2):
            for path in self.under(_ZERO):
                key = schema(SCHEMA).get(path)
                if key is not None and any(".stage3_" in spelling for spelling in key.spellings):
                    self.mark_inert(path, "only stage 3 reads it")

    def _read_offload(self, key: PlanKey, name: str, old_names: tuple[str, ...], possible: Any) -> None:
        draft, section = self.draft, f"{_ZERO}.{name}"
        old = next((path for old in old_names if (path := f"{_ZERO}.{old}") in self.leaves), None)
        whole = next(
            (
                self.leaves[p]
                for p in (_ZERO, section)
                if p in self.leaves and isinstance(self.leaves[p].value, Unknown)
            ),
            None,
        )
        setting: Setting
        if whole is not None:
            setting, device = whole, whole.value
        elif old is not None and f"{section}.device" not in self.leaves:
            setting, device = self.leaves[old], compute(lambda on: "cpu" if on else "none", self.is_on(old))
        else:
            setting = self.setting(f"{section}.device")
            device = compute(lambda name: name or "none", setting.value)
            if old is not None:
                self.mark_inert(old, f"{name} is given too")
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
        setting = self.setting("gradient_clipping")
        self.draft.put(
            "optimizer.clip_norm", compute(lambda limit: max(0, limit or 0), setting.value), setting
        )
        if not setting.stated and self.pinned is None and CLIPS_BY_DEFAULT.holds_in(self.release):
            self.draft.assume(
                "gradient_clipping is not set, and is taken as 1.0; "
                f"before DeepSpeed {CLIPS_BY_DEFAULT.since} it was off",
                self.table.position,
                "Pin deepspeed in requirements.txt, or give --set optimizer.clip_norm=0.",
            )

    def close(self) -> None:
        """Mark the sections that are switched off. Call it once everything is read."""
        table = schema(SCHEMA)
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
            self.mark_inert(path, "nothing builds this section")
