"""Logs, inside a job's own process, the tokens that its embedding is given in each optimizer step."""

import json
import os
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

_steps = [0]
_rows = []


def attach(package):
    if package == "torch":
        torch.nn.modules.module.register_module_forward_pre_hook(_note)
        register_optimizer_step_pre_hook(_flush)


def _note(module, inputs):
    if not (module.training and "Embedding" in type(module).__name__ and inputs):
        return
    if torch.is_tensor(inputs[0]) and inputs[0].dtype == torch.long and inputs[0].ndim == 2:
        _rows.extend(row for row in inputs[0].tolist() if not _are_positions(row))


def _are_positions(row):
    return row[0] == 0 and all(row[index] in (0, row[index - 1] + 1) for index in range(1, len(row)))


def _flush(*_):
    """An engine may update several times in one step."""
    if _rows:
        folder = Path(os.environ["TOKEN_LOG"])
        folder.mkdir(exist_ok=True)
        with (folder / f"{os.getpid()}.jsonl").open("a") as file:
            print(json.dumps([_steps[0], _rows]), file=file)
        _steps[0] += 1
        _rows.clear()
