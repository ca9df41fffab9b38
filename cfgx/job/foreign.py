"""Recognises the jobs of frameworks that cfgx does not read. They share names with those that it does."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import occurs
from cfgx.base.values import Position

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

NEOX, NEMO, TITAN, LIGHTNING = "GPT-NeoX", "NeMo", "torchtitan", "Lightning"
_CONFIGS = (".yaml", ".yml", ".toml")
_NEOX_KEYS = {
    "pipe_parallel_size", "pos_emb", "no_weight_tying", "gpt_j_residual", "output_layer_parallelism",
    "checkpoint_factor", "keep_last_n_checkpoints", "synchronize_each_layer",
    "checkpoint_validation_with_forward_pass",
}  # fmt: skip
_LIGHTNING_KEYS = {
    "accelerator", "devices", "num_nodes", "accumulate_grad_batches", "gradient_clip_val", "max_epochs",
    "val_check_interval", "log_every_n_steps", "limit_val_batches", "check_val_every_n_epoch", "strategy",
}  # fmt: skip
_OF_COMMAND = (
    (NEOX, r"(?:^|[/ ])deepy\.py "),
    (TITAN, r"(?:^|[/ ])torchtitan[./](?:[\w./]*[./])?train\b| --job\.config[_-]file\b"),
    (
        NEMO,
        r"(?:^|/)(?:nemo llm|automodel (?:pretrain|finetune)) | \+{0,2}exp_manager\.\w+="
        r"|(?i:nemo)/examples/\S+\.py ",
    ),
    (
        LIGHTNING,
        r"(?:^|/)(?:litgpt (?:pretrain|finetune)|(?:fabric|lightning) run )"
        r"| (?:--|\+{0,2})trainer\.(?:devices|accelerator|num_nodes|accumulate_grad_batches)[= ]",
    ),
)
_OWN_TRAINING = (
    r"deepspeed\.initialize\(|\bBooster\(|colossalai\.initialize\(|TrainingArguments\b"
    r"|\b(?:SFT|DPO|GRPO)Config\b"
)
_IMPORTS = r"(?m)^[ \t]*(?:from|import) +"
_NEMO = r"nemo(?:(?:\.| import )(?:collections|lightning|core)|_automodel)\b"
_LIGHTNING = r"(?:pytorch_lightning|lightning)\b"


def refusal(framework: str, position: Position) -> CfgxError:
    return CfgxError(
        "unsupported-job",
        f"this is a {framework} job, which cfgx does not read",
        position,
        "cfgx reads jobs of Megatron-LM, DeepSpeed, ColossalAI, the Hugging Face Trainer and Paddle. If this "
        "job has a separate DeepSpeed JSON, you can give that file alone.",
    )


def refusal_of_file(job: Job) -> CfgxError | None:
    if job.form:  # GPT-NeoX prints its arguments as Megatron does.
        is_neox = len(_NEOX_KEYS.intersection(job.form.logged or ())) >= 2
        return refusal(NEOX, Position(job.source.path)) if is_neox else None
    framework = _of_code(job.source.text) if job.kind == "python" else None
    if job.kind != "shell" and not job.source.path.endswith(".py"):
        framework = framework or _of_config(job.source.text)
    return None if framework is None else refusal(framework, Position(job.source.path))


def refusal_of_script(job: Job) -> CfgxError | None:
    """For the first command of a launch script that starts such a job."""
    for command in job.shell.commands:
        if framework := _of_words([word.shown for word in command.words]):
            return refusal(framework, command.position)
    return next(filter(None, (refusal_of_launch(job, launch) for launch in job.launches)), None)


def refusal_of_launch(job: Job, launch: Launch) -> CfgxError | None:
    words = [launch.script.shown, *(word.shown for word in launch.arguments)]
    script = None if launch.is_module else _read(job, job.shell.locate(launch.script, launch.folder))
    framework = _of_code(script.text) if script else None
    if not (script and occurs(_OWN_TRAINING, script.text)):
        framework = framework or _of_words(words)
        for word in launch.arguments:
            if framework is None and word.shown.endswith(_CONFIGS):
                name = word.after(word.prefix.find("=") + 1) if word.prefix.startswith("-") else word
                config = _read(job, job.shell.locate(name, launch.folder))
                framework = _of_config(config.text) if config else None
    return None if framework is None else refusal(framework, launch.position)


def _read(job: Job, path: str | None) -> Source | None:
    """Looking at a file here does not make it a part of the job."""
    try:
        return job.files.replaced({}).read(path) if path else None
    except CfgxError:
        return None


def _of_words(words: list[str]) -> str | None:
    from cfgx.syntax.shell.wrappers import STARTS_NO_PYTHON

    if posixpath.basename(words[0]) in STARTS_NO_PYTHON:
        return None
    line = " ".join(words) + " "
    return next((name for name, pattern in _OF_COMMAND if re.search(pattern, line)), None)


def _of_code(text: str) -> str | None:
    # Every Python file of a repository comes here, and a plain search is far quicker than a pattern.
    if not any(word in text for word in ("neox_arguments", "nemo", "torchtitan", "lightning")):
        return None
    if re.search(rf"{_IMPORTS}megatron\.neox_arguments\b", text):
        return NEOX
    if occurs(_OWN_TRAINING, text):
        return None
    if re.search(rf"{_IMPORTS}{_NEMO}", text) and re.search(r"Trainer|[rR]ecipe|llm\.", text):
        return NEMO
    if re.search(rf"{_IMPORTS}torchtitan\b", text) and re.search(r"JobConfig|ConfigManager|Trainer", text):
        return TITAN
    starts = re.search(r"\b(?:Trainer|Fabric|LightningCLI)(?:\.from_argparse_args)?\(", text)
    return LIGHTNING if starts and re.search(_IMPORTS + _LIGHTNING, text) else None


def _of_config(text: str) -> str | None:
    if "[training]" in text and re.search(r"(?m)^\[(?:job|parallelism|activation_checkpoint)\]", text):
        return TITAN
    if not re.search(
        r"pipe.parallel|pos.emb\b|train.iters|trainer|exp_manager|nemo|lightning|-mixed|-true", text
    ):
        return None
    keys = {
        name.replace("-", "_") for name in re.findall(r"""(?m)(?:^|[{,])[ \t]*["']?([\w-]++)["']?:""", text)
    }
    is_neox = (
        len(keys & _NEOX_KEYS) >= 2
        or keys >= {"pipe_parallel_size", "model_parallel_size"}
        or keys >= {"train_iters", "train_micro_batch_size_per_gpu"}
    )
    if is_neox and "model_type" not in keys:
        return NEOX
    if re.search(r"(?m)^exp_manager:|_target_: *[\"']?nemo(?:_\w+)?\.", text):
        return NEMO
    has_trainer = re.search(r"(?m)^(?:trainer|lightning):", text) and len(keys & _LIGHTNING_KEYS) >= 2
    if has_trainer and keys >= {"micro_batch_size", "global_batch_size", "tensor_model_parallel_size"}:
        return NEMO
    names_it = re.search(rf"(?:_target_|class_path): *[\"']?{_LIGHTNING}", text)
    is_litgpt = re.search(r"(?m)^precision: *[\"']?\w+-(?:mixed|true)", text) and "devices" in keys
    return LIGHTNING if has_trainer or names_it or is_litgpt else None
