"""The neutral view as `torch_dist`, which Megatron loads at any layout, with or without sharding."""

from collections.abc import Mapping
from typing import Any

from cfgx.base.findings import CfgxError

from ... import tensors
from ...errors import unsupported
from ...pieces import Piece, Planned, json_piece, text_piece
from ...positions import spared_names
from ...state import JobFacts, LazyTensor, Omission, RunState, Slot
from ...storage import dcp, torch_files
from . import common_state, names, torch_dist
from .keys import Keys
from .loading_job import loading_arguments
from .regrouping import Regrouping, family_of, with_norms_shifted
from .saved import (
    CONVERTED,
    SLOT_NAMES,
    TRACKER,
    TRAIN_STATE,
    UNDISTRIBUTED_MASTER,
    Args,
    Slots,
    has_expert_optimizer,
)

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_MOMENTS: dict[str, tuple[Slot, ...]] = {"adam": ("exp_avg", "exp_avg_sq"), "sgd": ("momentum",)}
_CONTENT = {
    "distrib_optim_sharding_type": common_state.SHARDING,
    "singleton_local_shards": False,
    "chained_optim_avoid_prefix": True,
}
_GIVE_JOB = "Give the Megatron job that will load it, with --job."


def plan(state: RunState, job: JobFacts) -> Planned:
    args = loading_arguments(state, job)
    parameters, buffers, sources = _in_megatrons_terms(state, args)
    if args.get("layernorm_zero_centered_gamma"):
        parameters = with_norms_shifted(parameters, -1)
    is_alike = len({frozenset(held) for held in _by_layer(parameters).values()}) == 1
    stacks = is_alike and args.get("stacks_layers", True)
    keys, dtype = Keys(parameters, stacks), _DTYPES.get(job.plan.get("precision.dtype", ""))
    weights = {name: _weight(slots, dtype) for name, slots in parameters.items()}
    entries: dict[str, Any] = keys.stacked(weights)
    common = {
        "checkpoint_version": 3.1,
        "content_metadata": _CONTENT,
        CONVERTED: {"args": args, "config": state.config},
    }
    folder, extras, omissions = "release", list[Piece](), _buffer_omissions(buffers, job)
    if (step := state.progress.step) is not None:
        folder, samples = f"iter_{step:07}", _samples(state, args, step)
        entries |= _optimizer_tensors(keys, parameters, weights, entries, args)
        common |= _run_state(state, job, args, sources, step, samples)
        extras = [torch_files.piece(f"{folder}/{TRAIN_STATE}", common_state.train_state(step, samples))]
        omissions += _setting_omissions(args, job)
    entries |= (
        Keys(buffers, stacks).stacked(buffers) | keys.extra_states() | {torch_dist.COMMON_KEY: [common]}
    )
    files = [
        *dcp.pieces(folder, entries, share=True),
        json_piece(f"{folder}/{torch_dist.METADATA}", torch_dist.BACKEND),
    ]
    return Planned([*files, *extras, text_piece(TRACKER, folder if step is None else str(step))], omissions)


def _in_megatrons_terms(
    state: RunState, args: Args
) -> tuple[dict[str, Slots], dict[str, LazyTensor], dict[str, str]]:
    """The parameters, the buffers, and for each parameter one of the state's that it is made of."""
    if all(map(names.is_known, state.parameters)):
        if bool(state.native.get("args", args).get("rotary_interleaved")) != bool(
            args.get("rotary_interleaved")
        ):
            raise unsupported(state.folder, "cfgx cannot switch --rotary-interleaved in a model of no class")
        return state.parameters, state.buffers, {name: name for name in state.parameters}
    family = family_of(state.config)
    if not (family and state.config):
        model_type = (state.config or {}).get("model_type")
        what = f"a model of the type {model_type}" if model_type else "a model whose class it does not know"
        hint = "" if model_type else _GIVE_JOB
        raise unsupported(state.folder, f"cfgx cannot give Megatron's names to {what}", hint)
    if state.config.get("rope_interleave") is False:
        raise unsupported(state.folder, "its latent attention rotates halves, and Megatron's rotates pairs")
    regrouping = Regrouping(family, state.config, args)
    rows = regrouping.megatron_parameters()
    used = {block.name for blocks in rows.values() for block in blocks}
    if left := [name for name in state.parameters if name not in used]:
        raise unsupported(state.folder, f"Megatron's model has no equivalent of {left[0]}")
    biases = regrouping.router_biases
    buffers = {ours: state.buffers[theirs] for ours, theirs in biases.items() if theirs in state.buffers}
    no_bias = tensors.zeros((regrouping.model.experts,), "float32")
    parameters = {name: regrouping.from_family(blocks, state.parameters) for name, blocks in rows.items()}
    return (
        parameters,
        dict.fromkeys(biases, no_bias) | buffers,
        {name: each[0].name for name, each in rows.items()},
    )


def _by_layer(parameters: Mapping[str, Slots]) -> dict[str, list[str]]:
    layers: dict[str, list[str]] = {}
    for match in filter(None, map(names.LAYER.fullmatch, parameters)):
        layers.setdefault(match[2], []).append(match[3])
    return layers


def _weight(slots: Slots, dtype: str | None) -> LazyTensor:
    weight = slots["weight"]
    return weight if dtype in (None, weight.dtype) else tensors.cast(slots.get("master", weight), dtype or "")


def _samples(state: RunState, args: Args, step: int) -> int:
    if state.progress.samples is not None:
        return state.progress.samples
    if not args.get("global_batch_size"):
        raise _needs_job(state, "how many samples it has consumed")
    return int(step * args["global_batch_size"])


def _optimizer_tensors(
    keys: Keys,
    parameters: Mapping[str, Slots],
    weights: Mapping[str, LazyTensor],
    stacked: Mapping[str, LazyTensor],
    args: Args,
) -> dict[str, LazyTensor]:
    """Megatron loads the schedule only with an optimizer, so one that starts anew is written as zeros."""
    found = {}
    for slot in _MOMENTS.get(args["optimizer"], ()):
        moments = {
            name: tensors.cast(slots.get(slot) or tensors.zeros(slots["weight"].shape, "float32"), "float32")
            for name, slots in parameters.items()
        }
        found[SLOT_NAMES[slot]] = keys.stacked(moments)
    masters = dict(stacked)
    if any(weight.dtype != "float32" for weight in weights.values()):
        exact = {name: slots.get("master", slots["weight"]) for name, slots in parameters.items()}
        masters = keys.stacked({name: tensors.cast(each, "float32") for name, each in exact.items()})
    found |= dict.fromkeys((SLOT_NAMES["master"], UNDISTRIBUTED_MASTER), masters)
    return {
        f"optimizer.state.{slot}.{key}": each for slot, held in found.items() for key, each in held.items()
    }


def _run_state(
    state: RunState, job: JobFacts, args: Args, sources: Mapping[str, str], step: int, samples: int
) -> dict[str, Any]:
    if args["optimizer"] not in _MOMENTS:
        hint = "Use --weights-only to convert only the weights."
        raise unsupported(state.folder, f"cfgx cannot write the state of {args['optimizer']}", hint)
    if "lr" not in args:
        raise _needs_job(state, "the learning rate")
    shapes = {name: slots["weight"].shape for name, slots in state.parameters.items()}
    spared = spared_names(shapes, job)
    if spared is None:
        spared = {name for name, shape in shapes.items() if len(shape) == 1}
    factors: dict[bool, set[float]] = {False: set(), True: set()}
    for name, source in sources.items():
        factors[has_expert_optimizer(args) and names.EXPERTS in name].add(float(source not in spared))
    schedule_step = step if state.progress.schedule_step is None else state.progress.schedule_step
    return {
        "iteration": step,
        "optimizer": common_state.optimizer_state(args, state.progress, factors[False], factors[True]),
        "opt_param_scheduler": common_state.scheduler_state(args, step, schedule_step, samples),
    }


def _buffer_omissions(buffers: Mapping[str, LazyTensor], job: JobFacts) -> list[Omission]:
    is_lost = job.dialect == "megatron" and not job.plan.get("model.router_bias_rate")
    biases = [tensor for name, tensor in buffers.items() if name.endswith("expert_bias")]
    if not (is_lost and any(any(tensors.values(bias)) for bias in biases)):
        return []
    why = "it is written, but Megatron uses it only under --moe-router-enable-expert-bias"
    return [Omission("the routers' correction bias", why, True)]


def _setting_omissions(args: Args, job: JobFacts) -> list[Omission]:
    if args.get("override_opt_param_scheduler") or all(
        name in args for name in common_state.SCHEDULE.values()
    ):
        return []
    flags = "--override-opt-param-scheduler"
    flags += "" if job.dialect == "megatron" else f" --lr {args['lr']} --min-lr {args['min_lr']}"
    return [Omission("schedule's settings", f"they are not known, so Megatron loads it only with {flags}")]


def _needs_job(state: RunState, what: str) -> CfgxError:
    return unsupported(
        state.folder, f"Megatron needs {what}, which the checkpoint does not record", _GIVE_JOB
    )
