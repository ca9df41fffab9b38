"""The legacy engine to Booster."""

import pytest

from cfgx import codemod
from cfgx.smoke.before_after.records import differences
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
CONFIG = "from colossalai.amp import AMP_TYPE\n\nBATCH_SIZE = 8\nfp16 = dict(mode=AMP_TYPE.TORCH)\n"


def job(more="", config=CONFIG):
    return {"train.py": SCRIPT + f"    {more}\n" * bool(more), "config.py": config}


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
        ("return engine", "engine.booster.backward(loss, engine.optimizer)"),
    ],
)
def test_queries_and_members(before, after):
    assert after in migrated(WAY, job(before))["train.py"]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (job(config="parallel = dict(pipeline=2)\n"), "gpc-config"),
        (job(config="N = 4\nparallel = dict(tensor=dict(size=N, mode='2d'))\n"), "gpc-config"),
        (job(config="import os\nparallel = eval(os.environ['P'])\n"), "gpc-config"),
        (job(config=CONFIG.replace("TORCH", "APEX")), "gpc-config"),
        (job(config="zero = dict()\n"), "optimizer"),
        (job("colossalai.trainer.Trainer(engine=engine).fit(loader, 1)"), "legacy-api"),
        (job("colossalai.nn.Linear(2, 2)"), "legacy-api"),
        (job("gpc.get_group(ParallelMode.TENSOR)"), "legacy-api"),
        (job("torch.save(engine.model.state_dict(), 'a')"), "engine-member"),
        (job("updated = engine.step()"), "engine-member"),
        (job("data.train_with(engine)"), "engine"),
    ],
)
def test_what_cannot_be_proved_leaves_the_whole_job(files, code):
    unchanged(WAY, files | {"requirements.txt": "colossalai==0.2.5\n"}, todos=[code])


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


def test_the_launch_line_chooses_among_configs():
    files = job() | {"big.py": "parallel = dict(pipeline=2)\n"}
    unchanged(WAY, files, todos=["gpc-config"])
    assert "booster_setup.py" in migrated(WAY, files | {"run.sh": "torchrun train.py --config config.py\n"})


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
