"""Booster scripts as people write them."""

import shutil
import textwrap
from pathlib import Path

import pytest

import cfgx
from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.job.job import Job
from cfgx.translator.colossalai import detect
from cfgx.translator.read import read_job
from cfgx.translator.write import write_job

HEAD = """
import argparse, colossalai, torch, transformers
from colossalai.booster import Booster
from colossalai.booster.plugin import (GeminiPlugin, HybridParallelPlugin, LowLevelZeroPlugin,
    MoeHybridParallelPlugin, TorchDDPPlugin, TorchFSDPPlugin)
from colossalai.nn.lr_scheduler import CosineAnnealingLR
from colossalai.nn.optimizer import HybridAdam
from tqdm import tqdm
parser = argparse.ArgumentParser()
parser.add_argument("--plugin", required=True)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--max_steps", type=int, default=400)
args = parser.parse_args()
colossalai.launch_from_torch(seed=3)
model = transformers.AutoModelForCausalLM.from_pretrained("model")
optimizer = HybridAdam(model.parameters(), lr=1e-4)
scheduler = CosineAnnealingLR(optimizer, 1000)
"""
BOOST = """
booster = Booster(plugin=plugin{booster})
loader = plugin.prepare_dataloader(data, batch_size=args.batch)
model, optimizer, _, loader, scheduler = booster.boost(model, optimizer, None, loader, scheduler)
"""
PLAIN = """
for epoch in range(3):
    for batch in tqdm(loader):
        booster.backward(model(**batch).loss, optimizer)
        optimizer.step()
        scheduler.step()
"""
PIPED = """
for _ in range(50):
    if booster.plugin.pp_size > 1:
        booster.execute_pipeline(iter(loader), model, lambda out, _: out.loss, optimizer)
    else:
        booster.backward(model(**next(loader)).loss, optimizer)
    optimizer.step()
    scheduler.step()
"""
UNKNOWN = "?"


def script(plugin="TorchDDPPlugin()", loop=PLAIN, booster="", before=""):
    return f"{HEAD}{before}\nplugin = {plugin}\n{BOOST.format(booster=booster)}{textwrap.dedent(loop)}"


def read(text, *, path="train.py", beside=None, world_size=8, **options):
    files = Files({"train.py": text, **(beside or {})}, disk=False)
    return read_job(path, files, world_size=world_size, **options)


def values(reading, expected):
    return {key: UNKNOWN if reading.is_unknown(key) else reading.plan.get(key) for key in expected}


def roles(reading, role):
    return {setting.name for setting in reading.settings if setting.role == role}


def problems(reading):
    return [finding.code for finding in reading.findings if finding.severity != "info"]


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


def gated(gate, divisor="/ 4", tail="", head=""):
    return f"""
        {head}
        for step, batch in enumerate(loader):
            booster.backward(model(**batch).loss {divisor}, optimizer)
            {"seen += 1" if head else ""}
            if {gate}:
                optimizer.step()
                {"" if tail else "scheduler.step()"}
                {"seen = 0" if head else ""}
            {tail}
    """


INNER = """
    for step in range(100):
        for _ in range(4):
            loss = model(**next(batches)).loss
            loss.div_(4)
            booster.backward(loss, optimizer)
        loss.div_(8)
        optimizer.step()
        scheduler.step()
"""
NO_SYNC = """
    for step, batch in enumerate(loader):
        if (step + 1) % 4 != 0:
            with booster.no_sync(model, optimizer):
                booster.backward(model(**batch).loss * 0.25, optimizer)
        else:
            booster.backward(model(**batch).loss * 0.25, optimizer)
            optimizer.step()
            scheduler.step()
"""
CONTINUE = """
    for step, batch in enumerate(loader, 1):
        booster.backward(model(**batch).loss / 4, optimizer)
        if step % 4:
            continue
        optimizer.step()
        scheduler.step()
"""


@pytest.mark.parametrize(
    ("loop", "accumulation"),
    [
        (PLAIN, 1),
        (gated("(step + 1) % 4 == 0"), 4),
        (gated("step % 4 == 3 or step == len(loader) - 1"), 4),
        (gated("step > 0 and not step % 4"), 4),
        (gated("seen == 4", head="seen = 0"), 4),
        (INNER, 4),
        (NO_SYNC, 4),
        (CONTINUE, 4),
        (gated("clock.is_due()"), UNKNOWN),
        ("import elsewhere\nelsewhere.train(model, optimizer)", UNKNOWN),
    ],
)
def test_accumulation_comes_from_the_loop(loop, accumulation):
    reading = read(script("LowLevelZeroPlugin()", loop))
    expected = {"batch.micro": 8, "batch.accumulation": accumulation, "schedule.decay_end": 1000}
    assert values(reading, expected) == expected
    assert (problems(reading), roles(reading, "training")) == ([], set())


def test_a_loss_that_is_summed_trains_differently():
    reading = read(script(loop=gated("step % 4 == 3", divisor="")))
    assert (reading.native["loss_divisor"], roles(reading, "training")) == (1, {"loss divisor"})


def test_a_scheduler_stepped_for_each_micro_batch_runs_faster():
    reading = read(script(loop=gated("step % 4 == 3", tail="scheduler.step()")))
    assert reading.native["scheduler_per_micro_batch"]
    assert reading.plan.schedule.decay_end == pytest.approx(250, abs=1)


def test_a_scheduler_stepped_by_epoch_needs_the_epochs_length():
    assert read(script(loop=PLAIN.replace("        scheduler", "    scheduler"))).is_unknown("schedule.hold")


UNTIL = """
    done = 0
    {loop}:
        booster.backward(model(**next(batches)).loss, optimizer)
        optimizer.step()
        scheduler.step()
        done += 1
        {exit}
"""


@pytest.mark.parametrize(
    ("loop", "steps", "epochs"),
    [
        (PLAIN, UNKNOWN, 3),
        (INNER, 100, None),
        (UNTIL.format(loop="while done < args.max_steps", exit=""), 400, None),
        (UNTIL.format(loop="while True", exit="if done >= 70: break"), 70, None),
        (UNTIL.format(loop="for _ in range(500)", exit="if converged(): break"), UNKNOWN, None),
    ],
)
def test_the_length(loop, steps, epochs):
    expected = {"run.steps": steps, "run.epochs": epochs, "run.seed": 3}
    assert values(read(script(loop=loop)), expected) == expected


@pytest.mark.parametrize(
    ("plugin", "booster", "call", "norm", "role"),
    [
        ("TorchDDPPlugin()", "", "optimizer.clip_grad_by_norm(2.0)", 2, None),
        (
            "TorchDDPPlugin()",
            ', mixed_precision="fp16"',
            "torch.nn.utils.clip_grad_norm_(model.parameters(), 2)",
            2,
            "training",
        ),
        ("LowLevelZeroPlugin()", "", "optimizer.clip_grad_by_norm(2.0)", 0, "inert"),
        ("GeminiPlugin(max_norm=1)", "", "torch.nn.utils.clip_grad_norm_(model.parameters(), 2)", 1, "inert"),
    ],
)
def test_clipping_by_the_script(plugin, booster, call, norm, role):
    reading = read(script(plugin, PLAIN.replace("optimizer.step()", f"{call}; optimizer.step()"), booster))
    (setting,) = (setting for setting in reading.settings if setting.name.startswith("clip_grad"))
    assert (reading.plan.optimizer.clip_norm, setting.role) == (norm, role)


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
    with pytest.raises(CfgxError, match="does not settle"):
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
