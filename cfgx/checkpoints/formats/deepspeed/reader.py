"""Reads what `save_checkpoint` wrote at any ZeRO stage, and universal checkpoints."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ...errors import not_whole, unsupported
from ...state import JobFacts, Omission, Progress, RunState
from ...storage.files import reading
from . import files
from .layer_names import as_model
from .model_states import Model, is_piped, read_model
from .optimizers import Optimized
from .scaler import loss_scale, scaler_settings, torch_loss_scale

_STEP_FOLDER = re.compile(r"(?:step-|global_step)(\d+)")
_EXPERT_FILE = re.compile(r"(?:layer_\d+_)?expert_\d+_mp_rank_.*|expp_rank_\d+_mp_rank_.*")
_EXPERT_KEYS = ("num_experts", "ds_autoep_layers")
# In its warm-up, a 1-bit optimizer's state has Adam's names and another meaning.
_COMPRESSED = ("onebitadam", "zerooneadam", "onebitlamb")
_KINDS: dict[str | None, Literal["adam", "sgd"]] = {"adam": "adam", "sgd": "sgd"}
_SETTINGS = {
    "batch.micro": "train_micro_batch_size_per_gpu",
    "batch.accumulation": "gradient_accumulation_steps",
    "optimizer.clip_norm": "gradient_clipping",
}


def locate(folder: Path) -> Path | None:
    if _is_step(folder):
        return folder
    tags = []
    for path in (folder / files.LATEST, folder / files.LATEST_UNIVERSAL):
        if path.is_file():
            with reading(path):
                tags.append(folder / path.read_text().strip())
    if tags:
        # The step that was converted to a universal checkpoint may be gone.
        if found := next((tag for tag in tags if tag.is_dir() and tag != folder), None):
            return found
        raise not_whole(tags[0], "the folder of the latest step is missing")
    steps = sorted(files.matching(folder, _STEP_FOLDER), key=lambda found: int(found[1]))
    return locate(folder / steps[-1][0]) if steps and (folder / steps[-1][0]).is_dir() else None


def _is_step(folder: Path) -> bool:
    has_ranks = files.matching(folder, files.MODEL_FILE) or files.matching(folder, files.OPTIMIZER_FILE)
    return bool(has_ranks) or (folder / files.UNIVERSAL / files.SHARED_STATE).exists()


def read(folder: Path, job: JobFacts) -> RunState:
    path = files.first_model_file(folder)
    saved = files.load_dict(path)
    _check_supported(folder, saved)
    model = read_model(path, saved, job)
    optimized = model.optimized
    state = RunState(
        "deepspeed universal" if model.is_universal else "deepspeed",
        folder,
        model.parameters,
        model.buffers,
        model.tied,
        progress=_progress(saved, optimized),
        layout=model.layout,
        settings=_settings(saved, model),
        omissions=_omissions(saved, model),
    )
    state = _with_optimizer(state, path, saved, optimized)
    return as_model(state) if is_piped(saved) or model.is_universal else state


def _check_supported(folder: Path, saved: dict[str, Any]) -> None:
    lists_experts = any(isinstance(saved.get(key), list) and saved[key] for key in _EXPERT_KEYS)
    if lists_experts or files.matching(folder, _EXPERT_FILE):
        message = "it has DeepSpeed's MoE layers, whose experts cfgx does not read"
        raise unsupported(folder, message, "A model that holds all its experts on each rank can be read.")
    if (folder / "offloaded_tensors").exists():
        message = "its optimizer's state is in the swap files of NVMe offload, which cfgx does not read"
        raise unsupported(folder, message, "Save a checkpoint with the optimizer offloaded to the CPU.")


def _with_optimizer(state: RunState, path: Path, saved: dict[str, Any], optimized: Optimized) -> RunState:
    stated = str(files.section(saved, "optimizer").get("type"))
    kind, refusal = stated if stated.lower() in _COMPRESSED else optimized.kind, optimized.refusal
    if kind and kind not in _KINDS:
        hint = (
            "cfgx converts only the optimizer state of Adam and SGD. Use --weights-only to convert only "
            "the weights."
        )
        refusal = unsupported(path, f"its optimizer is {kind}", hint)
    if refusal is None:
        return replace(state, optimizer=_KINDS.get(kind), groups=optimized.groups)
    for slots in state.parameters.values():
        for slot in slots.keys() - {"weight", "master"}:
            del slots[slot]
    omissions = [*state.omissions, Omission("optimizer state", refusal.finding.message, True)]
    return replace(state, refusal=refusal, omissions=omissions)


def _progress(saved: dict[str, Any], optimized: Optimized) -> Progress:
    step = saved["global_steps"]
    updates = step - saved.get("skipped_steps", 0)
    scheduler = saved["lr_scheduler"] if isinstance(saved.get("lr_scheduler"), dict) else {}
    moves = _first_count(
        [scheduler.get("last_epoch"), scheduler.get("last_batch_iteration", -2) + 1, updates]
    )
    # Under AutoTP the engine counts a sample once for each tensor rank.
    repeats = files.section(saved, "tensor_parallel").get("autotp_size") or 1
    samples = saved["global_samples"] // repeats if saved.get("global_samples") else None
    counted = max(optimized.steps, default=0) if optimized.kind == "adam" else None
    scale = loss_scale(optimized.scaler) or torch_loss_scale(saved.get("scaler"))
    return Progress(step, counted, moves, samples if step else 0, scale)


def _first_count(counts: Sequence[Any]) -> int | None:
    return next((count for count in counts if type(count) is int and count >= 0), None)


def _settings(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    config = files.section(saved)
    stated = {key: config.get(name) for key, name in _SETTINGS.items()}
    settings: dict[str, Any] = {key: value for key, value in stated.items() if type(value) in (int, float)}
    if model.layout.tensor == 1 and type(config.get("train_batch_size")) is int:
        settings["batch.global"] = config["train_batch_size"]
    elif model.layout.data and settings.keys() >= {"batch.micro", "batch.accumulation"}:
        settings["batch.global"] = (
            settings["batch.micro"] * settings["batch.accumulation"] * model.layout.data
        )
    return settings | scaler_settings(model.optimized.scaler)


def _omissions(saved: dict[str, Any], model: Model) -> list[Omission]:
    omissions = list(model.omissions)
    if len(model.optimized.steps) > 1:
        why = (
            "some parameters missed updates, as an unused expert does; all of them continue from the "
            "highest step count"
        )
        omissions.append(Omission("Adam's step of each parameter", why, True))
    if own := [key for key, value in files.client_state(saved).items() if not torch_loss_scale(value)]:
        why = "it is kept only for the DeepSpeed script that saved it"
        omissions.append(Omission(f"client state ({', '.join(map(str, own))})", why))
    return omissions
