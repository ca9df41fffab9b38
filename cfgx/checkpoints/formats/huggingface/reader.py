"""Opens a Trainer's checkpoint, whichever engine saved it, or a folder of `save_pretrained`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from ...errors import NOT_WHOLE, not_whole, unsupported
from ...fusing import described
from ...notes import CONFIG
from ...positions import is_buffer, model_order
from ...state import JobFacts, LazyTensor, RunState
from ...storage import dcp, torch_files, weights
from ...storage.files import read_json
from ..deepspeed import reader as deepspeed
from . import files
from .optimizers import with_named_states, with_numbered_states
from .progress import read_arguments, with_progress

_OPTIMIZERS = (files.OPTIMIZER, files.FSDP_OPTIMIZER, files.SHARDED_OPTIMIZER)
# Weights beside one of these are part of another framework's checkpoint.
_NOT_BARE = ("*optim*", "latest", "latest_universal", "*model_states.pt")


def locate(folder: Path) -> Path | None:
    """An output folder may hold the final model too. That counts only if it is of a later step."""
    numbered = (path for path in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name))
    saves = sorted(filter(_is_trainers, numbered), key=_number)
    whole = [
        path for path in saves if (path / files.STATE).is_file() and not (path / files.UNFINISHED).exists()
    ]
    has_weights = weights.find(folder) or (folder / "adapter_config.json").is_file()
    if saves:
        newest = (whole or saves)[-1]
        is_later = (folder / files.STATE).is_file() and read_json(folder / files.STATE).get(
            "global_step", 0
        ) > _number(newest)
        return folder if has_weights and is_later else newest
    is_bare = has_weights and not any(any(folder.glob(pattern)) for pattern in _NOT_BARE)
    return folder if is_bare or _is_trainers(folder) else None


def _number(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _is_trainers(folder: Path) -> bool:
    """Many scripts without a Trainer have a training_args.bin, so that is no sign."""
    signs = (
        files.STATE,
        files.UNFINISHED,
        files.FSDP_WEIGHTS,
        files.SHARDED_WEIGHTS,
        "rng_state_0.pth",
        "rng_state.pth",
    )
    return any((folder / name).exists() for name in signs)


def read(folder: Path, job: JobFacts) -> RunState:
    config = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else None
    _check_supported(folder, config)
    if (folder / files.UNFINISHED).exists():
        raise not_whole(folder, "the job was stopped before all ranks had saved it")
    has_state = (folder / files.STATE).is_file()
    if not has_state and _is_trainers(folder):
        raise not_whole(folder / files.STATE, "the file is missing; the Trainer writes it last")
    arguments = read_arguments(folder)
    if any(folder.glob("global_step*")) or any(folder.glob("latest*")):
        state = _read_deepspeed(folder, config, job)
    else:
        state = _read_weights(folder, config or job.config, "Trainer" if has_state else "save_pretrained")
        try:
            state = _with_optimizer(state, job)
        except CfgxError as error:
            if error.finding.code == NOT_WHOLE:
                raise
            state = replace(state, refusal=error)
        state = replace(state, config=config)
    return with_progress(state, arguments) if has_state else state


def _check_supported(folder: Path, config: dict[str, Any] | None) -> None:
    if adapter := next(
        iter([*folder.glob("adapter_config.json"), *folder.glob("*/adapter_config.json")]), None
    ):
        hint = (
            "Merge it into its base model with merge_and_unload(), and convert what save_pretrained writes."
        )
        raise unsupported(adapter, "it holds a PEFT adapter, and not a whole model", hint)
    if config and config.get("quantization_config"):
        raise unsupported(folder / CONFIG, "the model is quantized", "Dequantize it, and save it again.")
    for pattern in ("pytorch_model_fsdp*_rank*.bin", "rank*-of-*", "user_content.pt"):
        for path in folder.glob(pattern):
            hint = "Resume it there, and save it with FULL_STATE_DICT or SHARDED_STATE_DICT."
            raise unsupported(path, "it holds one rank's local state, of FSDP, XLA or SageMaker", hint)


def _read_deepspeed(folder: Path, config: dict[str, Any] | None, job: JobFacts) -> RunState:
    """The model.safetensors beside it, if there is one, only repeats the 16-bit weights."""
    step = deepspeed.locate(folder)
    if step is None:
        raise not_whole(folder, "its DeepSpeed checkpoint, global_stepN, is missing")
    state = deepspeed.read(step, replace(job, config=config or job.config))
    return replace(state, format=f"huggingface Trainer with {state.format}", folder=folder, config=config)


def _read_weights(folder: Path, config: Any, saver: str) -> RunState:
    held: dict[str, LazyTensor]
    if (folder / files.SHARDED_WEIGHTS).is_dir():
        saver = "Trainer with FSDP, sharded"
        held = {
            key.removeprefix("model."): each
            for key, each in dcp.load(folder / files.SHARDED_WEIGHTS).tensors.items()
        }
    elif (folder / files.FSDP_WEIGHTS).is_file():
        saver, held = "Trainer with FSDP", weights.load(folder / files.FSDP_WEIGHTS)
    elif path := weights.find(folder):
        held = _with_prefix(weights.load(path), config)
    else:
        is_sharded = (folder / files.SHARDED_OPTIMIZER).exists()
        raise not_whole(
            folder / (files.SHARDED_WEIGHTS if is_sharded else files.WEIGHTS), "the weights are missing"
        )
    state = RunState(f"huggingface {saver}", folder, {}, config=config)
    firsts: dict[int, str] = {}
    for name in model_order(held, config) or held:
        if is_buffer(name, held[name]):
            state.buffers[name] = held[name]
        elif firsts.setdefault(id(held[name]), name) == name:
            state.parameters[name] = {"weight": held[name]}
        else:
            state.tied[name] = firsts[id(held[name])]
    return state


def _with_prefix(held: dict[str, LazyTensor], config: Any) -> dict[str, LazyTensor]:
    """Some published folders, as GPT-2's, lack the base model's prefix, which `from_pretrained` adds."""
    found = described(config)
    prefix, _, rest = found[0].names["embedding"].partition(".") if found else ("", "", "")
    return {f"{prefix}.{name}": each for name, each in held.items()} if f"{rest}.weight" in held else held


def _with_optimizer(state: RunState, job: JobFacts) -> RunState:
    path = next((state.folder / name for name in _OPTIMIZERS if (state.folder / name).exists()), None)
    if path is None:
        if (state.folder / files.SCHEDULER).exists():
            hint = (
                f"If it was removed on purpose, remove {files.SCHEDULER} too: then only the weights are "
                "converted."
            )
            position = Position(str(state.folder / files.OPTIMIZER))
            raise CfgxError(NOT_WHOLE, "the optimizer's state is missing", position, hint)
        return state
    if not (state.folder / files.SCHEDULER).exists():
        raise not_whole(state.folder / files.SCHEDULER, "the file is missing")
    saved = _unflattened(dcp.load(path)) if path.is_dir() else torch_files.load(path)
    if not isinstance(saved, dict) or not saved.keys() >= {"state", "param_groups"}:
        raise unsupported(
            path,
            "it is not the state dict of a torch optimizer",
            "Use --weights-only to convert only the weights.",
        )
    if any(isinstance(name, str) for group in saved["param_groups"] for name in group["params"]):
        return with_named_states(state, path, saved)
    return with_numbered_states(state, path, saved, job)


def _unflattened(contents: dcp.Contents) -> dict[str, Any]:
    tree: dict[Any, Any] = {}
    for key, (*parents, last) in contents.paths.items():
        node = tree
        for part in parents:
            node = node.setdefault(part, {})
        node[last] = contents.tensors[key] if key in contents.tensors else contents.load_object(key)
    optimizer = tree["optimizer"]
    groups = [group for _, group in sorted(optimizer["param_groups"].items())]
    return {"state": optimizer.get("state", {}), "param_groups": groups}
