"""A Megatron checkpoint as the neutral view."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cfgx.models.reading import read_architecture

from ... import tensors
from ...errors import mismatch, not_whole, unsupported
from ...state import JobFacts, Layout, Omission, ParameterGroup, RunState
from ...storage import dcp, torch_files
from ...storage.files import reading
from . import names, torch_dist, torch_ranks
from .groups import group_of
from .progress import read_progress, read_settings
from .regrouping import Regrouping, family_of, with_norms_shifted
from .saved import CONVERTED, TRACKER, TRAIN_STATE, Saved, inner_of
from .traits import class_lacks, config_for, stated_traits

_STEP_FOLDER = re.compile(r"iter_\d{7,}|release")
_UNREAD_OPTIONS = {
    "fp8_param_gather": "its weights are kept in fp8",
    "fp4_param_gather": "its weights are kept in fp4",
    "moe_mlp_glu_interleave_size": "its experts' gates are interleaved",
    "moe_shared_expert_glu_interleave_size": "its shared experts' gates are interleaved",
}


def locate(folder: Path) -> Path | None:
    """The trackers name the newest whole save, since Megatron writes them last."""
    if (folder / TRACKER).is_file() or (folder / f"latest_{TRAIN_STATE}").is_file():
        step = folder / _tracked(folder)
        if not step.is_dir():
            if (folder / "latest").exists():
                return None  # Megatron-DeepSpeed writes the tracker too, beside DeepSpeed's checkpoints
            raise not_whole(step, "the tracker names this directory, which is missing")
        return step
    if _is_step(folder):
        return folder
    steps = [each for each in folder.glob("iter_*") if _STEP_FOLDER.fullmatch(each.name) and _is_step(each)]
    return max(steps, default=None)


def _tracked(folder: Path) -> str:
    newer = folder / f"latest_{TRAIN_STATE}"
    if newer.is_file() and newer.stat().st_size:  # Megatron prefers it
        with reading(newer):
            state = torch_files.load(newer)
            return (
                "release" if tensors.item(state.get("release")) else f"iter_{tensors.item(state['step']):07}"
            )
    with reading(folder / TRACKER):
        text = (folder / TRACKER).read_text().strip()
        return text if text == "release" else f"iter_{int(text):07}"


def _is_step(folder: Path) -> bool:
    if any(folder.glob(torch_ranks.RANK_FOLDERS)):
        return True
    has_chunks = (folder / dcp.METADATA).exists() or any(folder.glob("*.distcp"))
    marks = (torch_dist.METADATA, TRAIN_STATE, "common.pt")
    return has_chunks and (any((folder / name).exists() for name in marks) or folder.name.startswith("iter_"))


def read(folder: Path, job: JobFacts) -> RunState:
    saved = _read_format(folder)
    _check(saved)
    is_known = all(map(names.is_known, saved.parameters))
    saved.parameters = {
        name: saved.parameters[name]
        for name in sorted(saved.parameters, key=names.position if is_known else None)
    }
    state = RunState(f"megatron {saved.format}", folder, saved.parameters, saved.buffers)
    state.progress, state.layout = read_progress(saved), _layout(saved)
    state.omissions, state.refusal = _omissions(saved), saved.refusal
    state.native = {"args": saved.args, "scheduler": saved.common.get("opt_param_scheduler")}
    if saved.optimizers:
        state.optimizer = "sgd" if saved.optimizer_name == "sgd" else "adam"
        state.groups = _groups(saved)
    for name, slots in saved.parameters.items():
        # The distributed optimizer has masters in fp32 too.
        if slots["weight"].dtype == "float32" and (copy := slots.pop("master", None)) and saved.is_nameless:
            state.decoded[name] = copy, slots["weight"]
    if saved.args.get("layernorm_zero_centered_gamma") or saved.args.get("apply_layernorm_1p"):
        state.parameters = with_norms_shifted(state.parameters, 1)
        state.omissions.append(
            Omission("the norms' last bits", "they are stored less 1, and adding it rounds")
        )
    embedding = saved.parameters.get(names.EMBEDDING)
    is_bert = any(name.startswith("lm_head.") for name in saved.parameters)
    traits = stated_traits(saved.args, embedding["weight"].shape[0], is_bert) if embedding else {}
    state.settings = read_settings(saved) | {f"model.{field}": value for field, value in traits.items()}
    _name_by_family(state, saved, job, traits)
    return state


def _read_format(folder: Path) -> Saved:
    if any(folder.glob(torch_ranks.RANK_FOLDERS)):
        return torch_ranks.read(folder)
    is_plain = not (folder / torch_dist.METADATA).exists()
    if is_plain and any(key.startswith(("model.", "model0.")) for key in dcp.load(folder).tensors):
        hint = "Have Megatron save it as torch_dist."
        raise unsupported(folder, "it has the format of Megatron's FSDP, fsdp_dtensor or torch_dcp", hint)
    return torch_dist.read(folder)


def _check(saved: Saved) -> None:
    for option, why in _UNREAD_OPTIONS.items():
        if saved.args.get(option):
            raise unsupported(saved.folder, f"{why} (--{option.replace('_', '-')})")
    if not saved.parameters:
        raise not_whole(saved.folder, "it holds no weights")
    kinds = {slot for slots in saved.parameters.values() for slot in slots} - {"weight", "master"}
    for name, slots in saved.parameters.items():
        if len(slots) > 1 and (missing := kinds - slots.keys()):
            raise not_whole(saved.folder, f"it lacks the {min(missing)} of {name}")


def _layout(saved: Saved) -> Layout:
    if "args" not in saved.common:
        return Layout()
    stage = int(bool(saved.args.get("use_distributed_optimizer")))
    tensor, pipeline, expert = map(saved.size, ("tensor", "pipeline", "expert"))
    return Layout(saved.args.get("data_parallel_size"), tensor, pipeline, expert, stage)


def _omissions(saved: Saved) -> list[Omission]:
    args, found = saved.args, []
    if saved.refusal:
        found.append(Omission("optimizer state", saved.refusal.finding.message, True))
    elif not saved.optimizers:
        found.append(Omission("optimizer state", "the checkpoint holds only weights", True))
    if any(map(args.get, ("hidden_dropout", "attention_dropout", "moe_input_jitter_eps"))):
        found.append(Omission("random state", "dropout continues with different random numbers"))
    if args.get("fp8"):
        found.append(Omission("fp8 scaling factors", "they are measured again in the next steps"))
    return found


def _groups(saved: Saved) -> list[ParameterGroup]:
    """The experts' own optimizer has groups with the same settings, so they count with the first one's."""
    groups = inner_of(saved.optimizers[0]).get("param_groups", []) if saved.optimizers else []
    members: list[list[str]] = [[] for _ in groups]
    for name, slots in saved.parameters.items() if groups else ():
        members[group_of(name, len(slots["weight"].shape), groups, saved.args)].append(name)

    def settings(group: Mapping[str, Any]) -> dict[str, Any]:
        known = {key: group.get(key) for key in ("lr", "betas", "eps", "weight_decay", "momentum")}
        known["initial_lr"] = group.get("max_lr")
        return {key: tensors.item(value) for key, value in known.items() if value is not None}

    pairs = zip(members, groups, strict=True)
    return [ParameterGroup(tuple(held), settings(group)) for held, group in pairs if held]


def _name_by_family(state: RunState, saved: Saved, job: JobFacts, traits: Mapping[str, Any]) -> None:
    """The job's class, else the one that the saved arguments describe. Without one, Megatron's names stay."""
    is_jobs = family_of(job.config) is not None
    converted = saved.common.get(CONVERTED, {}).get("config")
    if family_of(converted):  # it has no saved arguments to tell its heads
        model = read_architecture(converted).completed()
        traits = {"heads": model.heads, "kv_heads": model.kv_heads, **traits}
    config = job.config if is_jobs else converted
    config = config or config_for(saved.args, dict(traits))
    family = family_of(config)
    if config is None or family is None:
        return
    if embedding := saved.parameters.get(names.EMBEDDING):
        config = {**config, "vocab_size": embedding["weight"].shape[0]}
    regrouping = Regrouping(family, config, saved.args)
    biases = regrouping.router_biases
    try:
        _check_heads(config, traits)
        if strangers := saved.buffers.keys() - biases.keys():
            raise LookupError(f"Megatron's {min(strangers)} has no equivalent in {family.class_name}")
        state.parameters = regrouping.to_family(state.parameters)
    except LookupError as error:
        if not is_jobs:
            return
        hint = "Give the job that saved it."
        raise mismatch(saved.folder, f"it does not match the job's model: {error}", hint) from error
    no_bias = tensors.zeros((regrouping.model.experts,), "float32")
    state.buffers = {theirs: saved.buffers.get(ours, no_bias) for ours, theirs in biases.items()}
    state.config, state.tied = config, regrouping.tied
    if not (is_jobs or converted) and (detail := class_lacks(traits)):
        state.omissions.append(Omission("a detail of the model", f"{detail}; a written job adds that", True))
    for number, group in enumerate(state.groups):
        held = {rows.name for name in group.names for rows in regrouping.rows_of(name)}
        state.groups[number] = group._replace(names=tuple(name for name in state.parameters if name in held))


def _check_heads(config: Mapping[str, Any], traits: Mapping[str, Any]) -> None:
    """Other heads may give the same shapes, and the rows would then be regrouped wrongly."""
    model = read_architecture(config).completed()
    for field, what in (("heads", "attention heads"), ("kv_heads", "query groups")):
        if traits.get(field, getattr(model, field)) != getattr(model, field):
            raise LookupError(f"it has {traits[field]} {what}, and the job {getattr(model, field)}")
