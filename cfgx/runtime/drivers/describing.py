"""Choosing the model for a task, and describing a job's own at full size."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from . import generated, trainee
from .protocol import CannotRun, ModelReport, Task


def choose(driver: Any, task: Task) -> Callable[[], ModelReport | None]:
    """Set `trainee.current()`. What it returns describes the model, once the driver has had its turn."""
    native, ragged = task.native, bool(task.native.get("ragged"))
    trainee.use(trainee.Trainee(ragged))
    if not (task.mini.own_model if task.mini else native.get("compares_model")):
        return lambda: None
    if hasattr(driver, "describe_model"):
        return lambda: _attempt(lambda: driver.describe_model(native))
    from .own_model import OwnModel

    try:
        own = OwnModel(native["model_config"], ragged)
        model = None if task.mini else own.model()
    except Exception as error:
        report = _unbuilt(error)
        if task.mini:
            raise CannotRun(report.problem) from error
        return lambda: report
    trainee.use(own)

    def describe() -> ModelReport:
        generated.complete_model(model)
        return own.describe(model)

    return lambda: _attempt(describe)


def _attempt(describe: Callable[[], ModelReport]) -> ModelReport:
    try:
        return describe()
    except Exception as error:
        return _unbuilt(error)


def _unbuilt(error: Exception) -> ModelReport:
    traceback.print_exc()
    problem = str(error) if isinstance(error, CannotRun) else f"{type(error).__name__}: {error}"
    return ModelReport(problem=" ".join(problem.split()))
