"""A folder that runs both sides on a cluster without cfgx, and the comparison of what it leaves."""

from __future__ import annotations

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import cfgx.models
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.runtime.drivers.devices import trace_name
from cfgx.runtime.drivers.protocol import BUNDLE_FILE, Miniature, Result, load_result, with_python_files
from cfgx.runtime.worker import DRIVERS_FOLDER
from cfgx.smoke.judging import Side, judge
from cfgx.smoke.options import SmokeOptions, prepared
from cfgx.smoke.results import Verification
from cfgx.smoke.text import TextFindings, add_text, cover_recipe
from cfgx.translator.driver_input import DriverInput

VERSION = 1
"""Of the bundle's file and its traces. Raise it when an earlier cfgx would misread them."""
_MODELS_FOLDER = Path(cfgx.models.__file__).parent
_COMPANIONS = ("ds_config.json", "config.py")
_README = """\
# A cfgx smoke run

Put this folder on a file system that all ranks share. Run each side, one after the other, in an environment
that has its framework and `transformers`; cfgx is not needed. Up to 8 ranks are used, and 4 are enough
for most jobs.

    torchrun --standalone --nproc-per-node 4 drivers/main.py source
    torchrun --standalone --nproc-per-node 4 drivers/main.py target

Under Slurm, use `srun --ntasks 4 python drivers/main.py source`, with the GPUs that you can get.

You can start more ranks than you have GPUs. One rank trains on each GPU, and a layout that needs more ranks
also runs in full on the CPU. Anything that a GPU cannot run also runs on the CPU, unless the bundle was
written with `--device cuda`.

The traces and logs are written to `traces/`. Copy the folder back, and compare them:

    cfgx verify PATH/TO/THIS/FOLDER
"""


def is_bundle(folder: str | Path) -> bool:
    return (Path(folder) / BUNDLE_FILE).is_file()


def write_bundle(
    source: DriverInput,
    target: DriverInput,
    folder: str | Path,
    options: SmokeOptions | None = None,
    *,
    force: bool = False,
    text: TextFindings | None = None,
) -> list[Path]:
    """Write the bundle and return what is at its top. `force` replaces an earlier bundle, traces and all."""
    folder, options = Path(folder), options or SmokeOptions()
    try:
        if folder.exists() and any(folder.iterdir()) and not (force and is_bundle(folder)):
            hint = "Add --force to replace it." if is_bundle(folder) else "Choose a new or empty folder."
            raise CfgxError("output-exists", "the folder is not empty", Position(str(folder)), hint)
        for name in ("drivers", "traces", "source", "target"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for package, name in ((DRIVERS_FOLDER, "drivers"), (_MODELS_FOLDER, "drivers/models")):
            shutil.copytree(package, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        natives = zip(("source", "target"), prepared(source, target, options), strict=True)
        sides = {name: _with_own_files(native, folder, name) for name, native in natives}
        (folder / "README.md").write_text(_README)
        settings = {"version": VERSION, "sides": sides, "timeout": options.timeout, "device": options.device}
        (folder / BUNDLE_FILE).write_text(json.dumps(settings | {"text": text}, indent=2) + "\n")
    except OSError as error:
        hint = "Choose a writable folder."
        raise CfgxError("unwritable", f"cannot write the bundle: {error}", hint=hint) from error
    return sorted(folder.iterdir())


def _with_own_files(native: DriverInput, folder: Path, side: str) -> DriverInput:
    def copied(name: str) -> str:
        original = Path(name)
        (folder / side).mkdir(exist_ok=True)
        for path in (original, *filter(Path.is_file, map(original.with_name, _COMPANIONS))):
            shutil.copyfile(path, folder / side / path.name)
        return f"{side}/{original.name}"

    return with_python_files(native, copied)


def compare_bundle(folder: str | Path, allow: Collection[str] = ()) -> Verification:
    """Judge the traces that the bundle's two runs left. Nothing in the folder is run."""
    folder = Path(folder)
    try:
        settings = _read_settings(folder)
        natives = settings["sides"]
        source, target = (_read_side(folder, name, natives[name]) for name in ("source", "target"))
        verdict = judge(source, target, allow)
        if settings.get("text"):
            add_text(verdict, settings["text"], allow)
        else:  # written before bundles kept it
            cover_recipe(verdict)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        message = f"the bundle is damaged ({type(error).__name__}: {error})"
        hint = "Copy the whole folder back, or write the bundle and run it again."
        raise CfgxError("bad-bundle", message, Position(str(folder)), hint) from error
    verdict.logs = str(folder / "traces")
    return verdict


def _read_settings(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads((folder / BUNDLE_FILE).read_text())
    version = settings.get("version", 1)
    if version != VERSION:
        message = f"the bundle has version {version!r}, and this cfgx reads version {VERSION}"
        raise CfgxError("bad-bundle", message, Position(str(folder / BUNDLE_FILE)), "Upgrade cfgx.")
    return settings


def _read_side(folder: Path, name: str, native: DriverInput) -> Side:
    traces = folder / "traces" / name
    if not (traces / "plan.json").exists():
        hint = f"Run `torchrun --standalone --nproc-per-node 4 drivers/main.py {name}` in it first."
        raise CfgxError("bundle-not-run", f"the {name} has not been run", Position(str(folder)), hint)

    def read(task: str) -> Result:
        path = traces / f"{task}.json"
        result = load_result(path) if path.exists() else Result("crashed", "it wrote no trace")
        result.log = str(path.with_suffix(".log"))
        return result

    plan = json.loads((traces / "plan.json").read_text())
    shapes = {"cuda": plan.get("cuda_minis", ()), "cpu": plan["minis"]}
    minis = [(Miniature(**shape), device) for device in shapes for shape in shapes[device]]
    runs = [(mini, read(trace_name(mini, device))) for mini, device in minis]
    return Side(name, native, read("full-size"), runs)
