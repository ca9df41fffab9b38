"""DeepSpeed's keys: what its config code looks up, and the keys that other code reads from whole sections."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.schemas import releases
from scripts.schema_extraction import signatures
from scripts.schema_extraction.deepspeed_tracer import Part, Tracer
from scripts.schema_extraction.program import Program, type_of
from scripts.schema_extraction.tables import Entry
from scripts.schema_extraction.trees import Installed

_CONFIG = "deepspeed.runtime.config"
_LTD = "data_efficiency.data_routing.random_ltd"
_SAMPLING = "data_efficiency.data_sampling"
_DTYPES = ["fp32", "fp16", "bf16"]

# Sections that the config code hands on unopened: key -> default, or -> type where there is none.
_HANDED_ON: dict[str, dict[str, Any]] = {
    "pipeline": {
        "stages": "auto",
        "partition": "best",
        "seed_layers": False,
        "activation_checkpoint_interval": 0,
    },
    "progressive_layer_drop": {"theta": 1.0, "gamma": 0.001},
    "curriculum_learning": {
        "curriculum_type": str,
        "min_difficulty": int,
        "max_difficulty": int,
        "schedule_type": str,
        "schedule_config": dict,
    },
    "curriculum_learning.schedule_config": {
        "total_curriculum_step": int,
        "difficulty_step": int,
        "root_degree": int,
        "difficulty": list,
        "max_step": list,
    },
    "compression_training.layer_reduction": {
        "keep_number_layer": int,
        "module_name_prefix": str,
        "teacher_layer": list,
        "other_module_name": list,
    },
    f"{_SAMPLING}.curriculum_learning": {"data_cluster_path": str},
    f"{_SAMPLING}.dynamic_batching": {"metrics_path": str},
    _LTD: {
        "total_layer_num": int,
        "random_ltd_layer_num": int,
        "random_ltd_layer_id": list,
        "model_mask_name": str,
        "model_type": str,
        "hidden_state_order": str,
        "micro_batch_size": int,
        "global_batch_size": int,
        "random_ltd_schedule": dict,
        "layer_token_lr_schedule": dict,
    },
    f"{_LTD}.random_ltd_schedule": {
        "min_value": int,
        "max_value": int,
        "schedule_type": str,
        "schedule_config": dict,
    },
    f"{_LTD}.random_ltd_schedule.schedule_config": {"require_steps": int, "seq_per_step": int},
    f"{_LTD}.layer_token_lr_schedule": {
        "enabled": False,
        "total_layer_tokens": int,
        "warmup_type": str,
        "warmup_layer_tokens": int,
    },
}
# The same, for keys that came later than their section: key -> default, and the module that names it.
_LATER = {
    "pipeline.pipe_partitioned": (True, "runtime/config.py"),
    "pipeline.grad_partitioned": (True, "runtime/config.py"),
    "pipeline.use_reentrant": (True, "runtime/pipe/engine.py"),
    "data_parallel_size": (int, "__init__.py"),
    "sequence_parallel_size": (int, "__init__.py"),
}
_FREE_FORM = (
    "amp",
    "optimizer.params",
    "scheduler.params",
    ".different_groups",
    ".curriculum_metrics",
    "autotuning.arg_mappings",
    "autotuning.model_info",
)
# What a lookup without a default does not show.
_DETAILS: dict[str, dict[str, Any]] = {
    **{
        key: {"type": "int"}
        for key in (
            "train_batch_size",
            "train_micro_batch_size_per_gpu",
            "gradient_accumulation_steps",
            "steps_per_print",
            "sequence_parallel_size",
            "activation_checkpointing.number_checkpoints",
            "autotuning.max_train_batch_size",
        )
    },
    **{
        key: {"type": "str"}
        for key in (
            "optimizer.type",
            "scheduler.type",
            "torch_autocast.dtype",
            "flops_profiler.output_file",
            "sparse_attention.mode",
        )
    },
    **{
        key: {"type": "str", "choices": _DTYPES}
        for key in (
            "communication_data_type",
            "seq_parallel_communication_data_type",
            "data_types.grad_accum_dtype",
        )
    },
    "gradient_allreduce_op": {"choices": ["mean", "sum"]},
    "optimizer.legacy_fusion": {"type": "bool", "default": False},
    "torch_autocast.lower_precision_safe_modules": {"type": "list"},
    "data_types.keep_in_fp32_modules": {"type": "str|list"},
    # The stages come from the PipelineModule's constructor.
    "pipeline.stages": {"type": "str|int", "marks": ("ignored",)},
    "pipeline.partition": {"marks": ("ignored",)},
    "pipeline.seed_layers": {"marks": ("ignored",)},
    "quantization.subchannel.dx.stochastic_rounding": {"default": True},
    "quantization.subchannel.dw.stochastic_rounding": {"default": True},
}
# The classes behind each `optimizer.type`: on the GPU, then under offload.
_OPTIMIZERS = {
    "Adam": ("ops.adam:FusedAdam", "ops.adam:DeepSpeedCPUAdam"),
    "AdamW": ("ops.adam:FusedAdam", "ops.adam:DeepSpeedCPUAdam"),
    "Adagrad": ("ops.adagrad:DeepSpeedCPUAdagrad",),
    "Lamb": ("ops.lamb:FusedLamb",),
    "Lion": ("ops.lion:FusedLion", "ops.lion:DeepSpeedCPULion"),
    "OneBitAdam": ("runtime.fp16.onebit.adam:OnebitAdam", "runtime.fp16.onebit_adam:OnebitAdam"),
    "OneBitLamb": ("runtime.fp16.onebit.lamb:OnebitLamb",),
    "ZeroOneAdam": ("runtime.fp16.onebit.zoadam:ZeroOneAdam",),
    "Muon": (),
    "MuAdam": (),
    "MuAdamW": (),
    "MuSGD": (),
}
# Parameters that the engine consumes itself.
_ADAM = {
    "lr": 1e-3,
    "betas": [0.9, 0.999],
    "eps": 1e-8,
    "weight_decay": 0.0,
    "adam_w_mode": True,
    "torch_adam": False,
}
_ENGINE_PARAMS: dict[str, dict[str, Any]] = {
    "Adam": _ADAM,
    "AdamW": _ADAM,
    "Muon": {
        "lr": float,
        "betas": list,
        "eps": float,
        "weight_decay": 0.0,
        "momentum": 0.95,
        "muon_lr": float,
        "adam_lr": float,
        "ns_method": str,
        "adam_w_mode": True,
        "torch_adam": False,
    },
}


def from_source(program: Program) -> list[Entry]:
    tracer = Tracer(program)
    config = program.find(_CONFIG, "DeepSpeedConfig")
    assert config, "this is no DeepSpeed repository"
    for name, arguments in (("__init__", [config, Part("")]), ("_do_warning_check", [config])):
        if method := program.method(config, name):
            tracer.call(method, arguments, {"self._param_dict": Part("")})
    entries = _merge_bf16(tracer.entries)
    for section, keys in _HANDED_ON.items():
        if section in entries:
            entries[section] = Entry((section,), "section")
            for key, default in keys.items():
                entries.setdefault(f"{section}.{key}", _declared(f"{section}.{key}", default))
    for path, (default, file) in _LATER.items():
        text = (program.tree.read(f"deepspeed/{file}") or "").replace("'", '"')
        if f'"{path.rpartition(".")[2]}"' in text:
            entries.setdefault(path, _declared(path, default))
    for path, entry in entries.items():
        if path.endswith(_FREE_FORM) or entry.type == "dict":
            entry = entry._replace(type="section", default=None, marks=("free-form",))
        entries[path] = entry._replace(**_DETAILS.get(path, {}))
    # One helper reads weight quantization's keys a level too high, where they configure nothing.
    kept = [entry for path, entry in entries.items() if not path.startswith("compression_training.shared_")]
    return [*kept, *_optimizer_params(program), *_scheduler_params(program)]


def mark_refused(by_release: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """Mark, in every release that had them, the keys whose presence the installed release refuses."""
    program = Program(Installed())
    refused = set()
    for prefix, name in (
        ("", "_REMOVED_TOP_LEVEL_CONFIG_KEYS"),
        ("zero_optimization.", "_REMOVED_ZERO_CONFIG_KEYS"),
    ):
        if table := program.find(_CONFIG, name):
            refused |= {prefix + key for key in program.value(*table)}

    def marked(entry: Entry) -> Entry:
        others = tuple(mark for mark in entry.marks if mark != "refused")
        return entry._replace(marks=others + ("refused",) * (entry.spellings[0] in refused))

    # The check for a refused key is a lookup too, but does not make it a key of that release.
    latest = releases.latest("deepspeed")
    gone = tuple(f"{path}." for path in refused)
    live = [entry for entry in by_release[latest] if not f"{entry.spellings[0]}.".startswith(gone)]
    return {release: list(map(marked, entries)) for release, entries in (by_release | {latest: live}).items()}


def _declared(path: str, default: Any) -> Entry:
    if isinstance(default, type):
        return Entry((path,), default.__name__)
    return Entry((path,), type_of(default), default)


def _merge_bf16(entries: dict[str, Entry]) -> dict[str, Entry]:
    """`bfloat16` is the first spelling of the `bf16` section."""
    merged = {}
    for path, entry in entries.items():
        if path == "bfloat16":
            merged["bf16"] = entry._replace(spellings=("bf16", path) if "bf16" in entries else (path,))
        elif path.startswith("bfloat16."):
            path = path.replace("bfloat16", "bf16", 1)
            merged[path] = entries.get(path) or entry._replace(spellings=(path,))
        else:
            merged.setdefault(path, entry)
    return merged


def _optimizer_params(program: Program) -> Iterator[Entry]:
    listed = program.find(_CONFIG, "DEEPSPEED_OPTIMIZERS")
    assert listed
    for name, classes in _OPTIMIZERS.items():
        if name.lower() not in program.value(*listed):
            continue
        owner = f"optimizer.params.{name}"
        entries = [
            _declared(f"{owner}.{key}", default) for key, default in _ENGINE_PARAMS.get(name, {}).items()
        ]
        for module, class_name in (reference.split(":") for reference in classes):
            if found := program.find(f"deepspeed.{module}", class_name):
                entries += list(signatures.arguments(program, owner, found, skip=1))[1:]
        yield Entry((owner, owner.lower()), "callable", marks=() if classes else ("free-form",))
        yield from (
            entry._replace(position=None) for entry in entries if entry.spellings != (f"{owner}.deepspeed",)
        )


def _scheduler_params(program: Program) -> Iterator[Entry]:
    for name, definition in program.exports("deepspeed.runtime.lr_schedules").items():
        if program.method(definition, "step") and definition.module.endswith("lr_schedules"):
            yield from signatures.arguments(program, f"scheduler.params.{name}", definition, skip=1)
