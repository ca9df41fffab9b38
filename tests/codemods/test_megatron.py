"""The migrations from and to Megatron, on text."""

import json
from types import SimpleNamespace

import pytest

from cfgx import codemod, convert, show
from cfgx.codemods.megatron.templates.lr_schedules import IterationScheduler
from tests.codemods.harness import PROJECTS
from tests.codemods.helpers import lay_out, migrated, unchanged

AWAY = "megatron->deepspeed"


def project(name, **edits):
    files = {path.name: path.read_text() for path in (PROJECTS / "megatron" / name).glob("*.*")}
    for old, new in edits.values():
        assert any(old in text for text in files.values())
        files = {path: text.replace(old, new) for path, text in files.items()}
    return files


def errors(folder, direction, **options):
    result = codemod(folder, *direction.split("->"), write=True, **options)
    return [finding for finding in result.findings if finding.severity == "error"]


SCHEDULERS = (
    "from megatron.learning_rates import AnnealingLR\nfrom megatron.x import OptimizerParamScheduler as S\n"
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("AnnealingLR(o, a.lr, 0, w, d, 'cosine')", "max_lr=a.lr, min_lr=0, lr_warmup_steps=w"),
        (
            "AnnealingLR(o, max_lr=1, min_lr=0, warmup_steps=w, decay_steps=d, decay_style=s)",
            "lr_decay_style=s",
        ),
        ("AnnealingLR(o, a.lr, w, d, 'cosine', 0)", "IterationScheduler(o, a.lr, w, d, 'cosine', 0)"),
        ("S(o, a.lr, 0, w, d, s, x, y, n, t)", "max_lr=a.lr, min_lr=0, lr_warmup_steps=w"),
        ("S(o, 0, a.lr, 0, w, d, s, x, y, n, t)", "SampleScheduler(o, 0, a.lr, 0, w, d, s, x, y, n, t)"),
    ],
)
def test_each_release_of_the_scheduler(old, new):
    after = migrated(AWAY, f"{SCHEDULERS}scheduler = {old}\n")
    assert new in " ".join(after["train.py"].split())
    assert "lr_schedules.py" in after


@pytest.mark.parametrize(
    "code",
    [
        "s = AnnealingLR(o, a, b, c, d, e)",
        "s = S(o, **options)",
        "s = S(o, a, 0, w, d, s, x, y, n, t)\ns.step(8, tokens)",
        "s = S(o, 0, a, 0, w, d, c, x, y, n, t)\no.param_groups[0]['lr_mult'] = 2",
    ],
)
def test_a_scheduler_that_is_in_doubt_stays(code):
    unchanged(AWAY, f"{SCHEDULERS}{code}\n", todos=["scheduler"])


def test_the_first_schedulers_rates():
    """As Megatron-LM 1.0's class gives them."""
    optimizer = SimpleNamespace(param_groups=[{}])
    scheduler, rates = IterationScheduler(optimizer, 1.0, 2, 10, "linear", 0, min_lr=0.45), []
    for _ in range(10):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    assert rates == pytest.approx([0, 0.5, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.45, 0.45])


def test_apex_keeps_its_default_of_no_decay():
    after = migrated(
        AWAY,
        {
            "train.py": "from megatron import get_args\nfrom parts import build\nbuild(get_args())\n",
            "parts.py": "from apex.optimizers import FusedAdam as Adam\n\n\ndef build(a):\n"
            "    return Adam(a.groups, lr=a.lr)\n",
        },
    )
    assert "torch.optim.AdamW(a.groups, lr=a.lr, weight_decay=0.0)" in after["parts.py"]


@pytest.mark.parametrize(
    "files",
    [
        "from apex.optimizers import FusedAdam\no = FusedAdam(p)\n",
        "from mine import AnnealingLR\ns = AnnealingLR(o, 1, 0, 2, 9, 'cosine')\n",
        "from megatron_tools import mpu\nmpu.get_data_parallel_rank()\nloss.backward()\no.step()\n",
        "from megatron.core import mpu\nprint(mpu.get_data_parallel_rank())\n",
        "# from megatron import mpu\nloss.backward()\no.step()\n",
        "from megatron.training import pretrain\npretrain(a, b, c)\n",
        {"megatron/core/x.py": f"{SCHEDULERS}s = S(o, 0, a, 0, w, d, s, x, y, n, t)\n"},
        {"run.sh": "python pretrain.py --lr 1 --batch-size 4\n", "pretrain.py": "print(1)\n"},
        project("entry_point", own=("from megatron.training", "from mine")),
        project("entry_point", comment=("torchrun", "echo")),
    ],
)
def test_look_alikes_stay(files):
    unchanged(AWAY, files)


@pytest.mark.parametrize(
    ("name", "old", "new", "code"),
    [
        ("core_loop", "tensor_model_parallel_size=1", "tensor_model_parallel_size=2", "model-parallel"),
        ("core_loop", "bf16=False", "bf16=True", "megatron-only"),
        ("core_loop", "num_layers=1", "calculate_per_token_loss=True", "megatron-only"),
        ("core_loop", "finalize_model_grads([model])", "pass", "loop"),
        ("core_loop", "model.zero_grad_buffer()", "pass", "loop"),
        (
            "core_loop",
            "get_megatron_optimizer(settings, [model])",
            "torch.optim.Adam(model.parameters())",
            "loop",
        ),
        ("core_loop", "assert norm > 1", "torch.nn.utils.clip_grad_norm_(model.parameters(), 1)", "loop"),
        ("torch_loop", "state.is_pipeline_last_stage()", "state.get_embedding_group()", "megatron-only"),
        ("torch_loop", "mpu.initialize_model_parallel(1, 1)", "pass", "model-parallel"),
        ("torch_loop", "optimizer.step()", "scaler.step(optimizer); scheduler.step(0)", "loop"),
        ("torch_loop", "optimizer.zero_grad()", "pass", "loop"),
    ],
)
def test_a_loop_that_is_in_doubt_stays_on_megatron(name, old, new, code):
    after = migrated(AWAY, project(name, edit=(old, new)), todos=[code])
    assert "deepspeed_parallel.py" not in after
    assert "get_data_parallel_rank()" in "".join(after.values())
    assert "DistributedDataParallel(" in after["train.py"]


@pytest.mark.parametrize("target", ["colossalai", "deepspeed"])
def test_an_entry_point_gets_the_same_job_beside_it(tmp_path, target):
    before = lay_out(tmp_path, project("entry_point"))
    (todo,) = errors(tmp_path, f"megatron->{target}")
    assert all((tmp_path / name).read_text() == text for name, text in before.items())
    folder = tmp_path / f"{target}_jobs/run"
    assert "TODO(cfgx) data-hook" in (folder / "train.py").read_text().splitlines()[todo.position.line - 1]
    plan = show(folder / "train_setup.py").plan
    assert (plan.batch.global_, plan.parallel.world, plan.model.layers) == (8, 2, 2)
    (folder / "train.py").write_text("mine = 1\n")
    again = codemod(tmp_path, "megatron", target)
    assert not again.findings and not again.files


@pytest.mark.parametrize("target", ["colossalai", "deepspeed"])
def test_the_job_is_what_convert_writes_with_its_data(tmp_path, target):
    lay_out(tmp_path, project("entry_point", edit=("--mock-data", "--data-path data/corpus --split 9,1,0")))
    codemod(tmp_path, "megatron", target, write=True)
    convert(tmp_path / "run.sh", target, output=tmp_path / f"{target}_jobs/converted", verify=False)
    converted, written = (
        {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")}
        for folder in sorted((tmp_path / f"{target}_jobs").iterdir())
    )
    assert written["train.py"].endswith(converted["train.py"])
    assert written == converted | {"train.py": written["train.py"]}
    assert "--data-path data/corpus" in written["launch.sh"]


def test_each_launch_of_a_script_gets_a_folder():
    files = project("entry_point")
    files["run.sh"] += files["run.sh"].replace("--lr 0.01", "--lr 0.02")
    after = migrated(AWAY, files, todos=["data-hook"])
    configs = [json.loads(after[f"deepspeed_jobs/{name}/ds_config.json"]) for name in ("run", "run-2")]
    assert [config["optimizer"]["params"]["lr"] for config in configs] == [0.01, 0.02]


def test_what_the_launch_leaves_open_is_asked_for():
    after = migrated(AWAY, project("entry_point", edit=("--vocab-size 128", "")), todos=["data-hook"])
    assert 'UNKNOWN_IN_CONFIG = ["vocab_size"]' in after["deepspeed_jobs/run/train.py"]
    unchanged(
        AWAY,
        project("entry_point", edit=("--micro-batch-size 2", "--micro-batch-size $1")),
        ["missing-facts"],
    )


def test_a_difference_in_training_is_a_todo():
    flags = "--mock-data --start-weight-decay 0.01 --end-weight-decay 0.1 --weight-decay-incr-style linear"
    after = migrated(
        AWAY, project("entry_point", edit=("--mock-data", flags)), ["data-hook", "training-changed"]
    )
    assert "TODO(cfgx) training-changed: --weight-decay-incr-style" in after["deepspeed_jobs/run/train.py"]


def test_towards_megatron(tmp_path):
    config = {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2}
    config["optimizer"] = {"type": "AdamW", "params": {"lr": 0.01}}
    files = {
        "run.sh": "deepspeed --num_gpus 2 train.py\n",
        "train.py": f"import deepspeed\ndeepspeed.initialize(model=m, config={config})\n",
    }
    after = migrated("deepspeed->megatron", files, todos=["data-hook"])
    lay_out(tmp_path, after)
    plan = show(tmp_path / "megatron_jobs/run/launch.sh").plan
    assert (plan.batch.global_, plan.batch.micro, plan.optimizer.lr) == (8, 2, 0.01)
    assert "pretrain(" in after["megatron_jobs/run/train.py"]
    assert [finding.code for finding in codemod(tmp_path, "deepspeed", "megatron").findings] == ["data-hook"]


def test_a_folder_with_the_entry_point_of_the_first_release_stays():
    files = {
        "run.sh": "deepspeed --num_gpus 2 train.py\n",
        "train.py": "import deepspeed\ndeepspeed.initialize(model=m, config={'train_batch_size': 8})\n",
        "megatron_jobs/run/launch.sh": "torchrun --nproc_per_node 2 pretrain_gpt.py --micro-batch-size 4\n",
        "megatron_jobs/run/pretrain_gpt.py": "from megatron.training import pretrain\npretrain()\n",
    }
    unchanged("deepspeed->megatron", files)


@pytest.mark.parametrize("source", ["colossalai", "deepspeed"])
def test_there_and_back(tmp_path, source):
    lay_out(tmp_path, project("entry_point"))
    errors(tmp_path, f"megatron->{source}")
    errors(tmp_path, f"{source}->megatron")
    old = show(tmp_path / "run.sh").plan
    new = show(tmp_path / f"{source}_jobs/run/megatron_jobs/train_setup/launch.sh").plan
    assert (new.batch, new.optimizer) == (old.batch, old.optimizer)


@pytest.mark.parametrize(
    ("source", "code"),
    [("deepspeed", "import other as deepspeed\ndeepspeed.initialize()\n"), ("colossalai", "tree.boost(3)\n")],
)
def test_nothing_goes_to_megatron_without_a_job(source, code):
    unchanged(f"{source}->megatron", code)


def offloading(flags="", stage=3, device="cpu", **config):
    config |= {"zero_optimization": {"stage": stage, "offload_optimizer": {"device": device}}}
    script = (
        f'DS="--deepspeed --deepspeed_config ds.json {flags}"  # not --deepspeed_config other.json\n'
        "deepspeed pretrain_gpt.py --train-iters 9 --lr-decay-style cosine $DS\n"
    )
    return {"run.sh": script, "ds.json": json.dumps(config)}


@pytest.mark.parametrize(
    ("flags", "stage", "expected"),
    [
        ("", 1, "--cpu-optimizer --deepspeed_config ds.json "),
        ("", 3, "--cpu-optimizer --no-pipeline-parallel --zero-stage 3 --deepspeed_config ds.json "),
        (
            "--zero-stage=2",
            3,
            "--cpu-optimizer --no-pipeline-parallel --deepspeed_config ds.json --zero-stage=3",
        ),
        ("--cpu-optimizer --cpu-torch-adam", 1, "--deepspeed_config ds.json --cpu-optimizer "),
    ],
)
def test_offload_gets_its_flags(flags, stage, expected):
    after = migrated("megatron->megatron", offloading(flags, stage))
    assert after["run.sh"].startswith(f'DS="--deepspeed {expected}"  # not --deepspeed_config other.json\n')


@pytest.mark.parametrize(
    ("files", "todos"),
    [
        (offloading(device="none"), []),
        (offloading("--cpu-optimizer", 1), []),
        (offloading("--cpu-optimizer --no-pipeline-parallel"), []),
        (offloading(zero_force_ds_cpu_optimizer=False), []),
        (offloading("--optimizer sgd"), ["offload-optimizer"]),
        (offloading("--pipeline-model-parallel-size 2"), ["offload-optimizer"]),
    ],
)
def test_other_launches_keep_their_flags(files, todos):
    unchanged("megatron->megatron", files, todos)
