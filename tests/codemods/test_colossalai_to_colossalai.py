"""Old ColossalAI to the current release, and stories 3 and 4."""

from pathlib import Path

import pytest

from cfgx import codemod
from cfgx.codemods.colossalai_to_colossalai.names import DEVICE_METHODS, current
from cfgx.smoke.before_after.records import differences, load_record
from tests.codemods.helpers import migrated, unchanged

WAY = "colossalai->colossalai"
STORIES = Path(__file__).parents[2] / "examples" / "stories"
PLUGIN = "from colossalai.booster.plugin import GeminiPlugin\n\nplugin = GeminiPlugin({})\n"
WRAPPED = """
from colossalai.nn.parallel import GeminiDDP
from colossalai.utils.model.colo_init_context import ColoInitContext
from colossalai.zero import ZeroOptimizer
from mine import build, make_adam, make_scheduler

with ColoInitContext(device="cpu"):
    model = build()
model = GeminiDDP(model, "cpu", search_range_mb=64)
optimizer = make_adam(model.parameters())
optimizer = ZeroOptimizer(optimizer, model, clipping_norm=1.0)
scheduler = make_scheduler(optimizer)
"""


def story(name, pin=None):
    files = {path.name: path.read_text() for path in (STORIES / name).iterdir() if path.is_file()}
    return files | ({"requirements.txt": f"colossalai=={pin}\n"} if pin else {})


@pytest.mark.parametrize("pin", [None, "0.3.4"])
def test_story_3_stays_on_its_release(pin):
    files = story("3-scheduler-save", pin)
    found = migrated(WAY, files)
    assert found["requirements.txt"] == files["requirements.txt"]
    assert "launch_from_torch(config={})" in found["train.py"]
    assert "scheduler = cosine_warmup_lr(optimizer, total_steps=10_000" in found["train.py"]


@pytest.mark.parametrize("pin", ["0.3.5", "0.3.7"])
def test_story_3_needs_nothing_later(pin):
    unchanged(WAY, story("3-scheduler-save", pin))


def test_a_scheduler_that_is_never_saved_stays():
    files = story("3-scheduler-save")
    unchanged(WAY, files | {"train.py": files["train.py"].replace("booster.save_lr_scheduler", "print")})


def test_story_3_is_upgraded_on_request():
    found = migrated(f"{WAY}@0.5.0", story("3-scheduler-save"), todos=["pin"])
    assert "colossalai==0.5.0" in found["requirements.txt"]
    assert "launch_from_torch()" in found["train.py"] and "= CosineAnnealingWarmupLR(" in found["train.py"]


@pytest.mark.parametrize("way", [WAY, "colossalai@0.2.5->colossalai"])
def test_story_4_keeps_its_offload(way):
    found = migrated(way, story("4-host-memory"))
    assert found["requirements.txt"] == "colossalai==0.5.0\n"
    assert "GeminiPlugin(**gemini_options(**placement))" in found["train.py"]
    assert "wrapper" not in found["train.py"] and "config={}" not in found["train.py"]


def test_gemini_and_its_optimizer_become_a_plugin():
    text = "".join(migrated(WAY, WRAPPED)["train.py"].split())
    assert 'model=build()model.to(device="cpu")optimizer=' in text
    assert (
        'chunk_init_device="cpu",search_range_m=64,placement_policy="static",offload_optim_frac=1.0,'
        "offload_param_frac=1.0,initial_scale=2**32,max_norm=1.0"
    ) in text
    assert 'make_scheduler(getattr(optimizer,"optim",optimizer))' in text


@pytest.mark.parametrize(
    ("release", "before", "after"),
    [
        ("@0.3.1", PLUGIN.format(""), "offload_param_frac=1.0"),
        ("@0.3.0", PLUGIN.format("placement_policy='auto'"), "initial_scale=2**32"),
        ("", PLUGIN.format("placement_policy='cuda'"), "offload_optim_frac=0.0"),
        ("@0.3.1", PLUGIN.format("placement_policy=input()"), "**gemini_options(placement_policy=input())"),
        ("", WRAPPED.replace("optimizer = make", "model.tie()\noptimizer = make"), "max_norm=1.0"),
        ("", "import colossalai\ncolossalai.launch({}, 0, 1, 'h', 9)\n", "launch(0, 1, 'h', 9)"),
        (
            "",
            "from colossalai.amp import AMP_TYPE as A\nx = A.TORCH\n",
            "colossalai.legacy.amp import AMP_TYPE as A",
        ),
        (
            "",
            "import colossalai\ncolossalai.launch_from_torch({})\ncolossalai.utils.get_dataloader(1)\n",
            "from colossalai.legacy import launch_from_torch",
        ),
        ("", "import colossalai\nx = colossalai.amp.AMP_TYPE.TORCH\n", "x = AMP_TYPE.TORCH"),
        ("", "import colossalai.utils.device as d\nd.memory_stats()\n", "\nget_accelerator().memory_stats()"),
        ("", "from colossalai.utils import device\ndevice.get_current_device()\n", "\nget_current_device()"),
        (
            "",
            "from colossalai.utils import set_to_cuda\nset_to_cuda(1)\n",
            "get_accelerator().set_to_device(1)",
        ),
        (
            "",
            "from colossalai.utils import *\nget_dataloader(Timer)\n",
            "legacy.utils import get_dataloader\n",
        ),
        ("", "from colossalai.utils import checkpoint\n", "activation_checkpoint import checkpoint"),
        ("", "import colossalai.nn as col\ncol.MSELoss()\n", "from torch.nn import MSELoss"),
    ],
)
def test_upgrades(release, before, after):
    assert after in migrated(f"colossalai{release}->colossalai", before)["train.py"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("import colossalai.utils.device as device\ndevice.can_device_access_peer(0, 1)\n", "removed-name"),
        ("import colossalai\ncolossalai.launch_from_torch()\ncolossalai.initialize(1, 2)\n", "legacy-engine"),
        ("import colossalai.utils.cuda as device\nprint(device)\n", "removed-name"),
        ("from colossalai.trainer.hooks import LoadCheckpointHook as Load\nLoad()\n", "removed-name"),
        ("from colossalai.nn.parallel import ZeroDDP\nmodel = ZeroDDP(1, 2)\n", "removed-name"),
        (WRAPPED + "optimizer.clip_grad_norm(model, 1.0)\n", "zero-wrapper"),
        (WRAPPED.replace('device="cpu"', "default_pg=1"), "init-context"),
        (PLUGIN.format("placement_policy='const'"), "gemini-arguments"),
    ],
)
def test_what_cannot_be_proved_keeps_its_pin(text, code):
    unchanged(WAY, {"train.py": text, "requirements.txt": "colossalai==0.2.5\n"}, todos=[code])


@pytest.mark.parametrize(
    "text",
    [
        PLUGIN.format(""),
        PLUGIN.format("placement_policy='auto'"),
        PLUGIN.format("placement_policy=input(), offload_optim_frac=0.5"),
        "import colossalai\ncolossalai.launch_from_torch('nccl', 7)\n",
        "import colossalai\ncolossalai.launch(0, 1, 'h', 9, 'nccl')\n",
        "import colossalai.legacy\ncolossalai.legacy.launch_from_torch(config={})\n",
        "import colossalai\nfrom mine import launch\nlaunch(config={})\n",
        "from colossalai.utils import get_current_device, set_seed\nfrom colossalai.context import Config\n",
        "from colossalai.zero import GeminiDDP\nmodel = GeminiDDP(1, offload_optim_frac=1.0)\n",
        "import colossalai.legacy.nn\ncolossalai.launch_from_torch()\ncolossalai.legacy.nn.Linear(1, 1)\n",
        "try:\n    from colossalai.kernel.op_builder import Op\n    Op()\nexcept ImportError:\n    pass\n",
        "from colossalai.utils import only_in_a_fork\nonly_in_a_fork()\n",
        "try:\n    from colossalai.zero import ZeroDDP as Wrapper\nexcept ImportError:\n"
        "    from colossalai.zero import GeminiDDP as Wrapper\nprint(Wrapper)\n",
        "import colossalai\ntry:\n    colossalai.launch_from_torch()\nexcept TypeError:\n"
        "    colossalai.launch_from_torch({})\n",
    ],
)
def test_look_alikes_are_left_alone(text):
    unchanged(WAY, text)


@pytest.mark.frameworks
@pytest.mark.parametrize("launcher", ["stage2.sh", "stage3.sh"])
def test_wrappers_train_the_same(harness, launcher):
    """The reference is the installed release's own wrappers, given today's arguments by hand."""
    old, new = harness.copy("colossalai/old_wrappers"), harness.copy("colossalai/old_wrappers")
    text = (old / "train.py").read_text().replace("config={}, ", "")
    (old / "train.py").write_text(text.replace("args.stage, placement", "args.stage, {'search_range_m': 1}"))
    assert codemod(new, *WAY.split("->"), write=True).ok
    assert (
        differences(harness.run(old, "colossalai", launcher), harness.run(new, "colossalai", launcher)) == []
    )


@pytest.mark.frameworks
def test_story_4_runs_with_everything_on_the_host(harness):
    folder = harness.copy(STORIES / "4-host-memory")
    assert codemod(folder, *WAY.split("->"), write=True).ok
    (folder / "my_models.py").write_text("import torch\nbuild_model = lambda: torch.nn.Linear(8, 8)\n")
    with (folder / "train.py").open("a") as script:
        script.write("policy = model.gemini_manager._placement_policy\n")
        script.write("assert policy.offload_optim_frac == policy.offload_param_frac == 1\n")
    harness.execute(folder, ["train.py", "--where=cpu"], ["colossalai"], world=1)


@pytest.mark.frameworks
def test_story_3_keeps_its_curve_and_resumes(harness):
    old, new = (harness.copy(STORIES / "3-scheduler-save") for _ in range(2))
    assert codemod(new, *WAY.split("->"), write=True).ok
    resume = (
        "rate = scheduler.get_last_lr()\n"
        "scheduler.step()\n"
        "booster.load_lr_scheduler(scheduler, 'scheduler.pt')\n"
        "assert scheduler.get_last_lr() == rate and scheduler.last_epoch == 8\n"
    )
    records = []
    for folder, tail in ((old, ""), (new, resume)):
        script = folder / "train.py"
        script.write_text(script.read_text().replace("config={}", "") + tail)
        records.append(load_record(harness.execute(folder, ["train.py"], ["colossalai"], world=1)))
    assert differences(*records) == []


@pytest.mark.frameworks
def test_moved_names_are_where_they_are_said_to_be(harness, tmp_path):
    old = """
        amp.AMP_TYPE core.global_context context.ParallelMode context.parallel_mode.ParallelMode
        trainer.Trainer
        utils.get_dataloader utils.cuda.get_current_device utils.is_using_pp utils.save_checkpoint nn.Accuracy
        registry.MODELS pipeline.pipelinable.PipelinableContext pipeline.utils.partition_uniform nn.Linear
        zero.shard_utils.TensorShardStrategy zero.legacy.init_ctx.ZeroInitContext
        zero.ZeroOptimizer initialize
        nn.parallel.GeminiDDP nn.layer.wrapper.PipelineSharedModuleWrapper engine.schedule.PipelineSchedule
        nn.CheckpointModule nn.WrappedDropout utils.timer.MultiTimer nn.layer.utils.divide nn.LinearWarmupLR
        kernel.LayerNorm kernel.FusedScaleMaskSoftmax utils.checkpoint utils.checkpoint.save_checkpoint
        utils.model.utils.call_to_str nn.Linear2D nn.loss.CrossEntropyLoss context.random.seed
    """
    names = (current(f"colossalai.{name}").rpartition(".") for name in old.split())
    lines = [f"from {home} import {name}" for home, _, name in names]
    lines += ["from colossalai.accelerator import get_accelerator"]
    lines += [f"get_accelerator().{name}" for name in DEVICE_METHODS.values()]
    (tmp_path / "names.py").write_text("\n".join(lines))
    harness.execute(tmp_path, ["names.py"], ["colossalai"], world=1)
