"""Writes a universal checkpoint, or a plain one for stage 0, where the engine loads no other.

`JobFacts.native` has:

- `has_hook`: the job loads it with the functions of codegen/templates/converted_engine.py;
- `autotp`: its tensor parallelism is AutoTP's;
- `torch_adam`: its Adam is not known to be one of DeepSpeed's own;
- `consecutive_hysteresis`: that key of its `fp16` section.
"""

from collections.abc import Sequence
from typing import Any

from cfgx.base.findings import CfgxError

from ...errors import unsupported
from ...fusing import fused
from ...pieces import Piece, Planned, text_piece
from ...positions import SLOTS, decayed_group, job_groups, may_hide_buffers, model_order, numbered_states
from ...spans import nbytes
from ...state import JobFacts, LazyTensor, Omission, RunState, Slot
from ...storage import torch_files
from ...storage.pickles import Size
from ...tensors import cast, constant, zeros
from . import files
from .layer_names import as_pipeline
from .scaler import saved_scaler

Groups = Sequence[Sequence[str]]
_STATE_FILES = {slot: key for key, slot in SLOTS.items()}
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_LARGEST_BUFFER = 2**22  # bytes; a frozen base model is not to be written three times
_RELEASE = "0.20.3"  # whose format this is


def plan(state: RunState, job: JobFacts, groups: Groups | None = None) -> Planned:
    """`groups` has the names in each group of the job's optimizer, where the Plan does not give them."""
    _check_target(state, job)
    if job.plan.get("parallel.pipeline", 1) > 1:
        state = _for_pipeline(state, job)
    saved = _source(state, job)
    if saved and not fused(state).parameters.keys() - (saved["module"] or {}).keys():
        state = fused(state)  # the script runs on Transformers 5
    tag = f"global_step{state.progress.step or 0}"
    if job.plan.get("sharding.stage") == 0 and not _is_split(job):
        groups = groups or _positions(state, job)
        if groups is not None:
            return _plain(state, job, groups, tag)
    if job.plan.get("sharding.stage") == 0 and not job.native.get("has_hook"):
        why = "with model parallelism" if _is_split(job) else "without knowing the optimizer's groups"
        raise _refusal(state, f"cannot write a checkpoint for ZeRO stage 0 {why}")
    return _universal(state, job, tag)


def _refusal(
    state: RunState, message: str, hint: str = "Use ZeRO stage 1, which does not change training."
) -> CfgxError:
    return unsupported(state.folder, message, hint)


def _is_split(job: JobFacts) -> bool:
    return any(job.plan.get(f"parallel.{kind}", 1) > 1 for kind in ("tensor", "pipeline"))


def _check_target(state: RunState, job: JobFacts) -> None:
    stage = job.plan.get("sharding.stage")
    if job.plan.get("parallel.tensor", 1) > 1 and not job.native.get("autotp", job.dialect == "huggingface"):
        message = "the job's layers split themselves over the tensor ranks, so their shards are unknown"
        raise _refusal(state, message, "Use AutoTP, or a tensor size of 1.")
    if job.plan.get("parallel.expert", 1) > 1:
        raise _refusal(state, "cannot write for DeepSpeed's MoE layers", "Use an expert size of 1.")
    if stage == 3 and job.plan.get("offload.optimizer") == "nvme":
        message = "DeepSpeed loads no universal checkpoint while it offloads the optimizer to NVMe"
        raise _refusal(state, message, "Offload to the CPU.")
    if stage == 0 and _weight_dtype(job) not in (None, "float32"):
        raise _refusal(state, "cannot write a checkpoint for 16-bit training at ZeRO stage 0")


def _weight_dtype(job: JobFacts) -> str | None:
    if job.plan.get("precision.weights") == "autocast":
        return "float32"
    return _DTYPES.get(job.plan.get("precision.dtype", ""))


def _for_pipeline(state: RunState, job: JobFacts) -> RunState:
    if all(name.partition(".")[0].isdigit() or name.startswith("tied_modules.") for name in state.parameters):
        return state
    piped = as_pipeline(state) if job.native.get("has_hook") and job.config else None
    if piped is None:
        message = "a pipeline names each parameter by its layer's index, and the job's layers are its own"
        raise _refusal(state, message, "Use a pipeline size of 1.")
    return piped


def _positions(state: RunState, job: JobFacts) -> Groups | None:
    """The optimizer's groups, in the model's order. The hook needs none: it also loads by name."""
    order = model_order(state.parameters, job.config, 5 if job.dialect == "huggingface" else 4)
    if order is None and job.native.get("has_hook"):
        return None
    shapes = {name: state.parameters[name]["weight"].shape for name in order or state.parameters}
    if state.keeps_groups or (order is None and state.groups):
        saved = [group.names for group in state.groups]
        trained = {name for names in saved for name in names}
        if state.keeps_groups or "groups" not in job.native:
            return saved
        return job_groups({name: shape for name, shape in shapes.items() if name in trained}, job) or saved
    return job_groups(shapes, job) if state.optimizer else job_groups(shapes, job) or [list(shapes)]


def _exact_weight(slots: dict[Slot, LazyTensor]) -> LazyTensor:
    return cast(slots.get("master", slots["weight"]), "float32")


def _engine_state(state: RunState, job: JobFacts, weights: dict[str, LazyTensor]) -> dict[str, Any]:
    """What both forms have in their model-states file."""
    progress, tensor_ranks = state.progress, job.plan.get("parallel.tensor", 1)
    step = progress.step or 0
    moves = step if progress.schedule_step is None else progress.schedule_step
    samples = step * job.plan.get("batch.global", 0) if progress.samples is None else progress.samples
    return {
        "module": weights | {alias: weights[name] for alias, name in state.tied.items()} | state.buffers,
        "buffer_names": list(state.buffers),
        "shared_params": dict(state.tied),
        # Each of DeepSpeed's schedulers, and each of torch's, takes its own keys from it.
        "lr_scheduler": {"last_batch_iteration": moves - 1, "last_epoch": moves, "lr_lambdas": []},
        "global_steps": step,
        "global_samples": samples * tensor_ranks,  # under AutoTP the engine counts each rank's
        "skipped_steps": max(0, step - moves),
        "dp_world_size": 1,
        "mp_world_size": 1,
        "ds_config": {"tensor_parallel": {"autotp_size": tensor_ranks}} if tensor_ranks > 1 else {},
        "ds_version": _RELEASE,
    } | _scripts_state(state, job)


def _source(state: RunState, job: JobFacts) -> dict[str, Any]:
    """The source's model-states file, if the script that saved it may be the one to load the output."""
    if not state.format.startswith("deepspeed") or job.native.get("has_hook") or job.dialect == "huggingface":
        return {}
    return files.load_dict(files.first_model_file(state.folder))


def _scripts_state(state: RunState, job: JobFacts) -> dict[str, Any]:
    """What the user's own script saved with a DeepSpeed checkpoint, and expects back."""
    saved = {} if state.progress.step is None else _source(state, job)
    kept = {key: saved[key] for key in ("lr_scheduler", "data_sampler", "random_ltd") if saved.get(key)}
    return kept | files.client_state(saved)


def _plain(state: RunState, job: JobFacts, groups: Groups, tag: str) -> Planned:
    decayed = groups[decayed_group(job)] if len(groups) > 1 else groups[0]
    groups = [group for group in groups if group]  # as the engine does
    optimizer = numbered_states(state, groups)
    for moments in optimizer["state"].values():
        moments.update({key: cast(tensor, "float32") for key, tensor in moments.items()})
        if "step" in moments:
            moments["step"] = state.progress.optimizer_step or 0  # torch makes a tensor of it
    for saved, names in zip(optimizer["param_groups"], groups, strict=True):
        saved |= _settings(state, job, names, names is decayed) | {"param_names": list(names)}
    weights = {name: _exact_weight(slots) for name, slots in state.parameters.items()}
    saved = _engine_state(state, job, weights) | {"optimizer": optimizer}
    shared = [weights[name] for name in state.tied.values()]
    pieces = [torch_files.piece(f"{tag}/{files.model_file(0)}", saved, shared), text_piece(files.LATEST, tag)]
    return Planned(pieces, _lost_scale(state, job))


def _settings(state: RunState, job: JobFacts, names: Sequence[str], is_decayed: bool) -> dict[str, Any]:
    """A saved group replaces the live one, so it needs each setting that the optimizer reads."""
    plan = job.plan
    known = {key: plan.get(f"optimizer.{key}") for key in ("lr", "eps", "momentum", "weight_decay")}
    if "optimizer.beta1" in plan and "optimizer.beta2" in plan:
        known["betas"] = (plan["optimizer.beta1"], plan["optimizer.beta2"])
    saved = next((group.settings for group in state.groups if names[0] in group.names), {})
    is_sgd = (state.optimizer or plan.get("optimizer.name")) == "sgd"
    fixed = {"dampening": 0, "nesterov": False} if is_sgd else {"bias_correction": True, "amsgrad": False}
    stated = {key: value for key, value in known.items() if value is not None}
    if state.keeps_groups or not ("groups" in job.native or job.dialect == "huggingface"):
        return fixed | stated | dict(saved)
    rate = {"lr": saved["lr"]} if "lr" in saved else {}
    return fixed | dict(saved) | stated | rate | ({} if is_decayed else {"weight_decay": 0.0})


def _universal(state: RunState, job: JobFacts, tag: str) -> Planned:
    zero, pieces = f"{tag}/{files.UNIVERSAL}", list[Piece]()
    step, trained = state.progress.optimizer_step or 0, _trained(state, job)
    kept: list[Slot] = ["exp_avg", "exp_avg_sq"] if state.optimizer == "adam" else []
    if any("momentum" in slots for slots in state.parameters.values()):
        kept = ["momentum"]
    for name, slots in state.parameters.items():
        if "/" in name or name in (".", "..", files.SHARED_STATE):
            raise _refusal(state, f"the parameter {name} cannot be the name of a folder", "Rename it.")
        tensors = {"fp32": _exact_weight(slots) if name in trained else slots["weight"]}
        # ZeRO keeps the state of a whole group, so also of a parameter that has had no update.
        for slot in kept if name in trained else ():
            tensor = slots.get(slot) or zeros(slots["weight"].shape, "float32")
            tensors[_STATE_FILES[slot]] = cast(tensor, "float32")
        if "exp_avg" in tensors:
            pieces.append(torch_files.piece(f"{zero}/{name}/step.pt", constant(step)))
        pieces += [torch_files.piece(f"{zero}/{name}/{file}.pt", {"param": t}) for file, t in tensors.items()]
    pieces.append(torch_files.piece(f"{zero}/{files.SHARED_STATE}", _shared_state(state, job)))
    # As at stage 3, empty tensors give the parameters' order and dtypes.
    dtype = _weight_dtype(job)
    empty = {name: zeros((0,), dtype or slots["weight"].dtype) for name, slots in state.parameters.items()}
    if may_hide_buffers(state):
        # What seems frozen may be a buffer, which the engine loads from here.
        bare = (name for name in state.parameters if name not in trained or state.optimizer is None)
        weights = {name: state.parameters[name]["weight"] for name in bare}
        empty |= {name: weight for name, weight in weights.items() if nbytes(weight) <= _LARGEST_BUFFER}
    shapes = {name: Size(own["weight"].shape) for name, own in state.parameters.items() if name in trained}
    saved = _engine_state(state, job, empty) | {"param_shapes": [shapes]}
    pieces += [torch_files.piece(f"{tag}/{files.model_file(0, rank)}", saved) for rank in (None, 0)]
    pieces.append(text_piece(files.LATEST_UNIVERSAL, tag))
    return Planned(pieces, [*_lost_scale(state, job), *_lost_without_hook(state, job, trained)])


def _trained(state: RunState, job: JobFacts) -> set[str]:
    if state.optimizer is None or (job.native.get("has_hook") and job.config):
        return set(state.parameters)
    grouped = {name for group in state.groups for name in group.names}
    found = grouped | {name for name, slots in state.parameters.items() if len(slots) > 1}
    return found or set(state.parameters)


def _shared_state(state: RunState, job: JobFacts) -> dict[str, Any]:
    """A saved setting overrides the job's, so the only one is the rate, which no scheduler restores."""
    rates = [{"lr": group.settings["lr"]} if "lr" in group.settings else {} for group in state.groups]
    common = rates[0] if rates and all(rate == rates[0] for rate in rates) else {}
    own = rates if state.format.startswith("deepspeed") else []
    step = state.progress.optimizer_step or 0
    # Stage 3 gives all sub-groups this one object, which is harmless only for a number.
    counter = step if job.native.get("torch_adam") is False else constant(step)
    shared: dict[str, Any] = {
        "ds_version": _RELEASE,
        # Stages 1 and 2 silently skip the groups beyond this list, and no job has more than parameters.
        "param_groups": own + [common] * len(state.parameters),
        "optimizer_state_dict": {"state": {0: {"step": counter}}, "param_groups": [{"params": []} | common]},
        files.OWN_KEY: {
            "version": files.OWN_VERSION,
            "optimizer": state.optimizer,
            "groups": [(list(group.names), dict(group.settings)) for group in state.groups],
        },
    }
    scale = state.progress.loss_scale
    if scale is not None and (job.dialect is None or _scales_by_engine(job)):
        settings = job.plan if job.dialect else state.settings
        shared["loss_scaler"] = saved_scaler(scale, settings, bool(job.native.get("consecutive_hysteresis")))
    return shared


def _scales_by_engine(job: JobFacts) -> bool:
    return _weight_dtype(job) == "float16" and job.plan.get("precision.dynamic_scale") is not False


def _lost_scale(state: RunState, job: JobFacts) -> list[Omission]:
    autocasts = (job.plan.get("precision.dtype"), job.plan.get("precision.weights")) == ("fp16", "autocast")
    is_set_by_hook = job.native.get("has_hook") and job.plan.get("sharding.stage") == 0
    if state.progress.loss_scale is None or not autocasts or is_set_by_hook:
        return []
    return [Omission("the loss scale", "DeepSpeed does not load the scaler of torch_autocast", True)]


def _lost_without_hook(state: RunState, job: JobFacts, trained: set[str]) -> list[Omission]:
    """What the engine's own loading of a universal checkpoint gets wrong."""
    if job.native.get("has_hook"):
        return []
    lost = []
    if frozen := [name for name in state.parameters if name not in trained]:
        why = "they are in the checkpoint, but DeepSpeed does not load them from a universal one"
        kind = "frozen parameters"
        if may_hide_buffers(state):
            kind = "buffers or frozen parameters"
            why = (
                "from a universal checkpoint DeepSpeed loads a buffer of up to 4 MiB, and no frozen parameter"
            )
        lost.append(Omission(f"{len(frozen)} {kind}, such as {frozen[0]}", why))
    if job.plan.get("sharding.stage") != 3:
        return lost
    if state.optimizer == "sgd":
        raise _refusal(state, "ZeRO-3 loads only Adam's state from a universal checkpoint", "Use stage 2.")
    if state.optimizer == "adam" and job.native.get("torch_adam") is not False:
        why = "ZeRO-3 gives all sub-groups one step tensor; clone it for each of them after load_checkpoint"
        lost.append(Omission("Adam's step", why, True))
    if len({group.settings.get("lr") for group in state.groups}) > 1:
        why = (
            "ZeRO-3 loads one learning rate for all groups, so the first step uses the learning rates from "
            "the start of the schedule"
        )
        lost.append(Omission("each group's learning rate", why, True))
    return lost
