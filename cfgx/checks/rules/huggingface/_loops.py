"""A script's own loop on bare Accelerate, and the bones of its rules' examples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.findings import CfgxError
from cfgx.checks.rule import Example
from cfgx.checks.rules.huggingface import _jobs

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject
    from cfgx.syntax.python import PythonRun
    from cfgx.syntax.python.values import Call

SCRIPT = """\
import torch
from accelerate import Accelerator

accelerator = Accelerator({options})
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters={length})
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
for step in range(8):
    with {context}:
        accelerator.backward(model(torch.ones(1)).sum())
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
"""


def example(bad: str, good: str) -> Example:
    launch = "accelerate launch --multi_gpu --num_processes 2 {}.py\n"
    return Example(
        "run.sh", launch.format("bad"), launch.format("good"), beside={"bad.py": bad, "good.py": good}
    )


class AccelerateLoop:
    """The calls of a script that makes one Accelerator, and backpropagates through it in a loop."""

    def __init__(self, subject: Subject, run: PythonRun, accelerator: Call) -> None:
        from cfgx.syntax.python.values import settle

        self.run, self.accelerator = run, accelerator
        launcher, launch = _jobs.launcher(subject), subject.job.chosen
        self.backwards = [call for call in self.calls("backward") if call.loops]
        self.reads_world_size = "WORLD_SIZE" in _jobs.arguments(subject).program.text
        engine = launcher.engine()[0]
        self.is_plain = not {
            "deepspeed_plugin",
            "deepspeed_plugins",
            "megatron_lm_plugin",
        } & accelerator.kwargs.keys() and (
            isinstance(engine, str | None) and engine not in ("DEEPSPEED", "MEGATRON_LM")
        )
        """Whether Accelerate itself accumulates, and no engine does."""
        self.accumulation = settle(accelerator.argument(None, "gradient_accumulation_steps", 1))
        is_overruled = launch is not None and "ACCELERATE_GRADIENT_ACCUMULATION_STEPS" in launch.environment
        if (
            "gradient_accumulation_plugin" in accelerator.kwargs
            or is_overruled
            or (launcher.options.get("gradient_accumulation_steps") is not None)
        ):
            self.accumulation = None

    def calls(self, method: str) -> list[Call]:
        """Those on the Accelerator."""
        return [call for call in self.run.calls if call.method == method and call.owner is self.accelerator]

    def prepared(self, value: Any) -> Any:
        """What was given to `prepare`, if `value` is what came back; otherwise None."""
        from cfgx.syntax.python.tracing import leaves
        from cfgx.syntax.python.values import Call, Item

        match leaves(value):
            case [Item(owner=Call(args=given) as call, key=int(at))] if 1 < len(given) > at >= 0:
                pass
            case [Call(args=given) as call] if len(given) == 1:
                at = 0
            case _:
                return None
        return given[at] if call.owner is self.accelerator and call.method.startswith("prepare") else None

    def on_optimizer(self, method: str) -> list[Call]:
        """The calls on a prepared optimizer, in the loop of the backward pass."""
        return [
            call
            for call in self.run.calls
            if call.method == method
            and call.loops == self.backwards[0].loops
            and is_optimizer(self.prepared(call.owner))
        ]

    def accumulates(self, call: Call) -> bool:
        return any(context is each for context in call.contexts for each in self.calls("accumulate"))


def is_optimizer(value: Any) -> bool:
    name = getattr(value, "name", "")
    return "lr_scheduler" not in name and (".optim." in name or name.endswith(("AdamW", "Adafactor")))


def loop_of(subject: Subject) -> AccelerateLoop | None:
    job, source = subject.job, _jobs.arguments(subject).program.source
    if source is None or "Accelerator(" not in source.text or ".backward(" not in source.text:
        return None
    try:
        run = job.python_aside(source, job.chosen, ("main", "train"))
    except CfgxError:
        return None
    made = [call for call in run.find("Accelerator") if call.name.startswith("accelerate.")]
    loop = AccelerateLoop(subject, run, made[0]) if len(made) == 1 and not made[0].spread else None
    return loop if loop is not None and loop.backwards else None
