"""The folder of wheels: what cfgx and its environments hold, but for what comes with torch and NumPy."""

import os
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from cfgx.runtime import environment
from cfgx.runtime.drivers import catalog

from .machine import HOST, ROOT

MOST_BYTES = 60_000_000
# hf-xet only downloads models.
_LEFT_OUT = ("torch", "triton", "sympy", "mpmath", "networkx", "setuptools", "numpy", "hf-xet")
_LEFT_OUT_FAMILIES = ("nvidia-", "cuda-")
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29))]


def prepare(folder: Path, environments: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"{folder} is not empty")
    main = catalog.recipes()[catalog.MAIN]
    download = ["download", "--only-binary=:all:", "--python-version", main.python, "--dest", folder]
    download += [word for platform in _PLATFORMS for word in ("--platform", platform)]
    pure, compiled = set(), set()
    for name in environments:
        pins = _installed(environment.install(print, name))
        (folder / f"{name}.txt").write_text("".join(f"{pin}\n" for pin in sorted(pins)))
        pure |= {pin for pin in pins if pins[pin]}
        compiled |= {pin for pin in pins if not pins[pin]}
    # Some of the pure ones are published only as source.
    for pins in _without_rivals(pure):
        _pip("wheel", "--no-deps", "--ignore-requires-python", "--wheel-dir", folder, *pins)
    for pins in _without_rivals(compiled):
        _pip(*download, "--no-deps", *pins)
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (folder / f"{HOST}.txt").write_text("".join(f"{need}\n" for need in needs))
    _pip(*download, *needs)
    for wheel in folder.glob("bitsandbytes-*.whl"):
        _drop_gpu_libraries(wheel)
    sizes = [path.stat().st_size for path in folder.glob("*.whl")]
    print(f"{len(sizes)} wheels for Python {main.python}, {sum(sizes) / 1e6:.1f} MB, in {folder}")
    if sum(sizes) > MOST_BYTES:
        sys.exit(f"that is more than {MOST_BYTES / 1e6:.0f} MB")
    return 0


def _installed(python: Path) -> dict[str, bool]:
    """The releases that cfgx is tested with, and whether each is pure Python."""
    sites = [str(site) for site in python.parent.parent.glob("lib/python3*/site-packages")]
    pins = {}
    for each in metadata.distributions(path=sites):
        name = canonicalize_name(each.name)
        if name not in _LEFT_OUT and not name.startswith(_LEFT_OUT_FAMILIES):
            pins[f"{name}=={each.version}"] = "-none-any" in (each.read_text("WHEEL") or "")
    return pins


def _without_rivals(pins: set[str]) -> list[list[str]]:
    """In as few groups as possible, since one call of pip takes only one release of a package."""
    groups: list[dict[str, str]] = []
    for pin in sorted(pins):
        name = pin.partition("==")[0]
        if all(name in group for group in groups):
            groups.append({})
        next(group for group in groups if name not in group)[name] = pin
    return [list(group.values()) for group in groups]


def _pip(*words: object) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, words)]
    if subprocess.run(command, env=os.environ | {"DS_BUILD_OPS": "0"}, check=False).returncode:
        sys.exit(f"pip {words[0]} failed")


def _drop_gpu_libraries(wheel: Path) -> None:
    """ColossalAI imports bitsandbytes, but only its 8-bit optimizers call these large files."""
    slim = wheel.with_suffix(".part")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(slim, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.infolist():
            if not member.filename.endswith(".so") or member.filename.endswith("_cpu.so"):
                new.writestr(member, old.read(member))
    slim.replace(wheel)
