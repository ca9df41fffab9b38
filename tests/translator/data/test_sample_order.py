"""The samples of written jobs, held to Megatron's own parser, provider and samplers."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

import cfgx
from cfgx.translator.write import write_job
from tests.jobs import read
from tests.translator.data.jobs import LOCAL, MASKS, MODEL, NULL, ROPE, STEPS, script, write_tokenizer

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

USUAL = f"{NULL} {STEPS}"
BLEND = "--data-path 0.7 a 0.3 b --split 80,15,5"
FILES = {
    "blend.txt": "2 a\n1 b\n",
    "blends.json": json.dumps({"train": "1 a 3 b", "valid": ["c"], "test": None}),
}
SAME = {
    "one file, several passes": f"{USUAL} --data-path a --split 80,20 --seed 7",
    "the default split": f"{USUAL} --data-path c",
    "weights": f"{USUAL} {BLEND}",
    "no weights": f"{USUAL} --data-path c d --split 8,2,0",
    "surplus": f"{USUAL} {BLEND} --mid-level-dataset-surplus 1.5",
    "per split": f"{USUAL} --train-data-path 1 a 1 b --valid-data-path c",
    "a file of words": f"{USUAL} --data-args-path blend.txt --split 80,20,0",
    "a file of blends": f"{USUAL} --per-split-data-args-path blends.json",
    "mock": f"{USUAL} --mock-data --eod-mask-loss",
    # The 7 samples that are never used add a pass over the data.
    "planned samples": f"{NULL} --global-batch-size 8 --train-samples 79 --data-path a --split 80,20",
    "ramp": f"{NULL} --step-batch-size-schedule '0:4 256:8' --train-samples 64 "
    f"--eval-global-batch-size 8 {BLEND}",
    "cyclic": f"{USUAL} {BLEND} --dataloader-type cyclic",
    "cyclic, unsharded": f"{USUAL} --data-path a --split 80,20 --dataloader-type cyclic --no-data-sharding",
    "cyclic, again and again": f"{USUAL} --data-path a b --split 50,50 --dataloader-type cyclic",
    "padding": f"{USUAL} {BLEND} --null-tokenizer-pad-id 5 --null-tokenizer-eod-id 9 --eod-mask-loss",
    "masks": f"{USUAL} {BLEND} {MASKS}",
    "positions alone": f"{USUAL} {BLEND} --reset-position-ids",
    "masks with rope": f"{USUAL} {BLEND} {ROPE} --reset-attention-mask",
    "gpt2": f"{STEPS} {BLEND} {MASKS} --vocab-size 64 --tokenizer-type GPT2BPETokenizer "
    "--vocab-file gpt2/vocab.json --merge-file gpt2/merges.txt",
    "hugging face": f"{STEPS} {BLEND} {MASKS} --vocab-size 64 --tokenizer-type HuggingFaceTokenizer "
    "--tokenizer-model gpt2 --tokenizer-special-tokens 7 8",
}
OTHERS = {
    "missing": f"{USUAL} --data-path 1 a 1 nowhere --split 9,1",
    "an empty share": f"{USUAL} --data-path a",
    "too few": f"{USUAL} --data-path a b --split 50,50",
}


def draw(python, folder, *options):
    """Each job's flags reach its train.py through real bash."""
    (folder / "torchrun").write_text('#!/bin/bash\nprintf "%s\\0" "$@"\n')
    (folder / "torchrun").chmod(0o755)
    variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    variables["DRIVERS_FROM"] = str(Path(cfgx.__file__).parents[1])
    for name, text in FILES.items():
        (folder / name).write_text(text)
    variables["HF_HUB_OFFLINE"] = "1"
    write_tokenizer(folder / "gpt2", 64)  # under the name that Megatron would look up on the hub
    cases = {}
    for number, (name, flags) in enumerate((SAME | OTHERS).items()):
        reading, out = read({"run.sh": script(f"{LOCAL} {flags}")}), folder / f"out{number}"
        for path, text in write_job(reading, "deepspeed").files.items():
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            (out / path).write_text(text)
        launch = ["bash", out / "launch.sh"]
        words = subprocess.check_output(launch, cwd=folder, env=variables, text=True).split("\0")[:-1]
        steps = reading.plan.run.steps
        cases[name] = {
            "folder": str(out),
            "source": shlex.split(f"{MODEL} {LOCAL} {flags}") if name in SAME else None,
            "written": words[words.index(str(out / "train.py")) + 1 :],
            "steps": steps,
            "counts": [reading.plan.consumed_samples(), (steps // 4 + 1) * 8],
        }
    (folder / "cases.json").write_text(json.dumps(cases))
    command = [python, Path(__file__).with_name("draw_samples.py"), "cases.json", "results.json", *options]
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, check=False, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def drawn(framework_python, tmp_path_factory):
    return draw(framework_python, tmp_path_factory.mktemp("samples"), "--megatron")


@pytest.mark.parametrize("name", SAME)
def test_a_written_job_draws_megatrons_samples_on_any_layout(drawn, name):
    (train, valid), (their_train, their_valid) = drawn[name]["samples"], drawn[name]["megatron"]
    assert len(their_train) >= 64
    assert train == their_train
    assert valid[:8] == their_valid[:8]
    assert drawn[name]["keeps_random_state"]


@pytest.mark.parametrize("name", ["gpt2", "hugging face"])
def test_a_real_tokenizer_gives_the_end_token(drawn, name):
    assert drawn[name]["samples"] == drawn["masks"]["samples"]


def test_missing_or_short_data_stops_the_job(drawn):
    assert "nowhere.idx is not found" in drawn["missing"]["stopped"]
    assert "60 documents of a are too few for --split 969,30,1" in drawn["an empty share"]["stopped"]
    assert "the run needs 64" in drawn["too few"]["stopped"]


def assert_masks_hold(results):
    assert results["masks"]["leak"] < 1e-4
    assert results["masks with rope"]["leak"] < 1e-4
    assert results["positions alone"]["leak"] > 1e-2


def test_the_stock_classes_honour_the_masks(drawn):
    assert_masks_hold(drawn)


def test_transformers_5_has_the_same_samples_and_masks(drawn, python_of, tmp_path):
    theirs = draw(python_of("huggingface"), tmp_path)
    for name in ("weights", "masks", "mock", "gpt2", "hugging face"):
        assert theirs[name]["samples"] == drawn[name]["megatron"]
    assert_masks_hold(theirs)
