"""What TRL's config classes and trainers stop at."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.values import Position
from cfgx.translator.arithmetic import divisors
from cfgx.translator.front_end import Refusal
from cfgx.translator.own_code import callee

if TYPE_CHECKING:
    from cfgx.translator.huggingface.front_ends.trl import Trl

_CHECKS_GENERATIONS = (0, 15)
_COUNTS_ACCUMULATION = (0, 17)
_CONFIG_CHECKS_GENERATIONS = (0, 18)


def refusals(job: Trl) -> Iterator[Refusal]:
    for first, second in (
        ("load_in_8bit", "load_in_4bit"),
        ("steps_per_generation", "generation_batch_size"),
    ):
        if all(name in job.own and job.is_on(name) for name in (first, second)):
            message = f"TRL rejects {job.own[first].name} together with {job.own[second].name}"
            yield Refusal(
                message, job.own[first].position, "Remove one of them.", about=(job.own[first].name,)
            )
    is_checked = all(
        each.command in ("grpo", "rloo") and each.release >= _CHECKS_GENERATIONS for each in job.candidates
    )
    # The class checks what it is built with, and not what the script assigns later.
    if (
        job.candidates
        and is_checked
        and job.hidden is None
        and not job.args.program.changed
        and not job.args.loose
    ):
        is_trls = _builds_trls_trainer(job)
        if is_trls or all(each.release >= _CONFIG_CHECKS_GENERATIONS for each in job.candidates):
            yield from _of_generations(job)
        if is_trls:
            yield from _of_vllm(job)


def _builds_trls_trainer(job: Trl) -> bool:
    """Many projects keep TRL's config for a copy of its trainer, which need not have the same checks."""
    program, names = job.args.program, r"(?:\w+\.)*(?:GRPO|RLOO)Trainer"
    if job.is_stock or program.source is None:
        return True
    if program.trainers:
        return any(re.fullmatch(names, base) for each in program.trainers for base in each.bases.split())
    called = {callee(node) for node in program.code.nodes if isinstance(node, ast.Call)}
    return any(re.fullmatch(names, name) for name in called) or not re.search(r"\wTrainer", program.text)


def _of_vllm(job: Trl) -> Iterator[Refusal]:
    stated, world = job.own.get("vllm_tensor_parallel_size"), job.draft.plan.parallel.world
    if stated is None or not world or not job.is_on("use_vllm") or job.value("vllm_mode") != "colocate":
        return
    if isinstance(size := stated.value, int) and size > 0 and world % size:
        message = f"TRL rejects {stated.name} {size}, which does not divide the world size {world}"
        yield Refusal(message, stated.position, f"Set it to {math.gcd(size, world)}.", about=(stated.name,))


def _of_generations(job: Trl) -> Iterator[Refusal]:
    count, plan = job.value("num_generations"), job.draft.plan
    stated = job.own.get("num_generations") or job.args["per_device_train_batch_size"]
    position, about = stated.position or Position(job.job.source.path), (stated.name,)
    if not isinstance(count, int):
        return
    if count < 2:
        message = f"TRL rejects num_generations {count}: it compares at least 2 completions of each prompt"
        yield Refusal(message, position, "Set it to at least 2.", about=about)
        return
    world = plan.parallel.world
    refusal = _of_the_batch(job, count, world, position) if world else None
    is_command = job.launch is not None and job.launch.launcher == job.name
    if refusal is None and is_command and (alone := _of_the_batch(job, count, 1, position)):
        message = f"{alone.message}, since the trl command checks the batch before it starts the other ranks"
        hint = f"Start it with `accelerate launch -m trl.scripts.{job.command}`, which counts all ranks."
        refusal = Refusal(message, position, hint, "warning")
    if refusal is not None:
        yield refusal._replace(about=about)


def _of_the_batch(job: Trl, count: int, world: int, position: Position) -> Refusal | None:
    micro, size = job.args.value("per_device_train_batch_size"), job.value("generation_batch_size")
    if not isinstance(micro, int) or micro < 1:
        return None
    made_of = f"{micro} per device x {world} {'rank' if world == 1 else 'ranks'}"
    if isinstance(size, int) and size % (micro * world):
        message = f"TRL rejects generation_batch_size {size}, which is not a multiple of {made_of}"
        return Refusal(message, position, f"Set generation_batch_size to {math.lcm(micro * world, count)}.")
    if size is None:
        steps = job.value("steps_per_generation")
        steps = job.args.value("gradient_accumulation_steps") if steps is None else steps
        if all(each.release < _COUNTS_ACCUMULATION for each in job.candidates):
            steps = 1
        size = micro * world * steps if isinstance(steps, int) else None
        made_of += f" x {steps} steps" if steps != 1 else ""
    else:
        made_of = "generation_batch_size"
    if not isinstance(size, int) or size % count == 0:
        return None
    batch = f"the generation batch of {size} ({made_of})"
    message = f"TRL rejects num_generations {count}, which does not divide {batch}"
    return Refusal(message, position, generations_hint(size, count))


def generations_hint(size: int, count: int) -> str:
    fitting = [each for each in divisors(size) if each >= 2] if size > 0 else []
    change = f"the batch a multiple of {count}"
    if not fitting:
        return f"Make {change}."
    return f"Set num_generations to {min(fitting, key=lambda each: abs(each - count))}, or make {change}."
