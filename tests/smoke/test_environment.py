"""The installer's own logic, with a script in uv's place. The real recipe builds `framework_python`."""

import os
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import uv

from cfgx.base.findings import CfgxError
from cfgx.runtime import environment, installer
from cfgx.runtime.drivers.catalog import InstallStep
from cfgx.smoke.verify import verify_sides
from tests.smoke.jobs import REFERENCE

UV = """#!/bin/sh
for last; do :; done
echo "$1" >> "$CFGX_CACHE_DIR/calls"
case $1 in
  --version) echo uv ;;
  venv) mkdir -p "$last/bin"; printf '#!/bin/sh\\n' > "$last/bin/python"; chmod +x "$last/bin/python" ;;
  pip) if [ -e "$CFGX_CACHE_DIR/offline" ]; then echo "error: no network"; exit 2; fi ;;
esac
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    script(tmp_path / "tools" / "uv", UV)
    monkeypatch.setenv("PATH", f"{tmp_path / 'tools'}:/usr/bin:/bin")
    monkeypatch.setenv("CFGX_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("UV_CONFIG_FILE", "unused")
    monkeypatch.delenv("CFGX_FRAMEWORK_PYTHON", raising=False)
    return tmp_path


def state():
    return environment.environments()[0].state


def test_without_an_environment_nothing_runs(cache):
    verdict = verify_sides(REFERENCE, REFERENCE)
    assert (verdict.status, verdict.device, state()) == ("not-run", None, "missing")
    assert "cfgx env install" in verdict.gaps[0]


def test_a_failed_installation_is_not_found_and_can_be_run_again(cache):
    (cache / "offline").touch()
    with pytest.raises(CfgxError, match=r"no network.*install\.log"):
        environment.install()
    assert (environment.find(), state()) == (None, "incomplete")
    (cache / "offline").unlink()
    assert environment.install() == environment.find() == cache / "frameworks" / "bin" / "python"


def test_an_interrupted_installation_is_not_found(cache):
    def interrupt(message):
        if "ColossalAI" in message:
            raise KeyboardInterrupt

    with pytest.raises(CfgxError, match="interrupted"):
        environment.install(interrupt)
    assert environment.find() is None


def test_another_recipe_is_outdated(cache):
    environment.install()
    (environment.folder() / environment.MARKER).write_text("torch==1.0\n")
    assert (environment.find(), state()) == (None, "outdated")


def test_a_step_that_the_recipe_gained_is_taken_in_place(cache):
    python, recipe = environment.install(), environment.recipe("frameworks")
    (environment.folder() / environment.MARKER).write_text(recipe._replace(steps=recipe.steps[:-1]).text)
    (cache / "calls").unlink()
    (cache / "offline").touch()
    assert (state(), environment.lacking(["frameworks"])) == ("ready", None)
    with pytest.raises(CfgxError, match="no network"):
        environment.install()
    assert environment.provide(print, "frameworks") == python
    assert environment.steps_to_add("frameworks") == recipe.steps[-1:]
    (cache / "offline").unlink()
    assert (environment.install(), environment.steps_to_add("frameworks")) == (python, [])
    calls = (cache / "calls").read_text().split()
    assert (calls.count("venv"), calls.count("pip")) == (0, 3)


def test_a_second_installer_waits_and_then_has_nothing_to_do(cache):
    waiting = threading.Event()
    with ThreadPoolExecutor() as pool:
        second = []

        def start_second(message):
            if not second:
                second.append(pool.submit(environment.install, lambda _: waiting.set()))
                assert waiting.wait(60)

        assert environment.install(start_second) == second[0].result()
    assert (cache / "calls").read_text().split().count("venv") == 1


def test_a_named_interpreter_is_used_as_it_is(cache, monkeypatch):
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", sys.executable)
    assert str(environment.install()) == sys.executable
    monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", str(cache / "nothing"))
    with pytest.raises(CfgxError, match="not a program"):
        environment.find()


def test_python_is_found_behind_a_failing_pyenv_shim(cache, monkeypatch):
    script(cache / "tools" / "python3.12", "#!/bin/sh\nexit 127\n")
    script(cache / "versions" / "3.12.1" / "bin" / "python", "#!/bin/sh\necho 3.12 /found\n")
    monkeypatch.setenv("PYENV_ROOT", str(cache))
    monkeypatch.setattr(sys, "executable", str(cache / "tools" / "python3.12"))
    assert installer.find_python("3.12") == "/found"


def test_each_environment_is_installed_and_asked_for_by_itself(cache):
    paddle = {"driver": "paddle"}
    environment.install(name="deepspeed")
    assert (state(), environment.find("paddle")) == ("ready", None)
    verdict = verify_sides(paddle, REFERENCE)
    assert (verdict.status, "`cfgx env install paddle`" in verdict.gaps[0]) == ("not-run", True)
    assert environment.install(name="paddle") == cache / "paddle" / "bin" / "python"
    with pytest.raises(CfgxError, match="not an environment"):
        environment.install(name="jax")


def index_with(folder, *releases):
    """An index on disk that holds these releases of an empty package, `probe`."""
    (folder / "probe").mkdir(parents=True)
    for release in releases:
        with zipfile.ZipFile(folder / "probe" / f"probe-{release}-py3-none-any.whl", "w") as wheel:
            info = f"probe-{release}.dist-info"
            wheel.writestr("probe.py", f"RELEASE = {release}\n")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: probe\nVersion: {release}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    links = (f'<a href="{path.name}">{path.name}</a>' for path in (folder / "probe").glob("*.whl"))
    (folder / "probe" / "index.html").write_text("".join(links))


OVERRIDE = 'override-dependencies = ["probe==1"]\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.toml", f'{OVERRIDE}index-url = "index"'),
        (
            "pyproject.toml",
            f'[project]\nname = "job"\nversion = "1"\n[tool.uv]\n{OVERRIDE}'
            '[[tool.uv.index]]\nname = "mirror"\nurl = "index"\ndefault = true',
        ),
    ],
)
def test_real_uv_takes_the_index_of_the_users_project_and_not_its_pins(tmp_path, monkeypatch, name, text):
    index_with(tmp_path / "index", 1, 2)
    (tmp_path / name).write_text(text)
    (tmp_path / "probe.py").write_text("RELEASE = 0\n")
    monkeypatch.chdir(tmp_path)
    for variable in [each for each in os.environ if each.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PATH", f"{os.path.dirname(uv.find_uv_bin())}:/usr/bin:/bin")
    monkeypatch.setenv("CFGX_CACHE_DIR", "cache")  # inside the project
    monkeypatch.setenv("UV_CACHE_DIR", "downloads")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("CFGX_FRAMEWORK_PYTHON", raising=False)
    recipe = environment.recipe("frameworks")._replace(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        steps=[InstallStep("probe", ["probe==2"])],
        check="import probe; assert probe.RELEASE == 2",
    )
    python = installer.install(recipe, print)
    assert [path.name for path in python.parents[1].glob("lib/*/*/probe-*")] == ["probe-2.dist-info"]
    assert (tmp_path / "downloads").is_dir()
