"""Holds an edit to what real bash starts before and after it. Nothing here asks cfgx what a script does."""

import json
import re
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.memory.hardware import Hardware
from cfgx.rescaling.rescale import rescale_job
from cfgx.translator.read import read_job
from scripts.rescale_differential.jobs import ENTRY, Job
from scripts.shell_differential.bash import SCRIPT, Started, run_in_bash

_COUNTS = ("--nnodes", "--nproc_per_node", "--num_gpus", "--num_nodes")
_MICRO = ("--per_device_train_batch_size", "--micro-batch-size", "train_micro_batch_size_per_gpu")
_ACCUMULATION = ("--gradient_accumulation_steps", "gradient_accumulation_steps")
_GLOBAL = ("--global-batch-size", "train_batch_size")
_DEGREES = ("--tensor-model-parallel-size", "--pipeline-model-parallel-size")
_FREE = {*_COUNTS, "--num_processes", "--num_machines", *_MICRO, *_ACCUMULATION, *_GLOBAL, *_DEGREES}
_FREE |= {"--output_dir", "--save", "--deepspeed_config"}


class Verdict(NamedTuple):
    outcome: str
    reason: str = ""
    texts: Mapping[str, str] = {}
    launches: int = 0


class Run(NamedTuple):
    """A launch as its framework would take it. The batch is None where that would refuse it."""

    world: int
    batch: int | None
    others: dict[str, Any]


def judge(job: Job) -> Verdict:
    try:
        reading = read_job(ENTRY, Files(job.files, disk=False))
        job = job._replace(to=job.to * 2 if job.to == reading.plan.parallel.world else job.to)
        result = rescale_job(reading, job.to, Hardware())
    except CfgxError as error:
        return Verdict("needs facts", str(error))
    except Exception:
        return Verdict("crashed", traceback.format_exc(limit=-4))
    if errors := [found for found in result.findings if found.severity == "error"]:
        return Verdict("no layout" if errors[0].code == "no-layout" else "refused", errors[0].message)
    if not result.texts:
        return Verdict("no edit needed")
    before, after = runs_of(job, {}), runs_of(job, result.texts)
    reason = fault(job, before, after)
    return Verdict("wrong" if reason else "edited", reason, result.texts, sum(map(len, before)))


def fault(job: Job, before: list[list[Run]], after: list[list[Run]]) -> str:
    for call, old, new in zip(job.calls, before, after, strict=True):
        if len(old) != len(new):
            return f"`{call}` starts {len(new)} launches instead of {len(old)}"
        for was, now in zip(old, new, strict=True):
            if was.batch is not None and (was.batch, was.others) != (now.batch, now.others):
                moved = {
                    name for name in was.others | now.others if was.others.get(name) != now.others.get(name)
                }
                return f"`{call}`: batch {was.batch} to {now.batch}, and {sorted(moved)} differ"
    if after[0] and all(run.world != job.to for run in after[0]):
        return f"no launch starts {job.to} ranks"
    return ""


def runs_of(job: Job, texts: Mapping[str, str]) -> list[list[Run]]:
    """The launches of each call. A launcher without arguments marks where a call begins."""
    driver = "".join(f"torchrun\n{call}\n" for call in job.calls)
    found: list[list[Run]] = []
    for started in run_in_bash({**job.files, **job.hidden, **texts, SCRIPT: driver}).started:
        if started.arguments:
            found[-1].append(_run(started))
        else:
            found.append([])
    return found


def _run(started: Started) -> Run:
    values: dict[str, Any] = {}
    for group in re.split(r"\0(?=--)", "\0".join(["launch", *started.arguments])):
        name, *words = re.split(r"[\0=]", group.removeprefix("launch\0"))
        values[name] = [_number(word) for word in words if not word.endswith(".py")]
    try:
        for text in started.configs.values():
            values |= {key: [value] for key, value in json.loads(text).items()}
    except ValueError:
        return Run(0, None, {})

    def count(*names: str, default: int = 1) -> int:
        value = next((values[name] for name in names if name in values), [default])
        return int(value[0]) if value and isinstance(value[0], int | float) else 0

    world = count("--num_processes", default=count("--nnodes", "--num_nodes") * count(*_COUNTS[1:3]))
    step = count(*_MICRO) * world // max(count(_DEGREES[0]) * count(_DEGREES[1]), 1)
    batch = count(*_GLOBAL, default=step * count(*_ACCUMULATION))
    divides = step and batch and batch % step == 0
    if "train_batch_size" in values and _ACCUMULATION[1] in values:
        divides = batch == step * count(*_ACCUMULATION)
    others = {name: value for name, value in values.items() if name not in _FREE and value != []}
    return Run(world, batch if divides else None, others | {n: True for n, v in values.items() if v == []})


def _number(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:
        return word
