"""The keys of ColossalAI's `gpc.config`: those that the library reads, and the conventions of scripts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from scripts.schema_extraction import signatures
from scripts.schema_extraction.program import Program, type_of
from scripts.schema_extraction.tables import Entry

_LOOKUP = re.compile(
    r"gpc\.config\.(?!get\b)(\w+)|gpc\.config\.get\(\s*['\"](\w+)|attr\(gpc\.config,\s*['\"](\w+)"
    r"|['\"](\w+)['\"] in gpc\.config\b"
)
_INITIALIZE_LOOKUP = re.compile(r"\bconfig\.get\(\s*['\"](\w+)['\"](?:,\s*(True|False))?")

# Key -> default, or -> type where there is none. A release has a key if it looks up the first part.
_LIBRARY: dict[str, Any] = {
    "parallel": dict,
    "parallel.pipeline": 1,
    "parallel.pipeline.size": 1,
    "parallel.tensor": dict,
    "parallel.tensor.size": 1,
    "parallel.tensor.mode": str,
    "parallel.tensor.depth": int,
    "fp16": dict,
    "fp16.mode": object,
    "fp16.init_scale": 65536.0,
    "fp16.enabled": True,
    "zero": dict,
    "zero.model_config": dict,
    "zero.optimizer_config": dict,
    "clip_grad_norm": 0.0,
    "gradient_accumulation": int,
    "gradient_handler": list,
    "torch_ddp": dict,
    "cudnn_benchmark": False,
    "cudnn_deterministic": False,
    "NUM_MICRO_BATCHES": int,
    "model": dict,
    "model.num_chunks": int,
    "TENSOR_SHAPE": list,
    "SEQ_LENGTH": int,
    "GLOBAL_BATCH_SIZE": int,
    "HIDDEN_SIZE": int,
    "max_ep_size": int,
    # Handed to apex.
    "fp16.opt_level": "O1",
    "fp16.cast_model_type": object,
    "fp16.patch_torch_functions": bool,
    "fp16.keep_batchnorm_fp32": object,
    "fp16.master_weights": bool,
    "fp16.loss_scale": object,
    "fp16.cast_model_outputs": object,
    "fp16.num_losses": 1,
    "fp16.verbosity": 1,
    "fp16.min_loss_scale": float,
    "fp16.max_loss_scale": 16777216.0,
    "fp16.dynamic_grad_scale": True,
}
# Sections that become a constructor's keywords: the class, and how many leading arguments are not the user's.
_CONSTRUCTORS = (
    ("fp16", "amp.naive_amp.grad_scaler", "DynamicGradScaler", 0),
    ("fp16", "amp.naive_amp._fp16_optimizer", "FP16Optimizer", 2),
    ("zero.model_config", "zero.sharded_model", "ShardedModelV2", 1),
    ("zero.optimizer_config", "zero.sharded_optim", "ShardedOptimizerV2", 2),
)
_CONVENTIONS: dict[str, Any] = {
    **dict.fromkeys(
        (
            "BATCH_SIZE",
            "MICRO_BATCH_SIZE",
            "NUM_EPOCHS",
            "WARMUP_EPOCHS",
            "WARMUP_STEPS",
            "TRAIN_ITERS",
            "DECAY_ITERS",
            "EVAL_ITERS",
            "EVAL_INTERVAL",
            "SEQ_LEN",
            "SEED",
            "VOCAB_SIZE",
            "DEPTH",
            "NUM_LAYERS",
            "NUM_HEADS",
            "NUM_ATTENTION_HEADS",
            "MLP_RATIO",
            "NUM_CLASSES",
            "IMG_SIZE",
            "PATCH_SIZE",
            "NUM_CHUNKS",
            "PIPELINE",
            "TENSOR_PARALLEL",
            "TENSOR_PARALLEL_SIZE",
            "TOTAL_BATCH_SIZE",
            "SUMMA_DIM",
            "CHECKPOINT_INTERVAL",
        ),
        int,
    ),
    **dict.fromkeys(
        ("LEARNING_RATE", "LR", "MIN_LR", "WEIGHT_DECAY", "WARMUP_FRACTION", "MOMENTUM", "DROP_RATE"), float
    ),
    **dict.fromkeys(
        (
            "DATA_PATH",
            "LOG_PATH",
            "LOG_NAME",
            "OUTPUT_DIR",
            "VOCAB_FILE_PATH",
            "TENSOR_PARALLEL_MODE",
            "MODE",
        ),
        str,
    ),
    **dict.fromkeys(("CHECKPOINT", "ADD_BINARY_HEAD", "model.checkpoint"), bool),
    **dict.fromkeys(("optimizer", "lr_scheduler", "loss", "loss_fn", "dataset", "dali", "logging"), dict),
    "optimizer.type": object,
    "optimizer.lr": float,
    "optimizer.weight_decay": float,
    "optimizer.betas": list,
    "optimizer.eps": float,
    "model.type": object,
    "model.dtype": object,
    "hooks": list,
}
_IGNORED: dict[str, Any] = {
    "parallel.data": int,
    "gradient_clipping": float,
    "clip_grad": float,
    "bf16": dict,
}
_DETAILS: dict[str, dict[str, Any]] = {
    "parallel.pipeline": {"type": "int|section"},
    "parallel.tensor.mode": {"choices": [None, "1d", "2d", "2.5d", "3d", "sequence"]},
    "fp16.mode": {"choices": [None, "AMP_TYPE.TORCH", "AMP_TYPE.APEX", "AMP_TYPE.NAIVE"]},
    "fp16.clip_grad_norm": {"marks": ("ignored",)},
    "torch_ddp": {"marks": ("library", "free-form")},
    "model": {"marks": ("library", "free-form")},
}


def from_source(program: Program) -> list[Entry]:
    texts = [program.tree.read(path) or "" for path in program.tree.containing("gpc.config", "colossalai/")]
    read = {"parallel", *("".join(groups) for text in texts for groups in _LOOKUP.findall(text))}
    initialize = program.tree.read("colossalai/legacy/initialize.py") or program.tree.read(
        "colossalai/initialize.py"
    )
    switches = dict(_INITIALIZE_LOOKUP.findall(initialize or ""))
    library = {key: default for key, default in _LIBRARY.items() if key.split(".")[0] in {*read, *switches}}
    library |= {key: text == "True" for key, text in switches.items() if text and key in library}
    entries = [
        *(_declared(key, default, "library") for key, default in library.items()),
        *_constructor_keys(program),
        *(_declared(key, default, "convention") for key, default in _CONVENTIONS.items()),
        *(_declared(key, default, "ignored") for key, default in _IGNORED.items()),
    ]
    return [entry._replace(**_DETAILS.get(entry.spellings[0], {})) for entry in entries]


def _constructor_keys(program: Program) -> Iterator[Entry]:
    for section, module, name, skip in _CONSTRUCTORS:
        homes = (
            f"colossalai.legacy.{module}",
            f"colossalai.{module}",
            f"colossalai.{module}".replace("zero", "zero.legacy"),
        )
        if found := next(filter(None, (program.find(home, name) for home in homes)), None):
            for entry in list(signatures.arguments(program, section, found, skip))[1:]:
                yield entry._replace(position=None, marks=("library", *entry.marks))


def _declared(key: str, default: Any, mark: str) -> Entry:
    if default is dict:
        return Entry((key,), "section", marks=(mark,) if mark == "library" else (mark, "free-form"))
    if isinstance(default, type):
        return Entry((key,), "any" if default is object else default.__name__, marks=(mark,))
    return Entry((key,), type_of(default), default, marks=(mark,))
