"""What TRL's config classes stop at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.base.values import Position
from cfgx.translator.arithmetic import divisors
from cfgx.translator.front_end import Refusal

if TYPE_CHECKING:
    from cfgx.translator.huggingface.front_ends.trl import Trl

_CHECKS_GENERATIONS = (0, 15)
_COUNTS_ACCUMULATION = (0, 17)


def refusals(job: Trl) -> Iterator[Refusal]:
    for first, second in (("load_in_8bit", "load_in_4bit"), ("steps_per_generation", "generation_batch_size")):
        if all(name in job.own and job.is_on(name) for name in (first, second)):
            message = f"TRL refuses {job.own[first].name} together with {job.own[second].name}"
            yield Refusal(message, job.own[first].position, "Remove one of them.", about=(job.own[first].name,))
    is_checked = all(
        each.command in ("grpo", "rloo") and each.release >= _CHECKS_GENERATIONS for each in job.candidates
    )
    # The class checks what it is built with, and not what the script assigns later.
    if job.candidates and is_checked and job.hidden is None and not job.args.program.changed and not job.args.loose:
        yield from _of_generations(job)


def _of_generations(job: Trl) -> Iterator[Refusal]:
    count, plan = job.value("num_generations"), job.draft.plan
    stated = job.own.get("num_generations") or job.args["per_device_train_batch_size"]
    position, about = stated.position or Position(job.job.source.path), (stated.name,)
    if not isinstance(count, int):
        return
    if count < 2:
        message = f"TRL refuses num_generations {count}: it compares at least 2 completions of each prompt"
        yield Refusal(message, position, "Give at least 2.", about=about)
        return
    micro, world = job.args.value("per_device_train_batch_size"), plan.parallel.world
    size, steps = job.value("generation_batch_size"), job.value("steps_per_generation")
    made_of = "generation_batch_size"
    if isinstance(micro, int) and micro > 0 and world:
        made_of = f"{micro} per device x {world} ranks"
        if isinstance(size, int) and size % (micro * world):
            message = f"TRL refuses generation_batch_size {size}, which is not a multiple of {made_of}"
            hint = f"Give a multiple of {micro * world} that num_generations divides, such as {micro * world * count}."
            yield Refusal(message, job.own["generation_batch_size"].position, hint)
            return
        if size is None:
            if all(each.release < _COUNTS_ACCUMULATION for each in job.candidates):
                steps = 1
            elif steps is None:
                steps = job.args.value("gradient_accumulation_steps")
            size = micro * world * steps if isinstance(steps, int) else None
            made_of += f" x {steps} steps" if steps != 1 else ""
        else:
            made_of = "generation_batch_size"
    if isinstance(size, int) and size > 0 and size % count:
        message = f"TRL refuses num_generations {count}, which does not divide the generation batch of {size} ({made_of})"
        yield Refusal(message, position, generations_hint(size, count), about=about)


def generations_hint(size: int, count: int) -> str:
    fitting = [each for each in divisors(size) if each >= 2] if size > 0 else []
    change = f"the batch a multiple of {count}"
    if not fitting:
        return f"Make {change}."
    return f"Set num_generations to {min(fitting, key=lambda each: abs(each - count))}, or make {change}."
