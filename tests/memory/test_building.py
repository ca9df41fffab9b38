"""The peak while the model is built."""

import pytest

import cfgx
from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import Hardware, parse_hardware
from tests.jobs import checked, read

IMPORTS = """
import colossalai, deepspeed, torch
from colossalai.booster import Booster
from colossalai.booster.plugin import GeminiPlugin, HybridParallelPlugin
from colossalai.lazy import LazyInitContext
from colossalai.nn.optimizer import HybridAdam
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from elsewhere import build

class Net(torch.nn.Module):
    pass

config = AutoConfig.from_pretrained("base")
tokenizer = AutoTokenizer.from_pretrained("base")
"""
NEW = "model = AutoModelForCausalLM.from_config(config)"
SIZE, RANKS = 10_000_000_000, 8
MACHINE = {"gpu": "a100-80g", "host_memory": "256GB", "world_size": RANKS}


def deepspeed(build, stage=3, **zero):
    config = {"train_batch_size": 8, "bf16": {"enabled": True}, "zero_optimization": {"stage": stage, **zero}}
    return {"train.py": f"{IMPORTS}\n{build}\ndeepspeed.initialize(model=model, config={config})\n"}


def booster(build, plugin):
    boost = f"Booster(plugin={plugin}).boost(model, HybridAdam(model.parameters(), lr=1e-3))"
    return {"train.py": f"{IMPORTS}\ncolossalai.launch_from_torch()\n{build}\n{boost}\n"}


def built(files):
    return estimate(read(files, world_size=RANKS), parse_hardware(parameters=SIZE)).building


@pytest.mark.parametrize(
    ("build", "way", "size"),
    [
        (NEW, "whole", 4),
        ("model = Net()", "whole", 4),
        ("model = AutoModelForCausalLM.from_pretrained('base', torch_dtype=torch.bfloat16)", "whole", 2),
        ("model = AutoModelForCausalLM.from_pretrained('base', dtype=torch.float32)", "whole", 4),
        (f"with deepspeed.zero.Init(enabled=False):\n    {NEW}", "whole", 4),
        (f"with deepspeed.zero.Init():\n    {NEW}", "parts", 0),
        (f"with torch.device('meta'):\n    {NEW}", "unknown", 0),
        ("model = AutoModelForCausalLM.from_pretrained('base', device_map='cuda')", "unknown", 0),
        (f"torch.set_default_device('cuda')\n{NEW}", "unknown", 0),
        ("model = build()", "unknown", 0),
    ],
)
def test_zero_3_moves_a_model_that_was_built_whole_to_the_gpu(build, way, size):
    found = built(deepspeed(build))
    assert (found.way, found.host) == (way, size * SIZE * RANKS)
    assert found.gpu == 2 * SIZE if way == "whole" else found.gpu < SIZE / 2


@pytest.mark.parametrize(
    ("build", "plugin", "host"),
    [
        (NEW, "GeminiPlugin()", 4),
        (f"with LazyInitContext():\n    {NEW}", "GeminiPlugin()", 0),
        (NEW, "HybridParallelPlugin(tp_size=8, pp_size=1)", 4),
        (f"with LazyInitContext():\n    {NEW}", "HybridParallelPlugin(tp_size=8, pp_size=1)", 4 / 8),
        (f"with LazyInitContext(default_device='cuda'):\n    {NEW}", "HybridParallelPlugin(8, 1)", 0),
    ],
)
def test_lazy_initialisation_spares_the_host(build, plugin, host):
    found = built(booster(build, plugin))
    assert found.host == pytest.approx(host * SIZE * RANKS, rel=0.01)
    assert found.gpu < SIZE / 2


def test_megatrons_fsdp_builds_all_on_the_gpu_unless_on_meta():
    def on_gpu(flag):
        script = f"""torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 32 --hidden-size 4096 --bf16
            --num-attention-heads 32 --seq-length 2048 --vocab-size 32000 --micro-batch-size 1
            --use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params {flag}"""
        found = estimate(read({"run.sh": " ".join(script.split())}), Hardware())
        return found.building.gpu / found.parameters

    assert on_gpu("") == 2
    assert on_gpu("--init-model-with-meta-device") < 0.4


def test_a_job_that_fits_only_once_it_is_built_gets_a_warning():
    def warnings(build):
        offload = {"offload_optimizer": {"device": "cpu"}}
        found = checked(deepspeed(build, **offload), parameters="50B", **MACHINE | {"host_memory": "1TB"})
        return {each.code: each.hint for each in found if each.code.endswith("-memory")}

    assert warnings(NEW).keys() == {"gpu-memory", "host-memory"}
    assert all("zero.Init" in hint for hint in warnings(NEW).values())
    assert not warnings(f"with deepspeed.zero.Init():\n    {NEW}")
    assert not warnings("model = build()")


def test_advice_to_shard_says_that_building_would_still_not_fit():
    found = checked(deepspeed(NEW, stage=0), parameters="30B", **MACHINE)
    (hint,) = [each.hint for each in found if each.code == "gpu-memory"]
    assert "stage: 3" in hint
    assert "zero.Init" in hint


LAYOUTS = [
    ("--use-distributed-optimizer", "whole", 1),
    ("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params", "parts", 0),
]
SPLITS = [(f"--{kind}-model-parallel-size 4", "parts", 1 / 4) for kind in ("tensor", "pipeline")]


@pytest.mark.parametrize(
    ("target", "flags", "way", "share"),
    [(target, *case) for target in ("deepspeed", "colossalai") for case in LAYOUTS + SPLITS]
    + [("huggingface", *case) for case in LAYOUTS],
)
def test_a_written_job_builds_whole_only_what_a_rank_keeps_whole(tmp_path, target, flags, way, share):
    script = f"""torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 32 --hidden-size 4096 --lr 1e-4
        --num-attention-heads 32 --seq-length 2048 --max-position-embeddings 2048 --vocab-size 1024 --swiglu
        --tokenizer-type NullTokenizer --mock-data --train-iters 9 --micro-batch-size 1 --global-batch-size 64
        --normalization RMSNorm --position-embedding-type rope --disable-bias-linear --bf16 {flags}"""
    (tmp_path / "run.sh").write_text(" ".join(script.split()))
    cfgx.convert(tmp_path / "run.sh", target, output=tmp_path / "out", verify=False)
    found = cfgx.estimate_memory(tmp_path / "out").estimate
    assert found.building.way == way
    assert found.building.host == pytest.approx(4 * found.parameters * share * RANKS, rel=0.01)
