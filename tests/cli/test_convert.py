import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import cfgx as library

JSON = ("--format", "json")
JOBS = {
    "megatron": "megatron/pretrain_llama_7b.sh",
    "deepspeed": "deepspeed",
    "colossalai": "colossalai",
    "colossalai-gpc": "colossalai-gpc/gpt2_medium.py",
}
CONFIG = {
    "train_batch_size": 64,
    "train_micro_batch_size_per_gpu": 4,
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
}


def write_config(**keys):
    Path("ds.json").write_text(json.dumps(CONFIG | keys, indent=1))
    return "ds.json"


def files_here():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize(("source", "target"), [(a, b) for a in JOBS for b in JOBS if a != b])
def test_each_example_converts_to_each_dialect_and_shows_the_same(cfgx, examples, source, target):
    world = ("--world-size", 8) if source == "colossalai-gpc" else ()
    result = cfgx("convert", f"{source}->{target}", examples / JOBS[source], *world, *JSON)
    changed = [row for row in result.json["ledger"] if row["fate"] == "changed"]
    assert result.status == bool(changed)
    assert all("bf16" in row["note"] and target == "colossalai-gpc" for row in changed)
    assert sorted(result.json["files"]) == files_here()
    assert result.json["verification"]["status"] == "not-run"
    assert all({"setting", "value", "fate", "target", "note"} <= row.keys() for row in result.json["ledger"])

    before = cfgx("show", examples / JOBS[source], *world, *JSON).json
    after = cfgx("show", f"cfgx-out/{target}", *JSON).json
    assert (before["dialect"], after["dialect"]) == (source, target)
    assert after["plan"]["batch"] == before["plan"]["batch"]
    for key in ("lr", "weight_decay", "clip_norm"):
        assert after["plan"]["optimizer"][key] == before["plan"]["optimizer"][key]


def test_the_report_fits_one_screen_and_verbose_has_every_row(cfgx, examples):
    job = examples / JOBS["megatron"]
    short = cfgx("convert", "megatron->colossalai", job)
    assert len(short.out.splitlines()) <= 40
    for text in ("2 micro x 32 accum x 16 data = 1024", "colossalai-gpc", "No smoke run", "cfgx env install"):
        assert text in short.out
    whole = cfgx("convert", "megatron->colossalai", job, "--force", "--verbose").out
    ledger = cfgx("convert", "megatron->colossalai", job, "--force", *JSON).json["ledger"]
    assert [row["setting"] for row in ledger if row["setting"] not in whole] == []


def test_every_missing_fact_is_listed_at_once(cfgx):
    Path("ds.json").write_text('{"train_micro_batch_size_per_gpu": MICRO,\n"bf16": {"enabled": "auto"}}')
    result = cfgx("convert", "deepspeed->megatron", "ds.json")
    assert (result.status, result.out, files_here()) == (2, "", ["ds.json"])
    for text in ("--world-size N", "--set MICRO=", "--set precision.dtype=", "ds.json:2"):
        assert text in result.err
    given = ("--world-size", 4, "--set", "MICRO=2", "--set", "precision.dtype=bf16")
    result = cfgx("convert", "deepspeed->megatron", "ds.json", *given, *JSON)
    assert result.status == 0
    assert "optimizer.lr" in [required["key"] for required in result.json["inputs"]]


def test_an_inconsistent_job_shows_but_does_not_convert(cfgx):
    path = write_config()
    assert cfgx("show", path, "--world-size", 3).status == 0
    result = cfgx("convert", "deepspeed->colossalai", path, "--world-size", 3, *JSON)
    assert (result.status, result.json["files"], files_here()) == (1, [], ["ds.json"])
    assert "batch-not-divisible" in result.codes


def test_a_change_in_training_is_written_and_fails_until_it_is_allowed(cfgx):
    path = write_config(optimizer={"type": "Adam", "params": {"lr": 1e-4, "bias_correction": False}})
    command = ("convert", "deepspeed->colossalai", path, "--world-size", 8, "--force")
    result = cfgx(*command)
    assert result.status == 1
    assert "--allow=optimizer.params.bias_correction --force" in result.out
    assert "bias_correction" in Path("cfgx-out/colossalai/train_setup.py").read_text()
    assert cfgx(*command, "--allow", "gradient_clipping").status == 1
    assert cfgx(*command, "--allow", "optimizer.params.bias_correction").status == 0


def test_files_are_replaced_only_with_force_and_never_the_source(cfgx):
    command = ("convert", "deepspeed->deepspeed", write_config(), "--world-size", 8, "-o", "out")
    Path("out").mkdir()
    Path("out/train_setup.py").write_text("mine")
    assert cfgx(*command, *JSON).codes == ["output-exists"]
    assert (os.listdir("out"), Path("out/train_setup.py").read_text()) == (["train_setup.py"], "mine")
    assert cfgx(*command, "--force").status == 0
    assert sorted(os.listdir("out")) == [
        "ds_config.json",
        "launch.sh",
        "requirements.txt",
        "train.py",
        "train_setup.py",
    ]
    assert cfgx("convert", "deepspeed->deepspeed", "out", "-o", "out", "--force").status == 2
    config = Path(command[2]).read_text()
    assert cfgx(*command, "--force", "--report", command[2]).status == 2
    assert Path(command[2]).read_text() == config


def test_a_failed_write_leaves_nothing(cfgx, examples):
    Path("out").mkdir()
    Path("out/model").write_text("a file where a folder is needed")
    result = cfgx("convert", "megatron->deepspeed", examples / JOBS["megatron"], "-o", "out", *JSON)
    assert (result.status, result.codes, files_here()) == (2, ["unwritable"], ["out/model"])


def test_from_and_to_stand_for_the_arrow(cfgx):
    result = cfgx(
        "convert",
        "--from",
        "deepspeed@0.14.4",
        "--to",
        "colossalai",
        write_config(),
        "--world-size",
        8,
        *JSON,
    )
    assert (result.status, result.json["source"]["plan"]["optimizer"]["clip_norm"]) == (0, 0)


def test_what_the_output_requires_comes_with_a_way_to_give_it(cfgx):
    result = cfgx("convert", "deepspeed->megatron", write_config(), "--world-size", 8)
    assert "=VALUE and so on, or --model FILE" in result.out


def test_a_model_config_gives_the_shape(cfgx):
    shape = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    Path("config.json").write_text(json.dumps(shape))
    cfgx("convert", "deepspeed->megatron", write_config(), "--world-size", 8, "--model", "config.json")
    script = Path("cfgx-out/megatron/launch.sh").read_text()
    assert all(flag in script for flag in ("--hidden-size 64", "--swiglu", "RMSNorm", "--hidden-dropout 0"))


def shell(command, **options):
    program = f"{shlex.quote(sys.executable)} -m cfgx"
    return subprocess.run(["bash", "-c", f"{program} {command}"], capture_output=True, text=True, **options)


def test_an_unquoted_arrow_works_and_says_what_the_shell_did(cfgx, examples):
    done = shell(f"convert megatron->colossalai {shlex.quote(str(examples / JOBS['megatron']))}")
    assert done.returncode == 0
    assert "the shell created this empty file" in done.stderr
    assert "Wrote cfgx-out/colossalai/" in done.stderr
    assert Path("colossalai").read_text() == ""


def test_standard_input(cfgx):
    done = shell("show - --world-size 8 --format json", input=json.dumps(CONFIG))
    assert json.loads(done.stdout)["plan"]["batch"]["accumulation"] == 2


def test_a_static_convert_imports_no_heavy_library(cfgx, examples):
    code = (
        "import sys; from cfgx.cli.running import run;"
        f"status = run(['convert', 'megatron->colossalai', {str(examples / JOBS['megatron'])!r}]);"
        "sys.exit(status or sorted({'torch', 'libcst', 'jsonschema', 'yaml'} & sys.modules.keys()) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_python_api(cfgx, examples):
    job = examples / JOBS["megatron"]
    assert library.show(job, values={"TP": 4}).plan.parallel.data == 8
    conversion = library.convert(job, "deepspeed", output="out", verify=False)
    assert conversion.ok
    assert library.diff(job, "out").same_training is True
    with pytest.raises(library.CfgxError, match="exists"):
        library.convert(job, "deepspeed", output="out")
    assert all(getattr(library, name) for name in library.__all__)
