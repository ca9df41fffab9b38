"""cfgx as a user installs it: outside the checkout, from a wheel or a git URL, with pip or with uv."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from cfgx.job.scanning import scan
from cfgx.runtime.installer import find_python

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]
ROOT = Path(__file__).parents[2]
NAME = "cfgx-train"


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of one commit, so that what is not committed yet is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for path in map(Path, scan(str(ROOT))):
        (folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to(ROOT))
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Test"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, which is thereby tested too."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


def with_pip(requirement, python, folder):
    run(python, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--no-compile", requirement)
    return folder / "venv/bin/cfgx"


def with_uv(requirement, python, folder):
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run(find_uv_bin(), "tool", "install", "--python", python, requirement, env=os.environ | places)
    return folder / "bin/cfgx"


def test_the_wheel_is_typed_and_licensed_and_holds_no_tests(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "cfgx/py.typed" in names
    assert any(name.endswith("/licenses/LICENSE") for name in names)
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"cfgx", "cfgx_train"}
    assert not [name for name in names if name.endswith(".pyc")]


@pytest.mark.parametrize(
    ("install", "origin", "version"),
    [
        (with_pip, "wheel", "3.13"),
        (with_pip, "git", "3.12"),
        (with_uv, "wheel", "3.11"),
        (with_uv, "git", "3.13"),
    ],
)
def test_an_installed_copy_converts_verifies_explains_and_serves(
    install, origin, version, repository, wheel, framework_python, tmp_path, monkeypatch
):
    # Older pips refuse a git URL without a host.
    url = wheel.as_uri() if origin == "wheel" else f"git+file://localhost{repository}"
    python = find_python(version)
    assert python, f"these tests need Python {version}"
    cfgx = install(f"{NAME}[serve] @ {url}", python, tmp_path)
    shutil.copytree(ROOT / "examples/deepspeed", tmp_path / "job")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", str(framework_python))
    monkeypatch.delenv("PYTHONPATH", raising=False)

    assert run(cfgx, "--version").split()[1] in wheel.name
    converted = json.loads(
        run(cfgx, "convert", "deepspeed->colossalai", "job", "--verify", "--format", "json")
    )
    assert converted["verification"]["status"] == "passed"
    assert "pipeline" in run(cfgx, "explain", "NUM_MICRO_BATCHES")
    assert "1 job" in run(cfgx, "check", "job")
    assert "colossalai" in run(cfgx, "codemod", "deepspeed->colossalai", "job")
    with subprocess.Popen([cfgx, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(
                base_url=server.stdout.readline().split()[2], timeout=60, trust_env=False
            ) as client:
                assert "app.js" in client.get("/").text
                example = client.get("/api/catalog").json()["examples"][0]
                assert client.post(
                    "/api/convert", json={"files": example["files"], "to": example["to"]}
                ).json()["ok"]
        finally:
            server.terminate()


def test_without_the_extra_it_writes_the_reference_and_says_what_serving_needs(wheel, tmp_path):
    cfgx = with_uv(wheel, find_python("3.12"), tmp_path)
    run(cfgx, "docs", "-o", "reference", cwd=tmp_path)
    page = "rules/batch-not-divisible.md"
    assert (tmp_path / "reference" / page).read_text() == (ROOT / "docs/reference" / page).read_text()
    refused = subprocess.run([cfgx, "serve", "--port", "0"], capture_output=True, text=True, timeout=60)
    assert refused.returncode == 2
    assert "[serve]" in refused.stderr
