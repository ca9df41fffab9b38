"""One task in one process, from the driver's call to the file that it leaves."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from importlib import metadata
from typing import Any

from . import generated, gpus, verdict
from .catalog import drivers, running
from .protocol import (
    DEFAULT_HORIZON,
    CannotRun,
    Facts,
    ModelReport,
    RealScheduler,
    Refused,
    Result,
    Task,
    pack,
    schedule_points,
)
from .trace import Trace

# A launch's other variables name that cluster's hosts, devices and paths, or would load code.
_CARRIED = ("CUDA_DEVICE_MAX_CONNECTIONS", "NVTE_")


def load_driver(name: str, device: str) -> Any:
    driver = importlib.import_module(f".{drivers()[name].module}", __package__)
    driver.prepare(device)
    if drivers()[name].uses_torch:
        importlib.import_module(".tiny", __package__).weights()
    return driver


def releases(driver: str) -> dict[str, str]:
    found = {}
    for name in drivers()[driver].distributions:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = getattr(sys.modules.get(name.partition("-")[0]), "__version__", "unknown")
    return found


def perform(load: Callable[[], Any], task: Task, device: str) -> Result:
    """Run this rank's share of `task`. Never raises."""
    result = Result(device=device, notes=verdict.notes, gaps=verdict.gaps)
    try:
        for name, value in (task.native.get("environment") or {}).items():
            if name.startswith(_CARRIED) and isinstance(value, str):
                os.environ[name] = value
        if task.start:
            _start(load(), task, result)
        else:
            (_miniature if task.mini else _full_size)(load(), task, result)
    except BaseException as error:
        traceback.print_exc()
        if device == "cuda" and (cause := gpus.fault(error, task.mini.dtype if task.mini else None)):
            result.outcome, result.message = "cannot-run", cause
        elif isinstance(error, Refused):
            result.outcome, result.message = "refused", str(error)
        elif isinstance(error, CannotRun):
            result.outcome, result.message = "cannot-run", str(error)
        else:
            result.outcome, result.message = "crashed", f"{type(error).__name__}: {error}"
    return result


def _full_size(driver: Any, task: Task, result: Result) -> None:
    describe = _choose_model(driver, task)
    facts, schedule = driver.full_size(task.native)
    facts.unknown = list(dict.fromkeys([*facts.unknown, *verdict.unknown]))
    generated.end_ramp(facts)
    result.facts = facts
    if schedule is not None:
        _read_schedule(schedule, task, facts, result)
    result.model = describe()


def _choose_model(driver: Any, task: Task) -> Callable[[], ModelReport | None]:
    if not running().uses_torch:
        return lambda: None
    from . import describing

    return describing.choose(driver, task)


def _read_schedule(schedule: RealScheduler, task: Task, facts: Facts, result: Result) -> None:
    warnings.simplefilter("ignore")  # torch warns of a scheduler that steps without its optimizer
    result.horizon = int(task.horizon or facts.steps or facts.schedule_steps or DEFAULT_HORIZON)
    rates, at = [], 1
    for point in schedule_points(result.horizon):
        if point > at:
            schedule.advance(point - at)
        rates.append(schedule.rate())
        at = point
    result.packed_rates = pack(rates, "d")


def load_start(driver: Any) -> Any:
    """It imports Megatron's data sets, which the other tasks do without."""
    try:
        return importlib.import_module(".start", driver.__name__)
    except ImportError as error:
        raise CannotRun(f"{sys.executable} lacks what the job's data needs ({error})") from error


def _start(driver: Any, task: Task, result: Result) -> None:
    starter = load_start(driver)
    from .starting.run import JobRun

    run = JobRun(task, result.device)
    result.ranks = [run.log]
    if run.output:
        task.native["model_config"] = task.native["job"]["model_config"] or task.native["model_config"]
        _choose_model(driver, task)
        starter.start(run)
    else:
        starter.draw(run)


def _miniature(driver: Any, task: Task, result: Result) -> None:
    if not running().uses_torch:
        trace = Trace(task, result.device)
        result.steps, result.observed = trace.steps, trace.observed
        driver.miniature(trace)
        return
    import torch

    from .recording import RankRun

    if result.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        gpus.demand(task.mini.dtype if task.mini else "fp32")
        # TF32 would blunt the fp32 comparison.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    _choose_model(driver, task)
    run = RankRun(task, result.device)
    run.trainee.dropout.turn_off()
    result.steps = run.steps
    driver.miniature(run)
    run.trainee.report(run.observed)
    result.observed = run.observed
    if result.device == "cuda":
        result.peak_memory = torch.cuda.max_memory_allocated()
