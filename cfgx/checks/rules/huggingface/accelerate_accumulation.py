"""A loop that uses Accelerate does not accumulate its gradients as `gradient_accumulation_steps` says.

`accelerator.backward` always divides the loss by that number. Only inside `accelerator.accumulate` does a
prepared optimizer skip `step` and `zero_grad` until the last micro-batch. There, `zero_grad` has to come
after `step`, and gradient clipping has to be under `if accelerator.sync_gradients`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _jobs, _loops
from cfgx.checks.subjects import Subject

_BAD = _loops.SCRIPT.format(
    options="gradient_accumulation_steps=2", length=80, context="accelerator.autocast()"
)


@job_rule("warning", _loops.example(_BAD, _BAD.replace("autocast()", "accumulate(model)")))
def check(subject: Subject) -> Iterator[Problem]:
    loop = subject.shared(_loops.loop_of)
    if loop is None or not loop.is_plain or not isinstance(loop.accumulation, int) or loop.accumulation < 2:
        return
    from cfgx.syntax.python.tracing import guards_beyond
    from cfgx.syntax.python.values import Operation

    count, backward, calls = loop.accumulation, loop.backwards[0], loop.run.calls
    text = _jobs.arguments(subject).program.text
    loss = backward.argument(0, "loss")
    if isinstance(loss, Operation) and loss.op == "/" and loss.operands[1] == count and _divides(text):
        message = f"the loss is divided by {count} twice: by the script, and by accelerator.backward"
        yield Problem(message, backward.position, "Remove the script's own division.")
    steps = [call for call in loop.on_optimizer("step") if not guards_beyond(call, [backward])]
    if not loop.accumulates(backward):
        if (
            steps
            and not loop.calls("accumulate")
            and not any(w in text for w in ("accumulate(", "sync_gradients"))
        ):
            message = (
                f"gradient_accumulation_steps is {count}, but the optimizer steps after every micro-batch, "
                f"on a loss that is divided by {count}"
            )
            yield Problem(
                message, steps[0].position, "Put the step inside `with accelerator.accumulate(model):`."
            )
        return
    for call in loop.on_optimizer("zero_grad"):
        if (
            loop.accumulates(call)
            and not guards_beyond(call, [backward])
            and calls.index(call) < calls.index(backward)
        ):
            message = (
                f"zero_grad is called before the backward pass, so only the last of {count} micro-batches "
                "counts"
            )
            yield Problem(message, call.position, "Call optimizer.zero_grad() after optimizer.step().")
    for call in loop.run.find("clip_grad_norm_", "clip_grad_value_"):
        if call.loops == backward.loops and not guards_beyond(call, [backward]):
            message = (
                f"the gradients are clipped after each of {count} micro-batches, not once per optimizer step"
            )
            yield Problem(message, call.position, "Clip under `if accelerator.sync_gradients:`.")
    for call in loop.run.find("step"):
        is_bare = _loops.is_optimizer(call.owner) and call.loops == backward.loops
        if is_bare and not guards_beyond(call, [backward]):
            message = (
                "the optimizer is not the one that accelerator.prepare returned, so it steps after every "
                "micro-batch"
            )
            yield Problem(message, call.position, "Use the optimizer that accelerator.prepare returns.")


def _divides(text: str) -> bool:
    """A mean of two losses is also a division by 2."""
    return bool(re.search(r"(?i)/=? *[\w.]*(?:accum|\bgas\b|grad_acc)", text))
