"""PaddleNLP's pretraining programs and its Trainer, and PaddleFormers. A source only."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfgx.base.files import Source
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

FILE_SUFFIXES = (".json", ".yaml", ".yml")
PRETRAINING_FLAGS = frozenset({
    "max_lr", "warmup_rate", "grad_clip", "dp_degree", "mp_degree", "pp_degree", "sharding_degree", "use_amp",
    "use_sharding", "use_recompute", "use_pure_fp16", "micro_batch_size", "global_batch_size",
    "local_batch_size", "max_seq_len", "logging_freq",
})  # fmt: skip
TRAINER_FLAGS = frozenset({"per_device_train_batch_size", "gradient_accumulation_steps"})
_DEGREES = frozenset({"dp_degree", "mp_degree", "pp_degree", "sharding_degree", "use_sharding"})
# The Hugging Face Trainer has these too.
_USUAL = frozenset({
    "do_train", "output_dir", "learning_rate", "max_steps", "num_train_epochs", "warmup_ratio",
    "logging_steps", "per_device_eval_batch_size", "model_name_or_path",
})  # fmt: skip
_OWN = (
    r"(?:sharding|tensor|pipeline|sep)_parallel_(?:degree|config)|sharding_parallel_size|virtual_pp_degree"
    r"|eval_with_do_generation|amp_master_grad|unified_checkpoint|scale_loss|continue_training"
    r"|distributed_dataloader|fuse_attention_qkv"
    r"|use_fused_rms_norm|enable_auto_parallel|train_dataset_prob|tensorwise_offload_optimizer"
)
_OWN_VALUES = r"""(?i)(?:sharding["' :=]+stage[123]|report_to["' :=\[]+visualdl|\bdevice["' :=]+gpu\b)"""
# Any one of these could be a script's own argument.
_HINTS = frozenset({
    "sharding", "recompute", "fp16_opt_level", "do_export", "min_learning_rate", "dataset_name_or_path",
    "src_length", "eval_with_do_generation", "zero_padding", "minimum_eval_times", "input_dir", "device",
})  # fmt: skip
_FOREIGN = frozenset({"deepspeed", "fsdp", "gradient_checkpointing", "finetuning_type", "num_layers"})
_TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_IMPORTS = r"(?m)^[ \t]*(?:from|import) paddle(?:nlp|formers)?\b"


def detect(job: Job) -> int:
    text = job.source.text
    if job.kind == "python":
        return 60 if "gradient_merge" in text and re.search(_IMPORTS, text) else 0
    if job.kind == "shell":
        return max((likeness(job, launch) for launch in job.launches), default=0)
    if job.kind == "json" and '"run_cmd"' in text:  # the auto-tuner's search space, which names arguments
        return 0
    return _score(_names_in(text), text, on_paddle=False)


def likeness(job: Job, launch: Launch) -> int:
    """How surely a launch starts such a job, from 0 to 100."""
    on_paddle = "paddle" in launch.launcher
    if not on_paddle and launch.launcher not in ("python", "mpirun", "srun"):
        return 0
    if any(word.shown in _TORCH_LAUNCHERS for word in launch.arguments):  # a cluster's wrapper around one
        return 0
    text = " ".join(word.shown for word in launch.arguments)
    if found := argument_file(job, launch):
        text += f"\n{found.text}"
    elif on_paddle and names_file(launch):
        return 100
    names = _names_in(text)
    if not on_paddle and (names & TRAINER_FLAGS or len(names & PRETRAINING_FLAGS) > 2):
        script = job.script(launch)
        on_paddle = bool(script and re.search(_IMPORTS, script.text))
    return _score(names, text, on_paddle=on_paddle)


def names_file(launch: Launch) -> bool:
    """Whether the launch begins with a file of arguments, whether or not that can be found."""
    words = [launch.script, *launch.arguments[:1]]
    return any(word.shown.endswith(FILE_SUFFIXES) and not word.prefix.startswith("-") for word in words)


def argument_file(job: Job, launch: Launch) -> Source | None:
    for word in (launch.script, *launch.arguments[:1]) if names_file(launch) else ():
        if word.shown.endswith(FILE_SUFFIXES):
            if written := launch.written_file(word):
                return written.source if written.unknown is None else None
            path = job.shell.locate(word, launch.folder)
            return job.files.read(path) if path else None
    return None


def is_trainer(names: Iterable[str]) -> bool:
    stated = set(names)
    return bool(stated & TRAINER_FLAGS) or not stated & {"micro_batch_size", "max_lr", "warmup_rate"}


def _names_in(text: str) -> set[str]:
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    found = re.findall(r"""(?m)--(\w+)|(?:^|[{,])[ \t]*["']?(\w+)["']?[ \t]*:""", code)
    return {flag or key for flag, key in found}


def _score(names: set[str], text: str, *, on_paddle: bool) -> int:
    flags = len(names & PRETRAINING_FLAGS)
    if not is_trainer(names):
        if on_paddle:
            return 100 if flags + len(names & {"input_dir", "model_type", "min_lr"}) > 2 else 0
        return 96 if flags > 3 and "model_type" in names and names & (_DEGREES | {"max_lr"}) else 0
    if not names & (TRAINER_FLAGS | {"do_train", "sharding"}) or "batch_size" in names:
        return 0
    if on_paddle:
        return 100 if names & TRAINER_FLAGS or len(names & _USUAL) > 2 else 0
    if names & _FOREIGN or not names & TRAINER_FLAGS:
        return 0
    own = any(re.fullmatch(_OWN, name) for name in names) or bool(re.search(_OWN_VALUES, text))
    own = own or names >= {"recompute", "fp16_opt_level"} or "paddle" in text.lower()
    hints = len(names & _HINTS)
    return 98 if (own and (hints or len(names & _USUAL) > 1)) or hints > 2 else 0
