"""Faults that a reader might have. A conversion's read-back cannot see them, since it trusts its source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from unittest import mock

from cfgx.checkpoints import converting, tensors
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.state import RunState

Fault = Callable[[RunState], None]
TOKENS = 101
"""Megatron pads them to 128 rows, or more."""


def drop_moments(state: RunState) -> None:
    for slots in state.parameters.values():
        slots |= dict.fromkeys(("exp_avg", "exp_avg_sq"), tensors.zeros(slots["weight"].shape, "float32"))


def miscount_step(state: RunState) -> None:
    """Adam's alone. The loop's and the schedule's would show in the log."""
    state.progress = state.progress._replace(optimizer_step=state.progress.optimizer_step + 1)


def leave_qkv_interleaved(state: RunState, only: str | None = None) -> None:
    """Megatron's rows, which go by query group, are cut as if all queries came first."""
    groups = state.config["num_key_value_heads"]
    for query in [name for name in state.parameters if "q_proj" in name]:
        roles = [state.parameters[query.replace("q_proj", f"{role}_proj")] for role in "qkv"]
        for slot in [only] if only else list(roles[0]):
            shares = [(role[slot], role[slot].shape[0] // groups) for role in roles]
            blocks = [tensors.narrow(each, 0, n * rows, rows) for n in range(groups) for each, rows in shares]
            fused, first = tensors.concatenate(blocks), 0
            for role, (_, rows) in zip(roles, shares, strict=True):
                role[slot] = tensors.narrow(fused, 0, first, rows * groups)
                first += rows * groups


def cut_vocabulary(state: RunState) -> None:
    """Zeros take the place of the padding rows. Fewer rows than the job has would be refused."""
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        slots = state.parameters[name]
        for slot, tensor in slots.items():
            slots[slot] = tensors.pad_rows(tensors.narrow(tensor, 0, 0, TOKENS), tensor.shape[0])


def restart_data(state: RunState) -> None:
    state.progress = state.progress._replace(samples=0)


def start_adam_anew(state: RunState) -> None:
    """As after a tool that moves only the weights, but with the schedule and the data in their place."""
    drop_moments(state)
    state.progress = state.progress._replace(optimizer_step=0)


FAULTS: dict[str, Fault] = {
    "moments dropped": drop_moments,
    "step off by one": miscount_step,
    "QKV not regrouped": leave_qkv_interleaved,
    "vocabulary cut": cut_vocabulary,
    "data restarted": restart_data,
}


def convert_with(fault: Fault, request: Request) -> None:
    """In this process, which has no torch: so only in fp32."""
    fit = converting.fit

    def fit_with_fault(state: RunState, *jobs: object) -> object:
        state = replace(state, parameters={name: dict(slots) for name, slots in state.parameters.items()})
        fault(state)
        return fit(state, *jobs)

    with mock.patch.object(converting, "fit", fit_with_fault):
        converting.convert(request)
