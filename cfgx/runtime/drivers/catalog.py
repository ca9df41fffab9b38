"""The drivers and their environments, as each driver's folder describes them. Standard library only."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

MAIN = "frameworks"
"""The environment of Megatron, DeepSpeed and ColossalAI."""
_HERE = os.path.dirname(os.path.abspath(__file__))


class Driver(NamedTuple):
    """A folder's `driver.json`."""

    module: str
    name: str
    environment: str
    distributions: list[str]
    """What the verdict gives the releases of."""
    most_ranks: int | None = None
    """Where it cannot run every layout of a miniature."""
    own_models: bool = False
    """Whether it trains the job's own model, which for a Transformers class is `trainee.current()`."""

    @property
    def uses_torch(self) -> bool:
        return "torch" in self.distributions


class InstallStep(NamedTuple):
    """One call of the installer, in a recipe."""

    title: str
    packages: list[str]
    without_dependencies: str = ""
    """The reason for leaving them out."""


class Recipe(NamedTuple):
    """An `environment.json`."""

    name: str
    python: str
    size: str
    steps: list[InstallStep]
    check: str
    """Python code that fails unless the installation works."""
    shown: list[str]
    """What `cfgx env list` gives the releases of."""

    @property
    def text(self) -> str:
        """What an environment records of the recipe that it was built from."""
        packages = (package for step in self.steps for package in step.packages)
        return "\n".join((f"python=={self.python}", *packages, ""))

    def steps_after(self, built_from: str) -> list[InstallStep] | None:
        """What an environment that was built from that text lacks; None if this recipe does not begin so."""
        for done in range(len(self.steps), 0, -1):
            if self._replace(steps=self.steps[:done]).text == built_from:
                return self.steps[done:]
        return None


def _described(file_name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for folder in ("", *sorted(os.listdir(_HERE))):
        if "." not in folder and os.path.isfile(path := os.path.join(_HERE, folder, file_name)):
            with open(path, encoding="utf-8") as stream:
                yield folder, json.load(stream)


@cache
def drivers() -> dict[str, Driver]:
    found = {fields["name"]: Driver(folder, **fields) for folder, fields in _described("driver.json")}
    return found | {"reference": Driver("reference", "reference", MAIN, ["torch"], own_models=True)}


@cache
def recipes() -> dict[str, Recipe]:
    """The main one first."""
    found = {}
    for _, fields in _described("environment.json"):
        fields["steps"] = [InstallStep(**step) for step in fields["steps"]]
        found[fields["name"]] = Recipe(**fields)
    return found


def running() -> Driver:
    """The driver that this process serves."""
    return drivers()[os.environ.get("CFGX_DRIVER", "reference")]
