"""The small jobs that the rules' pages show."""

from __future__ import annotations

import json
from typing import Any

from cfgx.checks.rule import Example
from cfgx.schemas import releases

LATEST = f"deepspeed@{releases.latest('deepspeed')}"
BATCH = {"train_micro_batch_size_per_gpu": 4}
BF16 = {"bf16": {"enabled": True}}
ADAMW = {"optimizer": {"type": "AdamW", "params": {"lr": 0.0001}}}
START = "engine, optimizer, _, _ = deepspeed.initialize(model=model, config=config)\n"
LOOP = "for step in range(4):\n    loss = engine(torch.ones(4, 8)).mean()\n"
UPDATE = "    engine.backward(loss)\n    engine.step()\n"


def zero(stage: int, **keys: Any) -> dict[str, Any]:
    return {"zero_optimization": {"stage": stage, **keys}}


def section(name: str, kind: str, **params: Any) -> dict[str, Any]:
    return {name: {"type": kind, "params": params}}


def config(keys: dict[str, Any]) -> str:
    return "{\n" + ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in keys.items()) + "\n}\n"


def configs(bad: dict[str, Any], good: dict[str, Any], dialect: str = LATEST) -> Example:
    return Example("ds_config.json", config(BATCH | bad), config(BATCH | good), dialect, 2)


def script(keys: dict[str, Any], body: str, model: str = "torch.nn.Linear(8, 8)") -> str:
    lines = "".join(f"    {name!r}: {value!r},\n" for name, value in (BATCH | keys).items())
    return f"import deepspeed\nimport torch\n\nconfig = {{\n{lines}}}\nmodel = {model}\n{body}".replace(
        "'", '"'
    )


def scripts(keys: dict[str, Any], bad: str, good: str, dialect: str = LATEST) -> Example:
    return Example("train.py", script(keys, bad), script(keys, good), dialect, 2)


def pipeline(keys: dict[str, Any], body: str = START) -> str:
    layers = "[torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)]"
    return script(ADAMW | keys, body, f"deepspeed.PipelineModule({layers}, num_stages=2)")
