"""The hop of `convert --checkpoint` on the small model: one framework saves, and the other goes on."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.fitting import fit
from cfgx.checkpoints.messages import Request
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.state import JobFacts, RunState
from cfgx.runtime.checkpoints import run_conversion
from cfgx.runtime.drivers import shrinking
from cfgx.runtime.drivers.protocol import Miniature, Result, Start
from cfgx.smoke.judging_models import states_model
from cfgx.smoke.starting import Starter, read_metrics
from cfgx.translator.driver_input import DriverInput

if TYPE_CHECKING:
    from cfgx.smoke.judging import Side

SAVED_AFTER, LAST_STEP = 2, 4
_FULL_SIZE_KEYS = ("model.", "batch.", "parallel.")


class Hop(NamedTuple):
    """What the smoke run is told of a checkpoint's conversion."""

    saver: DriverInput | None
    """What stands in for a source whose own program cannot be told to stop and save."""
    source_job: JobFacts
    target_job: JobFacts


class Leg(NamedTuple):
    """One start."""

    name: str
    mini: Miniature
    result: Result
    output: Path

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.output)


@dataclass
class HopRuns:
    """As far as the hop came."""

    obstacle: str = ""
    """Why it was not tried."""
    legs: list[Leg] = field(default_factory=list)
    """The source up to its save, the source in one go, and the target."""
    refusal: str = ""
    """Why a checkpoint was not converted, or could not be read."""
    states: list[RunState] = field(default_factory=list)
    """What each leg saved."""


def make_hop(hop: Hop, sides: list[Side], start: Starter, parent: Path) -> HopRuns:
    if hop.saver:
        world = sides[0].native["world_size"]
        sides = [replace(sides[0], native=hop.saver | {"world_size": world}), sides[1]]
    if obstacle := _obstacle(sides):
        return HopRuns(obstacle)
    runs, folder = HopRuns(), Path(tempfile.mkdtemp(prefix="hop-", dir=parent))
    full_size = hop.source_job, hop.target_job
    minis = [_miniature(side, job) for side, job in zip(sides, full_size, strict=True)]
    config = next((side.model.config for side in sides if side.model and side.model.config), None)
    jobs = [_shrunk(job, mini, config) for job, mini in zip(full_size, minis, strict=True)]

    def take(index: int, name: str, last_step: int, checkpoint: str = "") -> bool:
        side, mini, output = sides[index], minis[index], folder / name
        how = Start(str(folder), str(output), last_step, [mini.micro, mini.data], checkpoint)
        result = start(replace(side, native=side.native | {"ragged": False}), mini, how)
        runs.legs.append(Leg(side.name, mini, result, output))
        for copy in output.glob("step-*/config.json"):  # train.py has copied that of the full size
            copy.write_text(json.dumps(config or {}))
        if result.outcome == "done":
            runs.states.append(fit(open_checkpoint(output, jobs[index]), jobs[index], jobs[index]).state)
        return result.outcome == "done"

    try:
        if take(0, "stopped", SAVED_AFTER) and take(0, "whole", LAST_STEP):
            converted = str(folder / "converted")
            request = Request(str(runs.legs[0].output), str(jobs[1].dialect), converted, jobs[0], jobs[1])
            run_conversion(request, lambda message: None, alone=True)
            take(1, "continued", LAST_STEP, converted)
    except CfgxError as error:
        if error.finding.code == "interrupted":
            raise KeyboardInterrupt from error
        runs.refusal = error.finding.message
    return runs


def _obstacle(sides: list[Side]) -> str:
    for side in sides:
        job, whole = side.native["job"], side.whole_runs()
        if not job["program"]:
            return f"the {side.name}'s own program cannot be told to stop and save"
        if side.native.get("withheld"):
            return f"the {side.name}'s edited code runs only under --execute"
        if not (side.facts and whole) or len(whole) < len(side.runs):
            return f"the {side.name}'s small model did not run"
        if side.facts.unknown:
            return f"the {side.name}'s {side.facts.unknown[0]} is not known"
        if job["has_ramp"]:
            return "the smoke run does not support a batch size ramp-up"
        if (side.facts.steps or LAST_STEP) < LAST_STEP:
            return f"the run has fewer than {LAST_STEP} steps"
        if not whole[0][0].own_model and (states_model(side.native) or "family" in side.native):
            return f"the {side.name}'s own model was not trained"
    source, target = sides
    if source.model and source.model.balances and source.runs[0][0].micro != target.runs[0][0].micro:
        return "the load balancing loss depends on the micro batch size, which differs between the runs"
    return ""


def _miniature(side: Side, job: JobFacts) -> Miniature:
    """In fp32, but for Gemini: no other plugin can stand in for it as it saves and loads."""
    minis = [mini for mini, _ in side.whole_runs()]
    if job.native.get("plugin") != "GeminiPlugin":
        minis = [mini for mini in minis if mini.dtype == "fp32"]
    return replace(minis[-1], is_hop=True)


def _shrunk(job: JobFacts, mini: Miniature, config: dict[str, Any] | None) -> JobFacts:
    """What the conversion is told of a job, as its driver has shrunk it."""
    dropped = (*_FULL_SIZE_KEYS, "precision.") if mini.dtype == "fp32" else _FULL_SIZE_KEYS
    experts = mini.data if job.plan.get("parallel.expert", 1) > 1 else 1
    plan = {key: value for key, value in job.plan.items() if not key.startswith(dropped)} | {
        "batch.global": mini.global_batch,
        "parallel.tensor": mini.tensor,
        "parallel.pipeline": mini.pipeline,
        "parallel.expert": experts,
        "precision.dtype": mini.dtype,
    }
    native = _shrunk_flags(job, mini, experts) if job.dialect == "megatron" else job.native
    return replace(job, config=config if job.config else None, plan=plan, native=native)


def _shrunk_flags(job: JobFacts, mini: Miniature, experts: int) -> dict[str, Any]:
    """Megatron holds a checkpoint to these, and its schedule counts samples."""
    flags = dict(job.native)
    for name in flags.keys() & {"lr_decay_steps", "lr_warmup_steps"}:
        flags[name] = flags[name] * mini.global_batch / job.plan["batch.global"]
    return flags | {
        "tensor_model_parallel_size": mini.tensor,
        "expert_tensor_parallel_size": mini.tensor,
        "expert_model_parallel_size": experts,
        "overlap_param_gather_with_optimizer_step": False,
        "rotary_percent": shrinking.ROTATED_SHARE if flags.get("rotary_percent", 1) < 1 else 1.0,
    }
