"""requirements.txt, which pins the releases of the environment that verifies the target."""

from __future__ import annotations

import json
import os
from typing import Any

import cfgx
from cfgx.translator.dialects import DIALECTS
from cfgx.translator.output import Output

FILE = "requirements.txt"
_RECIPES = os.path.join(os.path.dirname(cfgx.__file__), "runtime", "drivers")


def needed(output: Output) -> list[str]:
    return list(dict.fromkeys(["torch", DIALECTS[output.target].distribution, *output.requirements]))


def requirements(output: Output) -> str:
    dialect, wanted = DIALECTS[output.target], needed(output)
    pins = dict(zip(wanted, wanted, strict=True))
    later: list[str] = []
    for step in _steps(dialect.folder):
        packages = {package.partition("==")[0]: package for package in step["packages"]}
        if output.release not in (None, "latest") and dialect.distribution in packages:
            packages[dialect.distribution] = f"{dialect.distribution}=={output.release}"
        reason = step.get("without_dependencies")
        if reason and dialect.distribution in packages:
            # pip would refuse the whole file if these stood in it.
            pins = {name: pin for name, pin in pins.items() if name not in packages}
            command = " ".join(["pip install --no-deps", *packages.values()])
            later += ["", f"# {reason}, so install it afterwards:", f"#   {command}"]
        else:
            pins |= {name: pin for name, pin in packages.items() if name in pins}
    return "\n".join(["# The releases that this job was written for.", *pins.values(), *later]) + "\n"


def _steps(folder: str) -> list[dict[str, Any]]:
    own = os.path.join(_RECIPES, folder, "environment.json")
    with open(own if os.path.exists(own) else os.path.join(_RECIPES, "environment.json"), "rb") as stream:
        steps: list[dict[str, Any]] = json.load(stream)["steps"]
    return steps
