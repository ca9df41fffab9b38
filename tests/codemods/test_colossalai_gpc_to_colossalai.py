"""The legacy engine to Booster."""

import json

import pytest

from cfgx import codemod
from cfgx.base.files import Files
from cfgx.codemods.colossalai_gpc_to_colossalai.contract import SUPPLIED
from cfgx.codemods.colossalai_to_colossalai.imports import SETUP
from cfgx.codemods.engine.applying import undefined_names
from cfgx.codemods.engine.support import module_text
from cfgx.smoke.before_after.records import differences
from cfgx.translator.read import read_job
from tests.codemods.helpers import lay_out, migrated, unchanged

WAY = "colossalai-gpc->colossalai"
SCRIPT = """
import colossalai
import torch
from colossalai.context import ParallelMode
from colossalai.core import global_context as gpc
from colossalai.utils import get_current_device, get_dataloader


def main(model, data):
    args = colossalai.get_default_parser().parse_args()
    colossalai.launch_from_torch(config=args.config, seed=3)
    loader = get_dataloader(data, batch_size=gpc.config.BATCH_SIZE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    criterion = torch.nn.MSELoss()
    engine, loader, _, _ = colossalai.initialize(model, optimizer, criterion, loader)
    for x, y in loader:
        engine.zero_grad()
        loss = engine.criterion(engine(x.to(get_current_device())), y)
        engine.backward(loss)  # once
        engine.step()
"""
CHOICES = """
import glob, json, colossalai
from booster_setup import ConfiguredBooster, job_config, load_config

colossalai.launch_from_torch()
found = {}
for path in glob.glob("config_*.py"):
    load_config(path)
    booster = ConfiguredBooster(job_config)
    gemini = getattr(booster.plugin, "gemini_config", {})
    found[path] = {
        "sharding.stage": 3 if gemini.get("shard_param_frac") == 1 else 0,
        "offload.optimizer": {0: "none", 1: "cpu"}[gemini.get("offload_optim_frac", 0)],
        "offload.parameters": {0: "none", 1: "cpu"}[gemini.get("offload_param_frac", 0)],
        "precision.dtype": "fp16" if gemini or booster.plugin.mode else "fp32",
        "batch.accumulation": booster.accumulation or 1,
        "optimizer.clip_norm": booster.max_norm,
    }
json.dump(found, open("found.json", "w"))
"""
CONFIG = "from colossalai.amp import AMP_TYPE\n\nBATCH_SIZE = 8\nfp16 = dict(mode=AMP_TYPE.TORCH)\n"
TRAINER = "from colossalai.trainer import Trainer, hooks"


def job(more="", config=CONFIG, imports=""):
    return {"train.py": imports + SCRIPT + f"    {more}\n" * bool(more), "config.py": config}


def sharded(more):
    files = job(more, "zero = dict()\n")
    return files | {"train.py": files["train.py"].replace("SGD", "AdamW")}


def test_a_job_moves_with_its_config_and_pin():
    found = migrated(WAY, job() | {"requirements.txt": "colossalai==0.1.12+torch1.12  # old\nnumpy\n"})
    assert found["requirements.txt"] == "colossalai==0.5.0  # old\nnumpy\n"
    assert found["config.py"] == CONFIG.replace("colossalai.amp", "colossalai.legacy.amp")
    assert "legacy" not in found["train.py"]
    assert found["train.py"].endswith("""
    args = get_default_parser().parse_args()
    load_config(args.config)
    colossalai.launch_from_torch(seed=3)
    loader = get_dataloader(data, batch_size=job_config.BATCH_SIZE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    criterion = torch.nn.MSELoss()
    booster = ConfiguredBooster(job_config)
    model, optimizer, criterion, loader, _ = booster.boost(model, optimizer, criterion, loader)
    for x, y in loader:
        optimizer.zero_grad()
        loss = criterion(model(x.to(get_current_device())), y)
        booster.backward(loss, optimizer)  # once
        optimizer.step()
""")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("n = 64 // gpc.data_parallel_size", "n = 64 // dist.get_world_size()"),
        ("n = gpc.get_local_rank(ParallelMode.DATA)", "n = dist.get_rank()"),
        ("n = gpc.get_world_size(ParallelMode.PIPELINE)", "n = 1"),
        ("n = 1 + gpc.is_first_rank(ParallelMode.GLOBAL)", "n = 1 + (dist.get_rank() == 0)"),
        ("gpc.config.model.depth = gpc.config.get('N')", "job_config.model.depth = job_config.get('N')"),
        ("gpc.destroy()", "dist.destroy_process_group()"),
        ("print(engine.optimizer.param_groups)", "print(optimizer.param_groups)"),
        ("torch.save(model.state_dict(), 'a')", "boosted_model, optimizer, criterion, loader, _ ="),
        ("colossalai.utils.synchronize()", "get_accelerator().synchronize()"),
    ],
)
def test_queries_and_members(before, after):
    assert after in migrated(WAY, job(before))["train.py"]


@pytest.mark.parametrize(
    "use",
    [
        "return engine",
        "data.train_with(engine)",
        "torch.save(engine.model.state_dict(), 'a')",
        "report = lambda: engine.training",
        "engine.schedule.data_process_func = tuple",
    ],
)
def test_any_other_loop_keeps_its_engine(use):
    found = migrated(WAY, job(use))
    loop = (SCRIPT + f"    {use}\n").partition("= colossalai.initialize")[2]
    assert found["train.py"].endswith(f"= initialize{loop}")
    assert (
        "class Trainer" not in found["booster_setup.py"] and "import legacy" not in found["booster_setup.py"]
    )


def test_a_trainer_keeps_its_names():
    line = "Trainer(engine).fit(loader, 1, hooks=[hooks.LossHook()])"
    found = migrated(WAY, job(line, imports=TRAINER))
    assert f"    {line}\n" in found["train.py"] and "class LossHook" in found["booster_setup.py"]
    assert "colossalai.legacy" not in found["train.py"] + found["booster_setup.py"]


def test_only_the_hooks_that_are_named_are_written():
    found = migrated(WAY, job("colossalai.trainer.hooks.LossHook()"))
    assert "    LossHook()\n" in found["train.py"] and "AccuracyHook" not in found["booster_setup.py"]


def test_the_support_module_has_each_name_that_is_sent_there():
    assert (
        undefined_names(module_text(SETUP, [name for names in SUPPLIED.values() for name in names])) == set()
    )


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (job(config="parallel = dict(pipeline=2)\n"), "gpc-config"),
        (job(config="N = 4\nparallel = dict(tensor=dict(size=N, mode='2d'))\n"), "gpc-config"),
        (job(config="import os\nparallel = eval(os.environ['P'])\n"), "gpc-config"),
        (job(config=CONFIG.replace("TORCH", "APEX")), "gpc-config"),
        (job(config="zero = dict()\n"), "optimizer"),
        (job("colossalai.nn.Linear(2, 2)"), "legacy-api"),
        (job("gpc.get_group(ParallelMode.TENSOR)"), "legacy-api"),
        (job("hooks.MetricHook(1)", imports=TRAINER), "legacy-api"),
        (job("data.engine.add_hook(1)"), "engine-member"),
        (job("print(engine.optimizer.optim.loss_scale)"), "engine-member"),
        (job("class Mine(Trainer): pass", imports=TRAINER), "engine-member"),
        (job("class Mine(hooks.LossHook): a = lambda self: self._is_last", imports=TRAINER), "engine-member"),
        (sharded("engine.backward(loss)"), "engine-member"),
        (sharded("engine.optimizer.state_dict()"), "engine-member"),
    ],
)
def test_what_booster_lacks_is_upgraded_on_the_legacy_engine(files, code, tmp_path):
    files = files | {"requirements.txt": "colossalai==0.2.5\n"}
    found = migrated(WAY, files)
    assert found["requirements.txt"] == "colossalai==0.5.0\n"
    assert "    fix_legacy_engine()\n    launch_from_torch(config=args.config, seed=3)" in found["train.py"]
    assert "from colossalai.legacy import initialize, launch_from_torch" in found["train.py"]
    assert found == migrated("colossalai->colossalai", files)
    lay_out(tmp_path, files)
    assert {f.code for f in codemod(tmp_path, *WAY.split("->")).findings} == {code}


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (job(imports="from titans.model.gpt import gpt2_small"), "legacy-api"),
        (job("Trainer(engine, schedule=data)", imports=TRAINER), "legacy-api"),
        (job("colossalai.nn.parallel.ZeroDDP(model)"), "removed-name"),
        (job("data.StepLR(engine.optimizer)", "parallel = dict(pipeline=2)\n"), "engine-member"),
    ],
)
def test_what_runs_on_neither_is_left_whole(files, code):
    unchanged(WAY, files | {"requirements.txt": "colossalai==0.2.5\n"}, todos=[code])


def test_an_interleaved_config_gets_a_todo():
    files = job(config="parallel = dict(pipeline=2)\nmodel = dict(num_chunks=2)\n")
    assert "fix_legacy_engine()" in migrated(WAY, files, todos=["pipeline"])["train.py"]


def test_a_job_that_is_on_the_legacy_package_already_gets_a_todo():
    script = SCRIPT.replace("ai.initialize", "ai.legacy.initialize").replace("ai.launch", "ai.legacy.launch")
    unchanged(WAY, {"train.py": script, "config.py": "parallel = dict(pipeline=2)\n"}, todos=["gpc-config"])


def test_jobs_that_share_a_file_on_gpc_stay_together():
    files = job(imports="import shared") | {
        "layers.py": job("colossalai.nn.Linear(2, 2)", imports="import shared")["train.py"],
        "shared.py": "from colossalai.core import global_context as gpc\nsize = lambda: gpc.config.N\n",
    }
    found = migrated(WAY, files)
    assert "fix_legacy_engine()" in found["train.py"] and "legacy.core" in found["shared.py"]


@pytest.mark.parametrize(
    "text",
    [
        "import deepspeed\nengine, *_ = deepspeed.initialize(model=1)  # not colossalai\nengine.step()\n",
        "import colossalai\nfrom mine import gpc\n"
        "colossalai.launch_from_torch(config={})\nprint(gpc.config.N)\n",
        "import colossalai\ncolossalai.launch_from_torch()\nengine = object()\nengine.step()\n",
        "def f(colossalai):\n    engine, *_ = colossalai.initialize(1, 2)\n",
        "import colossalai\nprint('colossalai.initialize(model)')  # colossalai.launch(config)\n",
        "import colossalai\nfrom apex import amp\nmodel, optimizer = amp.initialize(1, 2)\n",
        CONFIG,
    ],
)
def test_look_alikes_are_left_alone(text):
    unchanged(WAY, text)


def test_a_job_that_has_moved_is_not_reported_again(tmp_path):
    lay_out(tmp_path, migrated(WAY, job()))
    assert codemod(tmp_path, *WAY.split("->")).findings == []


def test_the_launch_line_chooses_among_configs():
    files = job() | {"big.py": "parallel = dict(pipeline=2)\n"}
    assert "Booster" not in migrated(WAY, files)["train.py"]
    assert (
        "Booster" in migrated(WAY, files | {"run.sh": "torchrun train.py --config config.py\n"})["train.py"]
    )


def test_the_engines_clipping_defect_is_reported(tmp_path):
    lay_out(
        tmp_path, {"train.py": SCRIPT.replace("ai.initialize", "ai.legacy.initialize"), "config.py": CONFIG}
    )
    assert [f.code for f in codemod(tmp_path, *WAY.split("->")).findings] == ["legacy-clipping"]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("project", "launchers"),
    [
        ("many_configs", ["clipped.sh", "accumulated.sh", "naive.sh"]),
        ("across_files", ["run.sh"]),
        ("zero", ["run.sh"]),
    ],
)
def test_trains_the_same(harness, project, launchers):
    harness.trains_the_same(f"colossalai-gpc/{project}", WAY, launchers)


@pytest.mark.frameworks
def test_autocast_clips_once_a_step(harness):
    """Today's engine clips scaled gradients here, so the reference is its NAIVE mode, which does not."""
    old, new = harness.copy("colossalai-gpc/many_configs"), harness.copy("colossalai-gpc/many_configs")
    config = new / "configs/naive.py"
    config.write_text(config.read_text().replace("NAIVE", "TORCH").replace("initial_scale", "init_scale"))
    assert codemod(new, *WAY.split("->"), write=True).ok
    before, after = harness.run(old, "colossalai-gpc", "naive.sh"), harness.run(new, "colossalai", "naive.sh")
    assert differences(before, after) == []


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("launcher", "tolerance"), [("fp32.sh", 1e-5), ("naive.sh", 5e-3), ("alone.sh", 1e-5)]
)
def test_the_trainer_and_its_hooks_do_the_same(harness, launcher, tolerance):
    old, new = harness.copy("colossalai-gpc/trainer"), harness.copy("colossalai-gpc/trainer")
    assert codemod(new, *WAY.split("->"), write=True).ok
    assert "legacy" not in (new / "train.py").read_text().partition("# The legacy launch")[0]
    before, after = harness.run(old, "colossalai-gpc", launcher), harness.run(new, "colossalai", launcher)
    assert differences(before, after) == []
    expected, seen = (json.loads((folder / "seen.json").read_text()) for folder in (old, new))
    assert seen["words"] == expected["words"]
    assert seen["numbers"] == pytest.approx(expected["numbers"], abs=tolerance)


@pytest.mark.frameworks
@pytest.mark.parametrize("layout", ["tensor", "pipeline", "clipped_pipeline"])
def test_parallel_layers_train_on_todays_legacy_package(harness, layout):
    """The script is in the spelling of 0.2.5, and holds its own weights to those of a plain torch loop."""
    folder = harness.copy("colossalai-gpc/parallel_layers")
    assert codemod(folder, *WAY.split("->"), write=True).ok
    harness.execute(folder, ["train.py", f"--config=configs/{layout}.py"], ["colossalai", "colossalai_gpc"])


@pytest.mark.frameworks
def test_a_config_means_at_run_time_what_the_translator_reads(harness, tmp_path):
    configs = [
        "",
        "clip_grad_norm = 0.5\ngradient_accumulation = 4",
        "fp16 = dict(mode=None)",
        "fp16 = dict(mode=AMP_TYPE.TORCH)\nclip_grad_norm = 2.0",
        "fp16 = dict(mode=AMP_TYPE.NAIVE, clip_grad_norm=3.0)\nclip_grad_norm = 1.0",
        "zero = dict(model_config=dict())\nclip_grad_norm = 1.0",
        "zero = dict(model_config=dict(tensor_placement_policy='cpu'))",
    ]
    head = "from colossalai.legacy.amp import AMP_TYPE\nBATCH_SIZE = 8\n"
    lay_out(
        tmp_path, {f"config_{n}.py": head + text for n, text in enumerate(configs)} | {"train.py": CHOICES}
    )
    (tmp_path / SETUP.name).write_text(module_text(SETUP, ["ConfiguredBooster", "load_config"]))
    harness.execute(tmp_path, ["train.py"], ["colossalai"], world=1)
    found = json.loads((tmp_path / "found.json").read_text())
    assert len(found) == len(configs)
    for name, chosen in found.items():
        plan = read_job(str(tmp_path / name), Files(), dialect="colossalai-gpc@0.2.5", world_size=2).plan
        assert chosen == {key: plan.get(key) for key in chosen}, name
