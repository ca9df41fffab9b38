"""`CUDA_DEVICE_MAX_CONNECTIONS` has the wrong value for this job.

Before Blackwell, tensor and context parallelism require the value 1, and both kinds of FSDP reject that
value. If the script does not set the variable, the finding is a warning, because the container or your shell
may set it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.base.findings import Severity
from cfgx.base.values import Unknown
from cfgx.checks.rule import Example, Problem
from cfgx.checks.rules.megatron._examples import script
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import CP, TP, MegatronView, megatron_rule
from cfgx.frameworks import megatron
from cfgx.frameworks import megatron_refusals as refusals

_NAME = "CUDA_DEVICE_MAX_CONNECTIONS"
_FSDP = "--use-megatron-fsdp | --use-custom-fsdp | --use-torch-fsdp2"
_JOB = script("--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights")
_BLACKWELL = ("b1", "b2", "b3", "gb")


@megatron_rule(
    "error",
    Example("train.sh", f"export {_NAME}=1\n{_JOB}", _JOB, "megatron@0.21.0"),
    settings=(TP, CP, "--use-megatron-fsdp", "--use-torch-fsdp2"),
)
def check(view: MegatronView) -> Iterator[Problem]:
    word = view.line.environment.get(_NAME)
    if view.line.launch is None or (word and (isinstance(word.value, Unknown) or word.condition is not None)):
        return
    if fsdp := holds(view, _FSDP):
        if word and word.value == "1" and view.does(refusals.FSDP_REFUSES_ONE_CONNECTION):
            message = f"{view.spelled(fsdp[0])} rejects {_NAME}=1"
            yield Problem(
                message,
                word.position,
                "Do not set this variable.",
                severity=view.certainty(refusals.FSDP_REFUSES_ONE_CONNECTION),
            )
        return
    if (word and word.value == "1") or view["--overlap-moe-expert-parallel-comm"]:
        return
    gpu, recent = view.subject.hardware.gpu, view.does(megatron.CONNECTIONS_DEPEND_ON_GPU)
    if recent and gpu is not None and gpu.name.lower().startswith(_BLACKWELL):
        return
    causes = holds(view, f"{TP} >1 | {CP} >1" if recent else "--sequence-parallel")
    if not causes or view.certainty(refusals.PARALLELISM_NEEDS_ONE_CONNECTION) != "error":
        return
    message = f"{view.said(causes[0])} needs {_NAME}=1{' before Blackwell' if recent else ''}"
    if word:
        severity: Severity = "warning" if recent and gpu is None else "error"
        yield Problem(f"{message}, not {word.shown:.20}", word.position, "Set it to 1.", severity=severity)
    elif not re.search(r"(?m)^\s*(?:source|\.)\s", view.subject.job.source.text):
        yield view.warn(f"{message}, but the script does not export it", f"Add `export {_NAME}=1`.", *causes)
