"""The arguments that Megatron and the Trainer print as they start, behind a logger's or a rank's prefix."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from cfgx.base.files import Source
from cfgx.base.findings import Finding
from cfgx.base.values import Position, Table, Unknown
from cfgx.job.forms.form import Form

_NOISE = r"\x1b\[[0-9;]{0,20}m|\([^()\n]{0,80}pid=[^()\n]{0,80}\)"
"""Colours, and the prefix that Ray and SkyPilot give a line."""
_LEFT_OUT = r"(?:^|\s)(?:\.{3,}|…|x{5,})\s*$"
_DOTTED = r"(?<![\w.])(?:([A-Za-z_]\w*+) \.++|(\w{48,}+) ) ?(.*)"
_OF_MEGATRON = {
    "micro_batch_size",
    "global_batch_size",
    "tensor_model_parallel_size",
    "lr_decay_style",
    "clip_grad",
    "num_attention_heads",
    "seq_length",
    "adam_beta1",
    "hidden_size",
    "train_iters",
}
_OF_EVERY_TRAINER = {
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "deepspeed",
    "fp16",
    "gradient_accumulation_steps",
    "learning_rate",
    "lr_scheduler_type",
    "max_grad_norm",
    "max_steps",
    "num_train_epochs",
    "per_device_train_batch_size",
    "seed",
    "warmup_steps",
    "weight_decay",
}
_OPENING = r"\b\w{0,60}(?:Arguments|Config)\((?=\s*$|output_dir=)"
_PRINTED = r"_n_gpu=|lr_scheduler_type=<?SchedulerType\.|=<?\w+Strategy\.|[Pp]arameters:? +\w+\("
"""What tells a printed object from the Python code that builds it."""
_OPTIMIZERS = {
    "adamw_bnb": "adamw_bnb_8bit",
    "lion": "lion_32bit",
    "paged_adamw": "paged_adamw_32bit",
    "paged_ademamix": "paged_ademamix_32bit",
    "paged_lion": "paged_lion_32bit",
    "rmsprop_8bit": "rmsprop_bnb_8bit",
    "rmsprop_32bit": "rmsprop_bnb_32bit",
}
"""The members of OptimizerNames whose value is not their name."""


def read_megatron_log(source: Source) -> Form | None:
    lines = _lines(source)
    start = next((at for at, line in enumerate(lines) if "--- arguments ---" in line), -1)
    logged, is_cut = Table(), False
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if "-- end of arguments --" in line:
            break
        # DeepSpeed prints its config in the same way.
        if (match := re.search(_DOTTED, line)) and "config.py" not in line[: match.start()]:
            if (name := match[1] or match[2]) not in logged:
                logged.put(name, match[3].strip(), Position(source.path, number))
        else:
            is_cut = is_cut or bool(logged and re.search(_LEFT_OUT, line))
    if len(logged.keys() & _OF_MEGATRON) < (1 if start >= 0 else 3):
        return None
    names = sorted(name.lower() for name in logged)
    is_whole = not is_cut and names[0] < "b" and names[-1] >= "w" and len(names) >= 80
    unseen, findings = _incomplete(source, is_whole)
    findings += _repeated(source, lines, "--- arguments ---")
    return Form("log", source, "flags", findings, logged, unseen)


def read_trainer_log(source: Source) -> Form | None:
    """As the JSON file that gives the same arguments, with each on the line that it has in the log."""
    if not re.search(_PRINTED, source.text):
        return None
    lines = _lines(source)
    openings = [(at, match.end()) for at, line in enumerate(lines) if (match := re.search(_OPENING, line))]
    for start, column in openings[:20] or [(-1, 0)]:
        entries = list(_entries(lines, start, column))
        names = {name for _, name, _ in entries}
        if "learning_rate" in names and len(names & _OF_EVERY_TRAINER) >= 2:
            break
    else:
        return None
    written = [""] * len(lines)
    for at, name, text in entries:
        if name in names and not name.startswith("_") and not re.fullmatch(r"<[A-Z_]+>", text):
            written[at] += f"{json.dumps(name)}: {json.dumps(_trainer_value(text), default=str)}, "
        names.discard(name)
    is_whole = {name for _, name, _ in entries} >= _OF_EVERY_TRAINER and len(entries) >= 45
    is_cut = any(
        re.search(_LEFT_OUT, line) and "=" not in line and len(line) < 12
        for line in lines[entries[0][0] : entries[-1][0]]
    )
    unseen, findings = _incomplete(source, is_whole and not is_cut)
    message = (
        "the log does not show the launcher or the train script, so cfgx assumes that they change nothing"
    )
    hint = "If `accelerate launch` chose DeepSpeed or FSDP, give the launch script instead."
    findings += (Finding("assumed", "info", message, Position(source.path, entries[0][0] + 1), hint),)
    text = "{" + "\n".join(written).rstrip(", \n") + "}\n"
    return Form("log", Source(source.path, text), "json", findings, unseen=unseen)


def python_value(text: str) -> Any:
    """What `str` printed as `text`, as far as the text tells: a string has lost its quotes."""
    if not re.fullmatch(r"None|True|False|-?\d+(?:\.\d+)?(?:e[-+]\d+)?|[\[({'].{0,20000}[\])}']", text):
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _lines(source: Source) -> list[str]:
    return re.sub(_NOISE, "", source.text).split("\n")


def _entries(lines: list[str], start: int, column: int) -> Iterator[tuple[int, str, str]]:
    """The index of each argument's line, its name and its value. Old releases print all on one line."""
    if start >= 0 and (rest := lines[start][column:].strip()):
        for entry in re.split(r", (?=[a-z_]\w*=)", rest.removesuffix(")")):
            name, _, value = entry.partition("=")
            yield start, name, value
        return
    for at, line in enumerate(lines[start + 1 :], start + 1):
        if match := re.search(r"(?:^|[\s:\]>|])([a-z_]\w*+)=(.*),$", line.rstrip()):
            yield at, match[1], match[2]
        elif re.search(r"(?:^|[\s:\]>|])\)$", line.rstrip()):
            return


def _trainer_value(text: str) -> Any:
    if member := re.fullmatch(r"(\w+(?:Type|Strategy|Names|Option))\.([A-Z\d_]+)", text):
        name = member[2].lower()
        return _OPTIMIZERS.get(name, name) if member[1] == "OptimizerNames" else name
    return python_value(re.sub(r"<\w+\.\w+: ('[^']*')>", r"\1", text))


def _incomplete(source: Source, is_whole: bool) -> tuple[Unknown | None, tuple[Finding, ...]]:
    if is_whole:
        return None, ()
    position = Position(source.path)
    message = "the log shows only some of the arguments, so the others are not known"
    finding = Finding("incomplete-log", "warning", message, position, "Paste the whole list of arguments.")
    return Unknown("the log does not show this argument", position), (finding,)


def _repeated(source: Source, lines: list[str], heading: str) -> tuple[Finding, ...]:
    later = [number for number, line in enumerate(lines, 1) if heading in line][1:]
    if not later:
        return ()
    message = "the log prints the arguments more than once; the first list is read"
    hint = "To read a later run, cut the log so that it starts there."
    return (Finding("assumed", "info", message, Position(source.path, later[0]), hint),)
