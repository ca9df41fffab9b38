"""The parameter groups that the Trainer gives its optimizer, and their settings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...fusing import described
from ...positions import spared_names
from ...state import JobFacts, Omission, RunState

Shapes = Mapping[str, tuple[int, ...]]
Release = tuple[int, ...]

FIFTH = (5,)
_SPARED = r"bias|layernorm|rmsnorm"
_OTHER_NORMS = r"|(?:^|\.|_)norm(?:$|\.)"
_SPARES_OTHER_NORMS = (4, 53)  # 4.51 does not, and 5 does. The releases between were not checked.
# The families whose RMSNorm the Trainer knew by its class, before it went by such names.
_KNOWN_NORMS = ("llama", "olmoe", "t5")
# A saved group replaces the live one, and a sharded load looks for each key that the live one has.
_SWITCHES = {"maximize": False, "foreach": None, "differentiable": False}
_ADAM = {**_SWITCHES, "amsgrad": False, "capturable": False}
_SGD = {**_SWITCHES, "dampening": 0, "nesterov": False, "fused": None}
_DEFAULTS = {"lr": 5e-5, "weight_decay": 0.0, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "momentum": 0}


def release_of(*versions: object) -> Release:
    """Of Transformers, by the first of these that is known."""
    numbers = (re.findall(r"\d+", str(version)) for version in versions)
    return next((tuple(map(int, each)) for each in numbers if each), FIFTH)


def spared_by_trainer(
    shapes: Shapes, config: Mapping[str, Any] | None, job: JobFacts, release: Release
) -> set[str]:
    """The parameters that it does not decay. It goes by their names, and by the class `nn.LayerNorm`."""
    stated = None if job.plan.get("optimizer.no_decay") == "vectors" else spared_names(shapes, job)
    if stated is not None and job.dialect == "huggingface":
        return stated
    finds_norms = release >= _SPARES_OTHER_NORMS or (config or {}).get("model_type") in _KNOWN_NORMS
    pattern = _SPARED + _OTHER_NORMS * (finds_norms or bool(job.native.get("spares_norms")))

    def is_layer_norm(name: str) -> bool:
        module, _, kind = name.rpartition(".")
        is_plain = f"{module}.running_mean" not in shapes
        return kind == "weight" and is_plain and shapes.get(f"{module}.bias") == shapes[name]

    return {name for name in shapes if re.search(pattern, name.lower()) or is_layer_norm(name)}


def trainer_groups(state: RunState, names: Sequence[str], job: JobFacts) -> list[list[str]]:
    """`names` has all parameters, in the model's order."""
    if job.native.get("builds_optimizer") and state.groups:
        return [list(group.names) for group in state.groups]
    tensors = {name: state.parameters[name]["weight"] for name in names} | state.buffers
    spared = spared_by_trainer(
        {name: each.shape for name, each in tensors.items()}, state.config, job, release_of(job.release)
    )
    trained = {name for group in state.groups for name in group.names}
    trained = trained or {name for name in names if state.parameters[name].keys() - {"weight", "master"}}
    if not trained or (job.native.get("is_written") and described(job.config)):
        trained = set(names)
    return [
        [name for name in names if name in trained and (name in spared) == is_spared]
        for is_spared in (False, True)
    ]


def is_sgd(state: RunState, job: JobFacts) -> bool:
    return (state.optimizer or job.plan.get("optimizer.name")) == "sgd"


def settings_of(
    state: RunState, groups: Sequence[Sequence[str]], job: JobFacts
) -> tuple[list[dict[str, Any]], list[Omission]]:
    """The job's, or else the source's. `lr` is the rate of the next step, which only the source has."""
    keys = ("momentum",) if is_sgd(state, job) else ("beta1", "beta2", "eps")
    keeps_groups = bool(job.native.get("builds_optimizer") and state.groups)
    found, unknown = [], set[str]()
    for number, saved in enumerate(_saved_settings(state, groups, keeps_groups)):
        values = {}
        for key in ("lr", "weight_decay", *keys):
            stated = None if keeps_groups else job.plan.get(f"optimizer.{key}")
            known = (stated, saved.get(key), state.settings.get(f"optimizer.{key}"))
            values[key] = next((value for value in known if value is not None), _DEFAULTS[key])
            unknown |= {key} if key != "lr" and all(value is None for value in known) else set()
        if number and not keeps_groups:
            values["weight_decay"] = 0.0
        values["initial_lr"], values["lr"] = values["lr"], saved.get("next_lr", values["lr"])
        unknown |= {"the next step's lr"} if "next_lr" not in saved else set()
        if is_sgd(state, job):
            found.append(values | _SGD)
            continue
        betas = values.pop("beta1"), values.pop("beta2")
        decay_mode = job.plan.get("optimizer.decay_mode") or state.settings.get("optimizer.decay_mode")
        kind = {
            "fused": job.native.get("is_fused", True) or None,
            "decoupled_weight_decay": decay_mode != "coupled",
        }
        found.append(values | {"betas": betas} | _ADAM | kind)
    if not unknown or job.native.get("has_hook"):
        return found, []
    why = (
        "neither the source nor a job gives their values, and the Trainer replaces its own values with the "
        "saved ones"
    )
    return found, [Omission(f"the optimizer's {', '.join(sorted(unknown))}", why, True)]


def _saved_settings(
    state: RunState, groups: Sequence[Sequence[str]], keeps_groups: bool
) -> list[dict[str, Any]]:
    """Each of the Trainer's two groups may cut across the source's, so both go by the most decayed one."""
    saved = [dict(group.settings) for group in state.groups]
    if not keeps_groups:
        saved = [max(saved, key=lambda own: own.get("weight_decay", 0), default={})] * len(groups)
    found = []
    for own in saved:
        rates = {"next_lr": own.get("lr"), "lr": own.get("initial_lr")}
        betas = dict(zip(("beta1", "beta2"), own.get("betas", ()), strict=False))
        found.append({key: value for key, value in (own | rates | betas).items() if value is not None})
    return found
