"""Setting the machine up from the wheels, beside its own packages. Standard library only."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "cfgx-out" / "gpu-run"
HOST = "cfgx"
_OLDEST_TORCH = (2, 11)
_DESCRIBE = """
import json, platform, numpy, torch
card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
found = {"card": card, "Python": platform.python_version(), "torch": torch.__version__}
print(json.dumps(found | {"CUDA": torch.version.cuda if card else None}))
"""


def describe() -> dict[str, str | None]:
    ended = subprocess.run([sys.executable, "-c", _DESCRIBE], stdout=subprocess.PIPE, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{sys.executable} needs torch and NumPy")
    found = json.loads(ended.stdout.splitlines()[-1])
    if tuple(map(int, found["torch"].split(".")[:2])) < _OLDEST_TORCH:
        sys.exit(f"torch {found['torch']} is older than {'.'.join(map(str, _OLDEST_TORCH))}")
    return found


def set_up(wheels: Path) -> dict[str, str]:
    """Install each list of the folder apart, and give the variables under which cfgx finds them."""
    if not (wheels / f"{HOST}.txt").exists():
        sys.exit(f"{wheels} was not made by `python -m scripts.gpu_run wheels`")
    variables = os.environ | {"CFGX_CACHE_DIR": str(WORK / "cache"), "PYTHONUNBUFFERED": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # on CUDA every rank imports the framework anew
    variables["PYTHONPATH"] = os.pathsep.join([str(_install(wheels, HOST)), str(ROOT)])
    for name in sorted({path.stem for path in wheels.glob("*.txt")} - {HOST}):
        site = shlex.quote(str(_install(wheels, name)))
        python = WORK / f"python-{name}"
        lines = [
            f'export PYTHONPATH={site} PATH={site}/bin:"$PATH"',
            f'exec {shlex.quote(sys.executable)} "$@"',
        ]
        python.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        python.chmod(0o755)
        ask = f"from cfgx.runtime.environment import variable; print(variable({name!r}))"
        variable = subprocess.check_output([sys.executable, "-c", ask], env=variables, text=True).strip()
        variables[variable] = str(python)
    return variables


def _install(wheels: Path, name: str) -> Path:
    site, listed = WORK / "site" / name, wheels / f"{name}.txt"
    marker = site / listed.name
    if not marker.exists() or marker.read_text() != listed.read_text():
        shutil.rmtree(site, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile"]
        pip += ["--no-warn-conflicts", "--find-links", wheels, "--target", site, "-r", listed]
        if subprocess.run(pip if name == HOST else [*pip, "--no-deps"], check=False).returncode:
            sys.exit(f"cannot install {listed}; are the wheels for this Python and this processor?")
        shutil.copyfile(listed, marker)
    return site
