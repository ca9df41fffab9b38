"""Small whole scripts for the rules' examples."""

from __future__ import annotations

from cfgx.checks.rule import Example

_MODELS = {
    False: "torch.nn.Linear(8, 8)",
    True: "LlamaForCausalLM(LlamaConfig(64, 32, 32, num_hidden_layers=4, num_attention_heads=4))",
}
STEP = """\
for step in range(2000):
    loss = model(torch.randn(4, 8).to(next(model.parameters()))).sum()
    booster.backward(loss, optimizer)
    optimizer.step()
    optimizer.zero_grad()
"""
ACCUMULATING = STEP.replace(".sum()", ".sum() / 4").replace(
    "    optimizer.step()\n    ", "    if step % 4 == 3:\n        optimizer.step()\n        "
)
PIPELINED = """\
loader = plugin.prepare_dataloader([{"input_ids": torch.arange(8)}] * 64, batch_size=4, drop_last=True)
batches = iter(loader)
for step in range(8):
    booster.execute_pipeline(batches, model, lambda output, batch: output.loss, optimizer)
    optimizer.step()
    optimizer.zero_grad()
"""


def booster(plugin: str, after: str = "", before: str = "") -> str:
    """A script that boosts a model with `plugin`. `before` and `after` stand around the boost."""
    kind = plugin.partition("(")[0]
    sharded = "Hybrid" in kind
    imports = [
        "import colossalai",
        "import torch",
        "from colossalai.booster import Booster",
        f"from colossalai.booster.plugin import {kind}",
    ]
    if "lr_scheduler." in before:
        imports.append("from colossalai.nn import lr_scheduler")
    imports.append("from colossalai.nn.optimizer import HybridAdam")
    if sharded:
        imports.append("from transformers import LlamaConfig, LlamaForCausalLM")
    return "\n".join(imports) + (
        f"\n\ncolossalai.launch_from_torch()\nplugin = {plugin}\nbooster = Booster(plugin=plugin)\n"
        f"model = {_MODELS[sharded]}\noptimizer = HybridAdam(model.parameters(), lr=1e-3)\n"
        f"{before}model, optimizer, *_ = booster.boost(model, optimizer)\n{after}"
    )


def example(good: str, right: str, wrong: str, world_size: int = 4, release: str = "0.5.0") -> Example:
    """The bad script is the good one with `wrong` in place of `right`."""
    return Example("train.py", good.replace(right, wrong), good, f"colossalai@{release}", world_size)
