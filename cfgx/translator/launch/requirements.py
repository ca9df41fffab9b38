"""requirements.txt, which pins the releases of the environment that verifies the target."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from cfgx.translator.dialects import DIALECTS
from cfgx.translator.output import Output

FILE = "requirements.txt"
ENGINE = "transformer-engine"
_ON_REQUEST = {"tensorboard"}
_RECIPES = Path(__file__).parents[2] / "runtime" / "drivers"


def what_it_needs(output: Output) -> str:
    """The comment for launch.sh."""
    engine = ", and Transformer Engine" if ENGINE in output.requirements else ""
    return f"# It needs the packages of {FILE}{engine}."


def requirements(output: Output) -> str:
    """What pip cannot install in one go stands in a comment, with the command for it."""
    dialect = DIALECTS[output.target]
    # ColossalAI imports it, and is installed without its dependencies.
    implied = ["transformers"] if dialect.distribution == "colossalai" else []
    pins = {name: name for name in ("torch", dialect.distribution, *implied, *output.requirements)}
    later: list[str] = []
    for step in _steps(dialect.folder):
        packages = {package.partition("==")[0]: package for package in step["packages"]}
        if output.release not in (None, "latest") and dialect.distribution in packages:
            packages[dialect.distribution] = f"{dialect.distribution}=={output.release}"
        reason = step.get("without_dependencies")
        if reason and dialect.distribution in packages:
            pins = {name: pin for name, pin in pins.items() if name not in packages}
            later += _afterwards(reason, "--no-deps", *packages.values())
        elif packages.keys() & pins.keys() - {"torch"}:
            # A recipe's unpinned packages are what its frameworks import without declaring it.
            helpers = {name for name, pin in packages.items() if name == pin} - _ON_REQUEST
            pins |= {name: pin for name, pin in packages.items() if name in pins or name in helpers}
    if pins.pop(ENGINE, None):
        why = "Transformer Engine, of which no release was verified, is built against torch"
        later += _afterwards(why, "--no-build-isolation", f"'{ENGINE}[pytorch]'")
    return "\n".join(["# The releases that this job was written for.", *pins.values(), *later]) + "\n"


def _afterwards(reason: str, *arguments: str) -> list[str]:
    return ["", f"# {reason}, so install it afterwards:", f"#   pip install {' '.join(arguments)}"]


def _steps(folder: str) -> list[dict[str, Any]]:
    own = _RECIPES / folder / "environment.json"
    steps: list[dict[str, Any]] = json.loads((own if own.exists() else _RECIPES / own.name).read_bytes())[
        "steps"
    ]
    return steps
