"""`convert` warns where the target needs much more memory, or other ranks."""

import subprocess
import sys

import pytest

import cfgx

CODES = {"memory-grows", "ranks-changed"}
GPT_7B = "--num-layers 32 --hidden-size 4096 --num-attention-heads 32"
SMALL = "--num-layers 4 --hidden-size 256 --num-attention-heads 8"
# A batch of 2 cannot fill the ranks that tensor parallelism leaves.
SPLIT = "--tensor-model-parallel-size 4 --global-batch-size 2"


def job(tmp_path, flags):
    script = f"""torchrun --nproc_per_node 8 pretrain_gpt.py {flags} --bf16 --micro-batch-size 1 --lr 1e-4
        --seq-length 2048 --max-position-embeddings 2048 --train-iters 100 --mock-data
        --tokenizer-type NullTokenizer --vocab-size 51200"""
    (tmp_path / "run.sh").write_text(f"export CUDA_DEVICE_MAX_CONNECTIONS=1\n{' '.join(script.split())}\n")
    return tmp_path / "run.sh"


def warnings(tmp_path, flags, target, **options):
    result = cfgx.convert(job(tmp_path, flags), target, output=tmp_path / "out", verify=False, **options)
    assert result.target
    return {each.code: each.message for each in result.findings if each.code in CODES}


def test_fewer_ranks_and_more_memory_are_both_said(tmp_path):
    found = warnings(tmp_path, f"{GPT_7B} {SPLIT}", "huggingface")
    assert "2 GPUs, and the source on 8" in found["ranks-changed"]
    assert "parallel.tensor goes from 4 to 1" in found["memory-grows"]


@pytest.mark.parametrize(
    ("flags", "target", "options", "codes"),
    [
        (f"{SMALL} {SPLIT}", "huggingface", {}, {"ranks-changed"}),
        (f"{GPT_7B} {SPLIT}", "huggingface", {"gpu": "200GB"}, {"ranks-changed"}),
        (f"{GPT_7B} {SPLIT}", "megatron", {}, set()),
        (f"{GPT_7B} --global-batch-size 64 --use-distributed-optimizer", "deepspeed", {}, set()),
        (f"{GPT_7B} --global-batch-size 64", "deepspeed", {"to_world_size": 4}, set()),
    ],
)
def test_no_warning_without_a_cause(tmp_path, flags, target, options, codes):
    assert warnings(tmp_path, flags, target, **options).keys() == codes


def test_an_unchanged_layout_does_not_load_the_estimate(tmp_path):
    code = """import sys, cfgx
cfgx.convert(sys.argv[1], "deepspeed", output=sys.argv[2], verify=False)
assert "cfgx.memory.growth" in sys.modules and "cfgx.memory.estimating" not in sys.modules"""
    path = job(tmp_path, f"{GPT_7B} --global-batch-size 64 --use-distributed-optimizer")
    subprocess.run([sys.executable, "-c", code, path, tmp_path / "out"], check=True)
