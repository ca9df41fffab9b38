"""A value that a hint offers passes `check` itself."""

import random
import re

import pytest

import cfgx

GOOD = {
    "--num-layers": 12, "--hidden-size": 768, "--num-attention-heads": 12, "--ffn-hidden-size": 3072,
    "--seq-length": 1024, "--micro-batch-size": 2, "--global-batch-size": 96,
    "--tensor-model-parallel-size": 2, "--pipeline-model-parallel-size": 2, "world": 8,
}  # fmt: skip
PHRASES = {
    r"tensor parallel size of (N)": "--tensor-model-parallel-size",
    r"pipeline parallel size of (N)": "--pipeline-model-parallel-size",
    r"(N) heads": "--num-attention-heads",
    r"(N) layers": "--num-layers",
    r"hidden size of (N)": "--hidden-size",
    r"feed-forward size of (N)": "--ffn-hidden-size",
    r"sequence length of (N)": "--seq-length",
    r"global batch size of (N)": "--global-batch-size",
    r"world size of (N)": "world",
}


def errors(folder, sizes):
    flags = " ".join(f"{name} {size}" for name, size in sizes.items() if name != "world")
    (folder / "run.sh").write_text(
        "export CUDA_DEVICE_MAX_CONNECTIONS=1\n"
        f"torchrun --nproc_per_node {sizes['world']} pretrain_gpt.py {flags} "
        "--max-position-embeddings 2048 --train-iters 100 --lr 1e-4 --bf16 --sequence-parallel --mock-data "
        "--tokenizer-type NullTokenizer --vocab-size 256\n"
    )
    return [found for found in cfgx.check(folder / "run.sh").findings if found.severity == "error"]


def offers(found):
    for pattern, name in PHRASES.items():
        for sizes in re.findall(pattern.replace("N", r"\d+(?: or \d+)?"), found.hint):
            yield from ((name, int(size)) for size in sizes.split(" or "))


@pytest.mark.parametrize("name", [name for name in GOOD if name != "--micro-batch-size"])
def test_each_offered_value_of_a_megatron_job_passes(tmp_path, name):
    assert not errors(tmp_path, GOOD)
    choices = [GOOD[name] + step for step in (1, 3, 5, 6)]
    random.Random(name).shuffle(choices)
    broken = next(sizes for size in choices if errors(tmp_path, sizes := GOOD | {name: size}))
    before = errors(tmp_path, broken)
    offered = [each for found in before for each in offers(found)]
    assert offered
    for setting, size in offered:
        left = errors(tmp_path, broken | {setting: size})
        assert len(left) < len(before) and {each.code for each in left} <= {each.code for each in before}


def test_a_tensor_size_divides_both_the_heads_and_the_ranks(tmp_path):
    (tmp_path / "train.py").write_text(
        "import colossalai\nfrom colossalai.booster import Booster\n"
        "from colossalai.booster.plugin import HybridParallelPlugin\n"
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        "colossalai.launch_from_torch()\nmodel = GPT2LMHeadModel(GPT2Config(n_head=12))\n"
        "booster = Booster(plugin=HybridParallelPlugin(tp_size=8, pp_size=1))\nbooster.boost(model)\n"
    )
    (found,) = cfgx.check(tmp_path / "train.py", world_size=8, select=["model-not-shardable"]).findings
    assert found.hint == "Use tp_size=4."


@pytest.mark.parametrize(
    ("tensor", "bad", "good"),
    [('size=8, mode="3d"', 6, 8), ('size=9, mode="2d"', 4, 3), ('size=8, mode="2.5d", depth=2', 3, 2)],
)
def test_a_tensor_grid_splits_the_batch(tmp_path, tensor, bad, good):
    def check(batch):
        (tmp_path / "config.py").write_text(f"BATCH_SIZE = {batch}\nparallel = dict(tensor=dict({tensor}))\n")
        return cfgx.check(
            tmp_path / "config.py", world_size=72, select=["tensor-batch-not-divisible"]
        ).findings

    assert str(good) in check(bad)[0].hint
    assert not check(good)
