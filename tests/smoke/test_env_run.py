"""`cfgx env run`, mostly with this interpreter in the frameworks' place."""

import os
import signal
import subprocess
import sys

import pytest

from cfgx.runtime import running

ENV_RUN = [sys.executable, "-m", "cfgx", "env", "run"]
OWN = os.environ | {"CFGX_FRAMEWORK_PYTHON": sys.executable}


def env_run(*words, variables=OWN):
    return subprocess.run([*ENV_RUN, *words], env=variables, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", [[], ["frameworks"], ["deepspeed"]])
def test_the_command_gets_its_words_and_the_environments_programs(name):
    script = 'command -v python; echo "$@"; exit 7'
    ended = env_run(*name, "--", "sh", "-c", script, "sh", "--format", "json", "--help", "--", "x")
    python = os.path.join(os.path.dirname(sys.executable), "python")
    assert (ended.returncode, ended.stdout.splitlines()) == (7, [python, "--format json --help -- x"])


def test_signals_reach_the_command():
    command = [*ENV_RUN, "--", "sh", "-c", "trap 'exit 42' TERM; echo ready; while :; do sleep 0.1; done"]
    with subprocess.Popen(command, env=OWN, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 42
    assert env_run("--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["python", "train.py"], 2, "must follow `--`"),
        (["--"], 2, "must follow `--`"),
        (["jax", "--", "true"], 2, "not an environment"),
        (["--", "no-such-program"], 127, "cannot start no-such-program"),
    ],
)
def test_what_cannot_start_is_named(words, status, said):
    ended = env_run(*words)
    assert (ended.returncode, said in ended.stderr) == (status, True)


@pytest.mark.parametrize(
    ("pins", "name"),
    [
        ("torch==2.13.0\ntransformers==5.27.1  # the Trainer\nwandb\n", "huggingface"),
        ("torch==2.13.0\ntransformers==4.51.3\n", "frameworks"),
        ("torch==2.13.0\n", "frameworks"),
        ("transformers==4.0.0\n", "frameworks"),
    ],
)
def test_a_written_job_chooses_its_environment(tmp_path, pins, name):
    (tmp_path / "launch.sh").touch()
    (tmp_path / "requirements.txt").write_text(pins)
    assert running.choose(["bash", str(tmp_path / "launch.sh"), "--stop-at-step", "2"]) == name


BESIDE_MEGATRONS_DATA = """
import sys, torch, torch.distributed as dist
import deepspeed, megatron.core.datasets.gpt_dataset
if torch.cuda.is_available():
    sys.exit(print("a GPU"))
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
names = ("colossalai", "deepspeed", "huggingface", "megatron", "pytorch")
print(dist.get_backend(), *(name for name in names if f"cfgx_drivers.standins.{name}" in sys.modules))
"""


@pytest.mark.frameworks
@pytest.mark.thorough
def test_only_the_imported_framework_gets_stand_ins_even_with_a_new_search_path(framework_python):
    is_cached = "CFGX_FRAMEWORK_PYTHON" not in os.environ
    command = ["env", *["PYTHONPATH="] * is_cached, "python", "-c", BESIDE_MEGATRONS_DATA]
    ended = env_run("--", *command, variables=os.environ)
    assert ended.stdout.splitlines()[-1] in ("gloo deepspeed pytorch", "a GPU"), ended.stderr
