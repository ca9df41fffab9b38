"""Loops on bare Accelerate, each with the rule that reports it. They train one weight whose gradient is 1.

Run as a script on two ranks, it holds each to what the real Accelerate does:

    cfgx env run huggingface -- torchrun --nproc_per_node 2 tests/checks/accelerate_loops.py
"""

SCRIPT = """\
import torch
from accelerate import Accelerator
from transformers import get_linear_schedule_with_warmup

ACCUMULATION, UPDATES = {count}, 8
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION{options})
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
bare = optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
loader = torch.utils.data.DataLoader(torch.ones(2 * UPDATES * ACCUMULATION, 1))
whole = len(loader)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
scheduler = get_linear_schedule_with_warmup(bare, 0, {length})
{prepare}
for {loop}:
    with accelerator.{context}:
        {before}
        accelerator.backward(model(torch.ones(1)).sum(){divide})
        {clip}
        {stepped}.step()
        scheduler.step()
        {after}
"""
USUAL = {
    "count": 1,
    "options": "",
    "length": "UPDATES * accelerator.num_processes",
    "prepare": "scheduler = accelerator.prepare(scheduler)",
    "loop": "step in range(UPDATES * ACCUMULATION)",
    "context": "accumulate(model)",
    "before": "",
    "divide": "",
    "clip": "",
    "stepped": "optimizer",
    "after": "optimizer.zero_grad()",
}
FAST, ACCUMULATION = "accelerate-scheduler-runs-fast", "accelerate-accumulation"
CLIP = "accelerator.clip_grad_norm_(model.parameters(), 1.0)"
UNEVEN = " * (4 if step % 2 == 0 else -2)"
LOOPS = [
    ({}, None),
    ({"length": "UPDATES"}, FAST),
    ({"length": "UPDATES", "count": 2}, FAST),
    ({"length": "UPDATES * 2"}, None),
    ({"length": "UPDATES", "prepare": ""}, None),
    ({"length": "UPDATES", "options": ", step_scheduler_with_optimizer=False"}, None),
    ({"length": "whole", "loop": "batch in loader"}, None),
    ({"length": "len(loader)", "loop": "batch in loader"}, FAST),
    ({"length": "len(loader) * accelerator.num_processes", "loop": "batch in loader"}, None),
    ({"count": 2}, None),
    ({"count": 2, "context": "autocast()"}, ACCUMULATION),
    ({"count": 2, "divide": " / ACCUMULATION"}, ACCUMULATION),
    ({"count": 2, "before": "optimizer.zero_grad()", "after": ""}, ACCUMULATION),
    ({"count": 1, "before": "optimizer.zero_grad()", "after": ""}, None),
    ({"count": 2, "divide": UNEVEN, "clip": CLIP}, ACCUMULATION),
    ({"count": 2, "divide": UNEVEN, "clip": f"if accelerator.sync_gradients: {CLIP}"}, None),
    ({"count": 2, "stepped": "bare"}, ACCUMULATION),
]


def script(changes):
    return SCRIPT.format(**USUAL | changes)


if __name__ == "__main__":
    MEANT = -sum(1 - step / 8 for step in range(8))
    for changes, code in LOOPS:
        names = {}
        exec(script(changes), names)
        weight = next(names["model"].parameters()).item()
        names["accelerator"].print(f"{weight:7.3f} {code} {changes}")
        assert (abs(weight - MEANT) > 1e-3) == (code is not None)
