"""The Hugging Face Trainer: its arguments, with the DeepSpeed JSON or Accelerate YAML that they name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern, occurs
from cfgx.schemas.front_ends import TRL_CONFIGS

if TYPE_CHECKING:
    from cfgx.base.files import Source
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

SCHEMA = "huggingface"
SURE = 92
"""Above DeepSpeed, whose launcher and config a Trainer job uses too."""
OF_A_FRONT_END = 96
"""Above Megatron, some of whose names a front end may have borrowed."""

# Scripts with a loop of their own have borrowed these names.
_BORROWED = lazy_pattern(
    r"per_(?:device|gpu)_(?:train|eval)_batch_size|gradient_(?:accumulation_steps|checkpointing)"
    r"|learning_rate|lr_scheduler_type|num_train_epochs|output_dir|max_steps|max_grad_norm|model_name_or_path"
)
_OWN = lazy_pattern(
    r"do_train|(?:save|eval|evaluation|logging)_strategy|warmup_ratio|save_total_limit|fsdp(?:_config)?|tf32"
    r"|dataloader_num_workers|overwrite_output_dir|ddp_timeout|logging_steps|save_steps|optim|warmup_steps"
)
_NOT_OURS = lazy_pattern(
    r"num_warmup_steps|max_train_steps|checkpointing_steps|with_tracking|zero_stage|deepspeed_config|plugin"
    r"|train_batch_size|micro_batch_size|lr_warmup_steps"
)
_PADDLES_OR_DEEPSPEEDS = lazy_pattern(r"sharding|\w+_parallel_degree|scale_loss|zero_optimization")
_OF_A_CONFIG = ("zero_optimization", "train_batch_size")
_PARSES = lazy_pattern(r"\bHfArgumentParser\b|\bTrlParser\b|\b\w*TrainingArguments\b")
_OWN_PARSER = lazy_pattern(
    r"""["']--(?:per_\w+_train_batch_size|learning_rate)["']|\b(?:argparse\.)?ArgumentParser\("""
    r"|@(?:click|hydra)\.|\b(?:fire\.Fire|tyro\.cli|typer\.run)\(|\bflags\.DEFINE_"
)
_BUILDS_TRAINER = lazy_pattern(r"\b(?<!class )(\w*Trainer)\(")
_LONGEST_STUB = 200  # lines
CONSTRUCTORS = ("TrainingArguments", "Seq2SeqTrainingArguments", *TRL_CONFIGS)
CONSTRUCTS = lazy_pattern(rf"(?<!class )\b(?:{'|'.join(CONSTRUCTORS)})\(")


def detect(job: Job) -> int:
    if job.form and job.kind == "json":  # its logged arguments
        return 100
    text = job.source.text
    if job.kind == "python":
        return SURE if _builds_arguments(text) else 0
    if job.kind in ("yaml", "json", "flags") and _is_a_front_ends(job):
        return OF_A_FRONT_END
    if job.kind in ("yaml", "json"):
        return SURE if is_accelerate_config(text) else score_document(text)
    if job.kind == "flags":
        return _score(re.findall(r"(?<![\w-])--([\w-]+)", text))
    return max((launch_score(job, launch) for launch in job.launches), default=0)


def _is_a_front_ends(job: Job) -> bool:
    from cfgx.translator.huggingface.launches import front_end_of

    signs = front_end_of(job, None)
    return signs is not None and signs.dialect == SCHEMA


def _builds_arguments(text: str) -> bool:
    # Every Python file of a repository comes here, and a plain search is far quicker than a pattern.
    if ("transformers" not in text and "trl" not in text) or not any(name in text for name in CONSTRUCTORS):
        return False
    return bool(CONSTRUCTS.search(text) and re.search(r"\b(?:transformers|trl)\b", text))


def is_accelerate_config(text: str) -> bool:
    return bool(re.search(r"""(?m)^(?:\{?\s*")?distributed_type"?\s*:""", text))


def score_document(text: str) -> int:
    """How surely a YAML or JSON holds the Trainer's arguments."""
    if text.lstrip().startswith("{"):
        names = re.findall(r'"(\w+)"\s*:', text)
        # A config that the arguments hold is not theirs to be judged by.
        holds_one = re.search(r'"deepspeed"\s*:\s*\{', text)
        return _score(name for name in names if not holds_one or name not in _OF_A_CONFIG)
    names = re.findall(r"(?m)^(\w+):", text)
    # LLaMA-Factory's files for Megatron mix in its names, and are still no file that Megatron reads.
    return _score(names) and (OF_A_FRONT_END if "model_name_or_path" in names else SURE)


def launch_score(job: Job, launch: Launch) -> int:
    from cfgx.translator.huggingface.launches import argument_file, front_end_of, last_known_text

    if "paddle" in launch.launcher or "no_trainer" in launch.script.shown:
        return 0
    by_launcher = 60 if launch.launcher == "accelerate" else 0
    if signs := front_end_of(job, launch):
        return OF_A_FRONT_END if signs.dialect == SCHEMA else 0
    words = [word.prefix for word in launch.arguments]
    score = _score(word[2:].partition("=")[0] for word in words if word.startswith("--"))
    if not score and (found := argument_file(job, launch)):
        score = score_document(last_known_text(job, launch, found[0]))
    script = job.script(launch)
    # DeepSpeed's own flag of this name takes no file. That is too little to detect the Trainer by.
    config = launch.argument("--deepspeed")
    possible = by_launcher or (30 if config is not None and config.parts else 0)
    if script is None:
        return score or (SURE if _leaves_auto_to_trainer(job, launch) else possible)
    if "paddle" in script.text or "deepspeed.initialize(" in script.text or _has_own_trainer(job, script):
        return by_launcher
    if occurs(_PARSES.pattern, script.text) or occurs(CONSTRUCTS.pattern, script.text):
        if not score and not re.search(r"Trainer\b", script.text):
            return 0
        if score or CONSTRUCTS.search(script.text) or (possible and _BUILDS_TRAINER.search(script.text)):
            return SURE
        return SURE if _leaves_auto_to_trainer(job, launch) else 50
    if loops_on_accelerate(script.text):
        return possible or 30
    return possible if _trains_by_itself(script.text) else score or possible


def _leaves_auto_to_trainer(job: Job, launch: Launch) -> bool:
    """`--deepspeed FILE`, where the file has "auto" values and some flag is one of the Trainer's."""
    from cfgx.translator.huggingface.launches import last_known_text

    word = launch.argument("--deepspeed")
    flags = (each.prefix[2:].partition("=")[0] for each in launch.arguments if each.prefix.startswith("--"))
    names = [name.replace("-", "_") for name in flags]
    if word is None or any(map(_NOT_OURS.fullmatch, names)):
        return False
    if not any(_OWN.fullmatch(name) or _BORROWED.fullmatch(name) for name in names):
        return False
    return '"auto"' in last_known_text(job, launch, word)


def _has_own_trainer(job: Job, script: Source) -> bool:
    """Whether every trainer that the script builds is a class of the project that extends nothing."""
    names = set(_BUILDS_TRAINER.findall(script.text))
    for name in names:
        module = re.search(rf"(?m)^\s*from ([\w.]+) import (?:\([^)]*|.*)\b{name}\b", script.text)
        folder, path = os.path.dirname(script.path), module[1].strip(".").replace(".", "/") if module else ""
        paths = (os.path.normpath(os.path.join(folder, up, f"{path}.py")) for up in (".", "..", "../.."))
        home = next(filter(None, map(job.files.read, paths)), None) if module else script
        if home is None or not re.search(rf"(?m)^class {name}(?:\((?:object)?\))?:", home.text):
            return False
        if set(_BUILDS_TRAINER.findall(home.text)) - names:  # It may wrap the library's.
            return False
    return bool(names)


def loops_on_accelerate(code: str) -> bool:
    return "Accelerator(" in code and "accelerator.backward(" in code


def _trains_by_itself(code: str) -> bool:
    """A script that names no Trainer is believed to use one only where it just hands over to other code."""
    has_loop = ".backward(" in code or code.count("\n") > _LONGEST_STUB
    return occurs(_OWN_PARSER.pattern, code) or (has_loop and "Trainer(" not in code)


def _score(names: Iterable[str]) -> int:
    spelled = {name.replace("-", "_") for name in names}
    own, borrowed = (sum(bool(kind.fullmatch(name)) for name in spelled) for kind in (_OWN, _BORROWED))
    batch = "per_device_train_batch_size" in spelled
    if any(map(_PADDLES_OR_DEEPSPEEDS.fullmatch, spelled)):
        return 0
    if any(map(_NOT_OURS.fullmatch, spelled)) and not (batch and own >= 3):
        return 0
    borrowed += len(spelled & {"bf16", "fp16", "deepspeed"}) if batch else 0
    if (batch and own + borrowed >= 2) or (own >= 2 and borrowed >= 3):
        return SURE
    return SURE if "do_train" in spelled and spelled >= {"output_dir", "model_name_or_path"} else 0
