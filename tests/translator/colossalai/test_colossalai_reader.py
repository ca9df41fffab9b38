"""Booster scripts as people write them."""

import shutil
from pathlib import Path

import pytest

import cfgx
from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.job.job import Job
from cfgx.translator.colossalai import detect
from cfgx.translator.write import write_job
from tests.translator.colossalai.scripts import (
    PIPED,
    PLAIN,
    UNKNOWN,
    gated,
    problems,
    read,
    roles,
    script,
    values,
)


def sharding(stage, optimizer="none", parameters="none"):
    return {"sharding.stage": stage, "offload.optimizer": optimizer, "offload.parameters": parameters}


SPLIT = 'enable_sequence_parallelism=True, sequence_parallelism_mode="split_gather"'
# The plugin, what it comes to on 8 ranks with a loader's batch of 8, and the arguments that it ignores.
PLUGINS = [
    ("TorchDDPPlugin()", sharding(0) | {"precision.dtype": "fp32", "optimizer.clip_norm": 0}, ""),
    ("LowLevelZeroPlugin()", sharding(1) | {"precision.dtype": "fp16", "precision.loss_scale": 2**32}, ""),
    ('LowLevelZeroPlugin(2, "bf16", 32, cpu_offload=True)', sharding(2, "cpu"), "initial_scale"),
    (
        "GeminiPlugin(max_norm=0.5)",
        sharding(3) | {"precision.loss_scale": 2**16, "optimizer.clip_norm": 0.5},
        "",
    ),
    ("GeminiPlugin(shard_param_frac=0.0)", sharding(2), ""),
    ("GeminiPlugin(offload_param_frac=1.0)", sharding(3), "offload_param_frac"),
    ("GeminiPlugin(offload_optim_frac=1, offload_param_frac=1)", sharding(3, "cpu", "cpu"), ""),
    (
        "HybridParallelPlugin(2, 1, cpu_offload=True, microbatch_size=1)",
        sharding(0) | {"batch.micro": 8},
        "cpu_offload microbatch_size",
    ),
    (
        "HybridParallelPlugin(2, 2, num_microbatches=4)",
        {"batch.micro": 2, "batch.accumulation": 4, "batch.global": 16},
        "",
    ),
    (
        "HybridParallelPlugin(1, 2, microbatch_size=4)",
        {"batch.micro": 4, "batch.accumulation": 2, "batch.global": 32},
        "",
    ),
    (f"HybridParallelPlugin(2, 1, 2, {SPLIT})", {"parallel.sequence": True, "parallel.data": 4}, "sp_size"),
    (
        "HybridParallelPlugin(2, 1, 2, enable_sequence_parallelism=True)",
        {"parallel.context": 2, "parallel.data": 2},
        "",
    ),
    (
        "MoeHybridParallelPlugin(1, 1, 4, zero_stage=2)",
        sharding(1) | {"parallel.expert": 4, "parallel.data": 8},
        "",
    ),
    ("TorchFSDPPlugin(cpu_offload=torch.distributed.fsdp.CPUOffload(True))", sharding(3, "cpu", "cpu"), ""),
]


@pytest.mark.parametrize(("plugin", "expected", "ignored"), PLUGINS)
def test_a_plugin(plugin, expected, ignored):
    reading = read(script(plugin, PIPED))
    assert values(reading, expected) == expected
    assert {name.partition(".")[2] for name in roles(reading, "inert")} == set(ignored.split())
    assert (problems(reading), roles(reading, "training")) == ([], set())


@pytest.mark.frameworks
@pytest.mark.parametrize("plugin", [row[0] for row in PLUGINS if not row[0].startswith(("Moe", "TorchFSDP"))])
def test_the_real_plugin_agrees(worker, plugin):
    reading = read(script(plugin, PIPED))
    result = worker("colossalai").full_size(reading.native)
    assert result.outcome == "done", result.message
    keys = {
        "global_batch": "batch.global",
        "micro": "batch.micro",
        "data": "parallel.data",
        "dtype": "precision.dtype",
        "stage": "sharding.stage",
        "offload_optimizer": "offload.optimizer",
        "offload_parameters": "offload.parameters",
        "clip_norm": "optimizer.clip_norm",
    }
    assert {key: getattr(result.facts, fact) for fact, key in keys.items()} == values(reading, keys.values())


@pytest.mark.parametrize(
    ("plugin", "booster", "before", "dtype", "weights"),
    [
        ("TorchDDPPlugin()", ', mixed_precision="fp16"', "", "fp16", "autocast"),
        ('LowLevelZeroPlugin(precision="bf16")', ', mixed_precision="fp16"', "", "bf16", "master"),
        ("TorchDDPPlugin()", "", "model = model.to(torch.bfloat16)", "bf16", "half"),
        ("TorchDDPPlugin()", "", "model.half()", "fp16", "half"),
        ("TorchDDPPlugin()", "", "model = load(torch_dtype=choose())", UNKNOWN, None),
    ],
)
def test_who_decides_the_precision(plugin, booster, before, dtype, weights):
    expected = {"precision.dtype": dtype, "precision.weights": weights}
    assert values(read(script(plugin, PLAIN, booster, before)), expected) == expected


CHOICE = 'GeminiPlugin(precision="bf16") if args.plugin == "gemini" else LowLevelZeroPlugin(2, "bf16")'


def test_an_undecided_plugin_leaves_unknown_only_what_differs():
    reading = read(script(CHOICE))
    expected = {"sharding.stage": UNKNOWN, "precision.dtype": "bf16", "batch.global": 64}
    assert values(reading, expected) == expected
    (name,) = reading.origins["sharding.stage"].inputs
    assert read(script(CHOICE), given={name: "gemini"}).plan.sharding.stage == 3


@pytest.mark.parametrize("launcher", ["torchrun --nproc_per_node 4", "colossalai run --nproc_per_node 4"])
def test_a_launch_script_feeds_argparse(launcher):
    beside = {"run.sh": f"B=2\n{launcher} train.py --plugin zero2 --batch $B\n"}
    reading = read(
        script(CHOICE, before="model.gradient_checkpointing_enable()"),
        path="run.sh",
        beside=beside,
        world_size=None,
    )
    expected = {"sharding.stage": 2, "batch.global": 8, "recompute.mode": "full"}
    assert values(reading, expected) == expected


def test_a_launch_script_without_its_python_names_what_is_missing():
    reading = read("", path="run.sh", beside={"run.sh": "colossalai run --nproc_per_node 4 gone.py --x 1\n"})
    assert "script-not-found" in problems(reading)
    with pytest.raises(CfgxError, match="cannot determine"):
        write_job(reading, "colossalai")


@pytest.mark.parametrize(("release", "device"), [("0.3.1", "cpu"), ("0.3.2", "none")])
def test_geminis_default_placement_is_the_releases(release, device):
    reading = read(script("GeminiPlugin()"), beside={"requirements.txt": f"colossalai=={release}\n"})
    assert values(reading, sharding(3)) == sharding(3, device, device)
    assert reading.native["plugin"]["kwargs"].get("offload_param_frac", 0) == (device == "cpu")


WRAPPED = "from colossalai.nn.optimizer import HybridAdam\nfrom colossalai.{imports}\n{code}"
ADAM = "HybridAdam(model.parameters(), lr=1e-3)"


@pytest.mark.parametrize(
    ("imports", "code", "release", "expected"),
    [
        (
            "nn.parallel import zero_model_wrapper as wrap, zero_optim_wrapper",
            f'model = wrap(net, 3, dict(placement_policy="cuda"))\n'
            f"zero_optim_wrapper(model, {ADAM}, max_norm=1)",
            "0.2.8",
            sharding(3)
            | {"optimizer.clip_norm": 1, "precision.dtype": "fp16", "precision.loss_scale": 2**16},
        ),
        (
            "zero import zero_model_wrapper, zero_optim_wrapper",
            f"model = zero_model_wrapper(Net().half(), 2)\n"
            f"zero_optim_wrapper(model, {ADAM}, optim_config=dict(cpu_offload=True))",
            None,
            sharding(2, "cpu") | {"precision.dtype": "fp16"},
        ),
        (
            "zero import GeminiDDP, ZeroOptimizer",
            f"model = GeminiDDP(net, device=gpu)\nZeroOptimizer({ADAM}, model, clipping_norm=2.0)",
            "0.3.1",
            sharding(3, "cpu", "cpu") | {"optimizer.clip_norm": 2, "precision.loss_scale": 2**32},
        ),
        (
            "zero import GeminiDDP, GeminiAdamOptimizer",
            "model = GeminiDDP(net)\nGeminiAdamOptimizer(model, lr=1e-3, initial_scale=32)",
            None,
            sharding(3) | {"precision.loss_scale": 32, "optimizer.no_decay": "none"},
        ),
    ],
)
def test_the_wrappers_from_before_booster(imports, code, release, expected):
    reading = read(WRAPPED.format(imports=imports, code=code))
    assert (reading.release, reading.plan.optimizer.lr) == (release, 1e-3)
    assert values(reading, expected) == expected
    assert (problems(reading), roles(reading, "training")) == ([], set())


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (script('GeminiPlugin(precision="bf16", offload_optim_frac=1, max_norm=1)'), "clipping-ignored"),
        (script("HybridParallelPlugin(3, 1)"), "world-not-divisible"),
        (script("HybridParallelPlugin(1, 2, num_microbatches=3)", PIPED), "batch-not-divisible"),
        (script("LowLevelZeroPlugin(max_nrom=1)"), "unknown-setting"),
    ],
)
def test_a_faulty_job_is_reported(text, code):
    assert problems(read(text)) == [code]


@pytest.mark.parametrize(
    "value", ["None", "-1", "0", '"two"', "[2]", "2.5", "1e400", "True", "object()", "{}", "10**30"]
)
def test_a_bad_value_never_crashes_the_reader(value):
    plugins = (
        "HybridParallelPlugin({0}, {0}, {0}, {0}, {0}, num_microbatches={0})",
        "HybridParallelPlugin(1, 2, microbatch_size={0}, enable_sequence_parallelism={0}, max_norm={0})",
        "GeminiPlugin(placement_policy={0}, tp_size={0}, master_weights={0})",
        "GeminiPlugin(shard_param_frac={0}, offload_optim_frac={0}, offload_param_frac={0}, min_scale={0})",
        "TorchFSDPPlugin(None, {0}, {0}, mixed_precision={0})",
        "{0}",
    )
    for plugin in plugins:
        for loop in (PIPED, gated(f"step % {value} == 0", f"/ {value}")):
            reading = read(script(plugin.format(value), loop).replace("args.batch", value))
            assert reading.plan.optimizer.lr == 1e-4


@pytest.mark.parametrize(
    ("call", "decay"),
    [
        ('transformers.get_scheduler(transformers.SchedulerType("linear"), optimizer, 0, 90)', "linear"),
        ('diffusers.get_scheduler("cosine", optimizer, num_warmup_steps=0, num_training_steps=90)', "cosine"),
    ],
)
def test_a_scheduler_chosen_by_name(call, decay):
    schedule = read(script(before=f"import diffusers\nscheduler = {call}")).plan.schedule
    assert (schedule.decay, schedule.decay_end) == (decay, 90)


@pytest.mark.parametrize("builder", ["noam.Noam", "noam.CURVES[args.plugin]"])
def test_a_scheduler_of_any_name_is_not_a_constant_rate(builder):
    text = script(before="import noam").replace("CosineAnnealingLR(optimizer, 1000)", "None")
    text = text.replace("for epoch", f"scheduler = {builder}(optimizer)\nfor epoch")
    assert read(text).is_unknown("schedule.decay")


def test_a_migrated_job_does_not_read_as_another_training(tmp_path):
    example = Path(__file__).parents[3] / "examples/deepspeed"
    shutil.copytree(example, tmp_path / "job")
    cfgx.codemod(tmp_path / "job", "deepspeed", "colossalai", write=True)
    assert cfgx.show(tmp_path / "job/run.sh").dialect == "colossalai"
    assert cfgx.diff(example / "run.sh", tmp_path / "job/run.sh").same_training is not False


def test_a_plugins_own_options_survive_a_rewrite():
    output = write_job(read(script("LowLevelZeroPlugin(reduce_bucket_size_in_m=50)")), "colossalai")
    assert "reduce_bucket_size_in_m=50" in output.files["train_setup.py"]


@pytest.mark.parametrize(
    "text",
    [
        "from colossalai.amp import AMP_TYPE\nfp16 = dict(mode=AMP_TYPE.NAIVE)\n",
        "import colossalai\nengine, *_ = colossalai.initialize(GeminiDDP(model), optimizer)\n",
        "import colossalai\n# booster = Booster(plugin=plugin)\n",
        "import xgboost\nxgboost.Booster()\n",
    ],
)
def test_other_code_is_not_claimed(text):
    assert detect(Job(Source("a.py", text), Files(disk=False), {})) == 0
