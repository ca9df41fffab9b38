"""Megatron-LM, its old releases and Megatron-DeepSpeed: a job is a command line."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cfgx.job.launch.front_ends import MS_SWIFT_MEGATRON, front_end_started

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

_OF_A_FRONT_END = 97
_OWN_FLAGS = {
    "model-parallel-size", "tensor-model-parallel-size", "pipeline-model-parallel-size",
    "expert-model-parallel-size", "context-parallel-size", "train-iters", "train-samples", "lr-decay-style",
    "lr-decay-iters", "lr-decay-samples", "lr-warmup-fraction", "lr-warmup-iters", "lr-warmup-samples",
    "max-position-embeddings", "checkpoint-activations", "recompute-granularity", "use-distributed-optimizer",
    "yaml-cfg", "merge-file",
}  # fmt: skip
# Other programs have these too.
_USUAL_FLAGS = {
    "micro-batch-size", "global-batch-size", "num-layers", "hidden-size", "num-attention-heads", "seq-length",
    "clip-grad", "tokenizer-type", "eval-iters",
}  # fmt: skip


def detect(job: Job) -> int:
    if job.form and job.form.logged:
        return 100
    if is_ms_swift(job):
        return _OF_A_FRONT_END
    if job.kind == "yaml":
        names = re.findall(r"(?m)^[ \t]*[\"']?(?:--)?([\w-]+)[\"']?:", job.source.text)
        score = _score(names)
        return min(score, 40) if score and _is_another_trainers(job.source.text) else score
    if job.kind not in ("shell", "flags"):
        return 0
    code = re.sub(r"(?m)^[ \t]*#.*", "", job.source.text)
    written = _score(re.findall(r"(?<![\w-])--([\w-]+)", code))
    if job.kind == "flags":
        return written or 20
    launched = max((likeness(launch.arguments) for launch in job.launches), default=0)
    return launched or min(written, 40)


def is_ms_swift(job: Job) -> bool:
    """Whether it is a job of ms-swift's `megatron` command, which has a parser of its own."""
    if job.kind in ("yaml", "json", "flags"):
        names = re.findall(r'(?m)(?:^|"|(?<![\w-])--)(\w+)(?:"?:|[ =])', job.source.text)
        return MS_SWIFT_MEGATRON.owns(set(names))
    return job.kind == "shell" and bool(swift_launches(job))


def swift_launches(job: Job) -> list[Launch]:
    def starts_it(launch: Launch) -> bool:
        script = job.script(launch)
        return front_end_started(launch, script.text if script else "") is MS_SWIFT_MEGATRON

    return list(filter(starts_it, job.launches))


def _is_another_trainers(yaml: str) -> bool:
    """Descendants of Megatron, such as GPT-NeoX, keep some of its names among many of their own."""
    from cfgx.translator.megatron.yaml_flags import is_field

    names = set(re.findall(r"(?m)^[ \t]*[\"']?(\w[\w-]*)[\"']?:[ \t]*[^\s{#]", yaml))
    return "MODEL_ARGS" not in yaml and sum(not is_field(name) for name in names) > max(4, len(names) / 4)


def likeness(words: Iterable[Word]) -> int:
    """How surely these arguments are Megatron's, from 0 to 95."""
    return _score(word.prefix[2:].partition("=")[0] for word in words if word.prefix.startswith("--"))


def _score(names: Iterable[str]) -> int:
    spelled = set(names)
    plain = {name.replace("_", "-") for name in spelled}
    own, usual = len(plain & _OWN_FLAGS), len(plain & _USUAL_FLAGS)
    if "yaml-cfg" in plain or own >= 2 or (own and usual >= 2):
        return 95
    return 50 if own or (usual >= 2 and "micro-batch-size" in spelled) else 0
