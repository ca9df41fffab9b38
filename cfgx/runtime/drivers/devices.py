"""What runs on the GPU and what on the CPU, for the host and for a bundle alike. Standard library only.

A `strict` run is one for which the user named the device. Otherwise a task that does not end well on the GPU
runs again on the CPU, where the side then stays, and the CPU's result is the one that is judged.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from . import layout
from .protocol import Facts, Miniature, Result

_MESSAGE_LENGTH = 300


def on_the_cpu(cause: str) -> str:
    return f"it ran on the CPU, since {cause}"


def trace_name(mini: Miniature, device: str) -> str:
    """What a bundle calls the files of that run."""
    return f"{mini.dtype}-cuda" if device == "cuda" else mini.dtype


def full_size(first: Result, on_cpu: Callable[[], Result], *, strict: bool) -> Result:
    if strict or first.device != "cuda" or first.outcome == "done":
        return first
    return _in_place_of(first, on_cpu(), "at full size")


def miniatures(
    run: Callable[[Miniature, str], Result],
    facts: Facts,
    shared: layout.Shared,
    *,
    gpus: int,
    ranks: int,
    strict: bool,
) -> list[tuple[Miniature, Result]]:
    """One side's runs. NCCL takes one rank on each GPU, so a layout that needs more also runs on the CPU."""
    whole, small = layout.fit(facts, shared, ranks), layout.fit(facts, shared, min(gpus, ranks) or ranks)
    runs: list[tuple[Miniature, Result]] = []
    failed: dict[str, Result] = {}
    for mini in layout.precisions(facts, small) if gpus else ():
        result = run(mini, "cuda")
        if result.outcome != "done" and not strict:
            failed[mini.dtype] = result
            break
        runs.append((mini, result))
        if result.outcome == "crashed":
            return runs
    for mini in layout.precisions(facts, whole):
        if any(mini == earlier for earlier, _ in runs):
            continue
        result = run(mini, "cpu")
        if small != whole:
            note = f"its layout takes {whole.world} ranks, more than there are GPUs, so it ran on the CPU"
            result = replace(result, notes=[*result.notes, note])
        if mini.dtype in failed:
            result = _in_place_of(failed[mini.dtype], result, f"in {mini.dtype}")
        runs.append((mini, result))
        if result.outcome == "crashed":
            break
    return runs


def _in_place_of(gpu: Result, cpu: Result, stage: str) -> Result:
    """The CPU's result, with what happened on the GPU: a note where the GPU is to blame, else a gap."""
    message = " ".join(gpu.message.split())[:_MESSAGE_LENGTH].rstrip(".")
    if gpu.outcome == "cannot-run":
        return replace(cpu, notes=[*cpu.notes, on_the_cpu(f"the GPU could not run it {stage}: {message}")])
    if cpu.outcome in ("crashed", "refused"):
        return cpu
    gap = f"it failed {stage} on the GPU only, where `--device cuda` keeps the log: {message}"
    return replace(cpu, gaps=[*cpu.gaps, gap])
