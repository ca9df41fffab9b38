import json

import pytest

from tests.codemods.helpers import migrated, unchanged

WAY = "deepspeed->colossalai"
CONFIG = {"train_micro_batch_size_per_gpu": 2, "optimizer": {"type": "Adam", "params": {"lr": 0.1}}}
LOOP = "engine.backward(engine(x))\n    engine.step()"


def script(loop=LOOP, before="", passed="", source=None, **keys):
    return (
        f"import deepspeed\nimport torch\n{before}\n"
        f"engine, opt, _, _ = deepspeed.initialize(model=net, {passed}config={source or CONFIG | keys})\n"
        f"for x in data:\n    {loop}\n"
    )


def from_launch(line, **files):
    return {"train.py": script(source="args.deepspeed_config"), "run.sh": f"{line}\n", **files}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (script(), "    booster.backward(engine(x), opt)\n    opt.step()\n    opt.zero_grad()\n"),
        (script(), 'LowLevelZeroPlugin(stage=1, precision="fp32", max_norm=1.0)'),
        (script(), "opt = torch.optim.AdamW(net.parameters(), lr=0.1, weight_decay=0.0)"),
        (
            script(gradient_accumulation_steps=4),
            "    if micro_steps % accumulation_steps == 0:\n        opt.step()",
        ),
        (script(train_batch_size=64), "accumulation_steps = 64 // (2 * torch.distributed.get_world_size())"),
        (script(zero_optimization={"stage": 3}, bf16={"enabled": True}), 'GeminiPlugin(precision="bf16"'),
        (script(zero_optimization={"stage": 2, "cpu_offload": True}), "opt = HybridAdam("),
        (
            script(fp16={"enabled": True}, scheduler={"type": "WarmupLR"}),
            "if not opt.overflow:\n        lr_scheduler.step()",
        ),
        (script(f"print(engine.config.vocab_size)\n    {LOOP}"), "print(engine.module.config.vocab_size)"),
        (script(f"print(-engine.global_steps)\n    {LOOP}"), "print(-(micro_steps // accumulation_steps))"),
        (
            script(f"{LOOP}\n    engine.save_16bit_model(out)"),
            'booster.save_model(engine, os.path.join(out, "pytorch_model.bin"))',
        ),
        (script(f"opt.zero_grad()\n    {LOOP}"), "for x in data:\n    booster.backward("),
        (script("engine(x).backward()\n    engine.step()"), "booster.backward(engine(x), opt)"),
        (
            script(before="import deepspeed.comm as dist\ndist.barrier()"),
            "import torch.distributed as dist\n",
        ),
        (
            script("fit(engine)", "def fit(e):\n    e.backward(e(x))\n    e.step()"),
            "e.booster.backward(e(x), e.optimizer)",
        ),
    ],
)
def test_the_loop_takes_over_from_the_engine(before, expected):
    after = migrated(WAY, before)["train.py"]
    assert expected in after and "deepspeed" not in after


def test_an_old_release_keeps_its_defaults():
    after = migrated(
        WAY, {"train.py": script(scheduler={"type": "WarmupLR"}), "requirements.txt": "deepspeed==0.14.4"}
    )
    assert "max_norm=0.0" in after["train.py"]
    assert "warmup_lr(opt, first_at_own_rate=True, warmup_max_lr=0.001)" in after["train.py"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("deepspeed train.py", "torchrun --nproc_per_node gpu train.py"),
        (
            'C="deepspeed --num_gpus=$N --master_port 9 train.py"; $C',
            'C="torchrun --nproc_per_node=$N --master_port 9 train.py"; $C',
        ),
        (
            "deepspeed -i localhost:2,3 train.py",
            "env CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc_per_node 2 train.py",
        ),
        ("# deepspeed train.py\ndeepspeed other.py\ntorchrun train.py", None),
        ("pip install deepspeed && python train.py", None),
    ],
)
def test_launch_lines(before, after):
    assert migrated(WAY, from_launch(before))["run.sh"] == f"{after or before}\n"


def test_a_config_that_the_launch_names_is_translated():
    after = migrated(
        WAY, from_launch("deepspeed train.py --deepspeed_config ds.json", **{"ds.json": json.dumps(CONFIG)})
    )
    assert after["run.sh"].endswith("--deepspeed_config ds.colossalai.json\n")
    assert json.loads(after["ds.colossalai.json"])["plugin"]["type"] == "LowLevelZeroPlugin"
    assert "cfgx" not in after["booster_setup.py"]


def test_a_launch_on_several_nodes_is_a_manual_step():
    after = migrated(WAY, from_launch("A=1 \\\n  deepspeed --hostfile h train.py"), ["launcher"])
    assert after["run.sh"].startswith("# TODO(cfgx) launcher: ") and "booster" in after["train.py"]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (script(f"{LOOP}\n    opt.step()"), "loop-does-it-too"),
        (script(f"torch.nn.utils.clip_grad_norm_(p, 1)\n    {LOOP}"), "loop-does-it-too"),
        (script(f"{LOOP}\n    opt.zero_grad()", gradient_accumulation_steps=2), "loop-zeroes-gradients"),
        (script("library.fit(engine)", passed="optimizer=torch.optim.AdamW(p), "), "loop-not-found"),
        (script("engine.train_batch()"), "pipeline"),
        (script(f"print(hasattr(engine, 'backward'))\n    {LOOP}"), "engine-attribute"),
        (script(f"print(isinstance(engine, deepspeed.DeepSpeedEngine))\n    {LOOP}"), "needs-deepspeed"),
        (script(f"engine.set_train_batch_size(8)\n    {LOOP}"), "engine-attribute"),
        (script("engine.backward(x)\n    engine.step({'increment': 1})"), "step"),
        (script(passed="mpu=mpu, "), "initialize"),
        (script(passed="optimizer=deepspeed.ops.lamb.FusedLamb(p), "), "optimizer"),
        (script(before="layer = deepspeed.moe.layer.MoE(8)"), "needs-deepspeed"),
        (script(optimizer={"type": "Lamb"}), "config"),
        (script(gradient_clipping="auto"), "config"),
        (script(tensor_parallel={"autotp_size": 2}), "config"),
    ],
)
def test_a_job_that_would_train_differently_is_left_whole(text, rule):
    unchanged(WAY, {"train.py": text, "run.sh": "deepspeed train.py\n"}, [rule])


def before_step(line, **named):
    return script(LOOP.replace("engine.step", f"{line}\n    engine.step"), **named)


CLIPS = "def clip(m):\n    torch.nn.utils.clip_grad_norm_(m.parameters(), 1)"
CLAMPS = "for p in net.parameters(): p.data.clamp_(-1, 1)"
AUTOCAST = f"with torch.autocast('cuda'): y = engine(x)\n    {LOOP}"
ZERO_2 = {"stage": 2}
RESUMES = f"""
    import deepspeed
    class Trainer:
        def __init__(self):
            self.load()
            self.net, *_ = deepspeed.initialize(model=self.net, config={CONFIG})
        def load(self):
            self.net.load_state_dict(saved)
        def fit(self):
            self.net.backward(self.net(x))
            self.net.step()
"""


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (before_step("net.weight.grad.mul_(2)"), "gradient-access"),
        (before_step("clip(engine)", before=CLIPS), "gradient-access"),
        (script(f"{LOOP}\n    {CLAMPS}"), "weights-written"),
        (script().replace("for x", "engine.module.load_state_dict(saved)\nfor x"), "weights-written"),
        (script().replace("for x", "net.load_state_dict(saved)\nfor x"), "weights-written"),
        (RESUMES + "            self.load()\n", "weights-written"),
        (script(AUTOCAST), "autocast"),
    ],
)
def test_work_that_booster_would_silently_treat_otherwise_is_left(text, rule):
    unchanged(WAY, text, [rule])


@pytest.mark.parametrize(
    "files",
    [
        before_step("clip(engine)", before=CLIPS, zero_optimization=ZERO_2),
        before_step("torch.autograd.grad(y, x)"),
        script(f"{LOOP}\n    {CLAMPS}", zero_optimization=ZERO_2),
        script(f"{LOOP}\n    for p in net.parameters(): p.requires_grad_(True); total += p.sum()"),
        script(before="net = build()\nnet.load_state_dict(saved)").replace("engine", "net"),
        RESUMES,
        script() + "engine.module.load_state_dict(best)\n",
        {"train.py": script(AUTOCAST), "requirements.txt": "deepspeed==0.14.4"},
    ],
)
def test_the_same_work_is_no_obstacle_where_it_does_the_same(files):
    assert "booster.backward(" in migrated(WAY, files)["train.py"]


@pytest.mark.parametrize("call", ["engine.module(x)", "net(x)", "engine.generate(x)"])
def test_a_model_that_is_called_past_its_wrapper_stays_off_gemini(call):
    text = script(f"{LOOP}\n    {call}", zero_optimization={"stage": 3}, bf16={"enabled": True})
    assert "LowLevelZeroPlugin(stage=2" in migrated(WAY, text)["train.py"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = getattr(engine, 'aux_loss', 0)", "y = getattr(engine.module, 'aux_loss', 0)"),
        ("y = hasattr(engine, 'save_pretrained')", "y = hasattr(engine.module, 'save_pretrained')"),
        ("y = hasattr(engine, 'module')", "y = hasattr(engine, 'module')"),
        (
            "engine.heat = 1; y = engine.heat",
            'engine.heat = 1; y = (engine if hasattr(engine, "heat") else engine.module).heat',
        ),
    ],
)
def test_attributes_are_found_where_the_engine_found_them(line, expected):
    assert f"\n    {expected}\n" in migrated(WAY, script(f"{LOOP}\n    {line}"))["train.py"]


@pytest.mark.parametrize(
    ("line", "home"),
    [("torchrun -m tool.train", "booster_setup"), ("torchrun tool/train.py", "booster_setup")],
)
def test_the_new_module_is_imported_as_the_launch_allows(line, home):
    files = {"tool/train.py": script(source="args.config"), "run.sh": line}
    assert f"\nfrom {home} import " in migrated(WAY, files)["tool/train.py"]


@pytest.mark.parametrize("line", ["import pytorch_lightning", "from transformers import Trainer"])
def test_an_optimizer_stays_where_a_library_builds_the_engine(line):
    files = {"parts.py": "from deepspeed.ops.adam import DeepSpeedCPUAdam\nopt = DeepSpeedCPUAdam(p)\n"}
    assert "HybridAdam(p)" in migrated(WAY, files)["parts.py"]
    unchanged(WAY, files | {"train.py": f"{line}\nfrom parts import opt\n"}, ["loop-not-found"])


def test_jobs_that_share_a_loop_stay_together():
    files = {"loop.py": "def fit(e):\n    e.backward(e(x))\n    e.step()\n"}
    files["a.py"] = script("fit(engine)", "from loop import fit")
    files["b.py"] = script("fit(engine)", "from loop import fit", "mpu=mpu, ")
    unchanged(WAY, files, ["initialize", "shared-code"])


@pytest.mark.parametrize(
    "text",
    [
        "import mine as deepspeed\nengine = deepspeed.initialize(model=net)\nengine.step()\n",
        "import deepspeed\n\ndef f(deepspeed):\n    return deepspeed.initialize(model=net)\n",
        "# deepspeed.initialize(model=net)\ntext = 'deepspeed.initialize(model=net)'\n",
        "import deepspeed\nfrom hydra import initialize\ninitialize(config='a')\n",
        "import deepspeed\nengine = deepspeed.init_inference(net)\nengine.initialize()\n",
        "from .deepspeed import initialize\nengine, *_ = initialize(model=net)\n",
        "import torch\nopt = torch.optim.AdamW(p)  # not deepspeed.ops\nloss.backward()\nopt.step()\n",
        "from apex import amp\nimport deepspeed\nmodel, opt = amp.initialize(model, opt)\n",
    ],
)
@pytest.mark.parametrize("way", [WAY, "deepspeed->deepspeed"])
def test_look_alikes_are_left_alone(way, text):
    unchanged(way, text)


@pytest.mark.parametrize(
    "other", ["environment.step()", "scheduler.step()", "graph.backward(x)", "batch.device"]
)
def test_other_objects_in_the_loop_are_left_alone(other):
    assert f"\n    {other}\n" in migrated(WAY, script(f"{LOOP}\n    {other}"))["train.py"]


OFFLOAD = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
OWN = "optimizer=torch.optim.AdamW(p), "


def test_under_offload_the_optimizer_becomes_the_cpu_class():
    after = migrated("deepspeed->deepspeed", script(passed=OWN, zero_optimization=OFFLOAD))
    assert "optimizer=DeepSpeedCPUAdam(p, weight_decay=0.01)" in after["train.py"]


@pytest.mark.parametrize(
    ("text", "todos"),
    [
        (script(passed=OWN), []),
        (script(zero_optimization=OFFLOAD), []),
        (script(passed=OWN, zero_optimization=OFFLOAD, zero_force_ds_cpu_optimizer=False), []),
        (script(passed=OWN, zero_optimization={"stage": 2, "offload_optimizer": {"device": "none"}}), []),
        (script(passed="optimizer=torch.optim.SGD(p), ", zero_optimization=OFFLOAD), ["offload-optimizer"]),
    ],
)
def test_other_optimizers_stay(text, todos):
    unchanged("deepspeed->deepspeed", text, todos)
