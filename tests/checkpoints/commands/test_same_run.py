"""A job that is not the one whose run a checkpoint holds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import cfgx
from cfgx.api.same_run import run_rows
from cfgx.checkpoints.state import ParameterGroup, Progress, RunState
from cfgx.checks.resuming.record import record_of
from cfgx.editing.editor import Editor
from cfgx.rescaling.continuing import Move, pointed_at_kept
from tests.checkpoints.commands.saved_runs import edit, resume_findings

JSON = ("--format", "json")
JOB = """torchrun --nproc_per_node 1 pretrain_gpt.py \\
  --num-layers 2 --hidden-size 32 --num-attention-heads 4 \\
  --seq-length 16 --max-position-embeddings 16 --micro-batch-size 2 --global-batch-size 4 --train-iters 12 \\
  --lr 1e-2 --min-lr 1e-3 --lr-decay-style cosine --lr-warmup-iters 2 --weight-decay 0.1 --clip-grad 1.0 \\
  --adam-beta2 0.95 --data-path 0.7 a 0.3 b --split 90,10,0 --seed 7
"""
# As megatron-core 0.21 saved that job after three steps.
GROUP = {
    "lr": 0.009779754323328192,
    "betas": (0.9, 0.95),
    "eps": 1e-8,
    "weight_decay": 0.1,
    "initial_lr": 0.01,
}
SAVED = RunState(
    "megatron torch_dist",
    Path("iter_0000003"),
    {},
    optimizer="adam",
    groups=[ParameterGroup((), GROUP), ParameterGroup((), GROUP | {"weight_decay": 0.0})],
    progress=Progress(3, 3, 3, 12),
    settings={"batch.global": 4, "run.steps": 12, "model.sequence": 16, "optimizer.clip_norm": 1.0},
    native={
        "args": {
            "micro_batch_size": 2,
            "global_batch_size": 4,
            "train_iters": 12,
            "lr": 0.01,
            "min_lr": 0.001,
        }
        | {"lr_decay_style": "cosine", "lr_warmup_iters": 2, "lr_warmup_samples": 0, "seed": 7}
        | {"data_path": ["0.7", "a", "0.3", "b"], "split": "90,10,0", "dataloader_type": "single"}
    },
)


def rows(tmp_path, state, *edits):
    (tmp_path / "job.sh").write_text(JOB)
    edit(tmp_path / "job.sh", *edits)
    found = run_rows(state, record_of(state), cfgx.show(tmp_path / "job.sh"))
    return {row.setting.removeprefix("checkpoint: "): row for row in found}


def changed(found):
    return [name for name, row in found.items() if row.fate == "changed"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("micro-batch-size 2", "micro-batch-size 1", []),
        ("per_node 1", "per_node 2", []),
        ("0.7 a 0.3 b", "7 /moved/a 3 $DATA/b", []),
        ("90,10,0", "9,1", []),
        ("seed 7", "seed 8", ["data.seed"]),
        ("global-batch-size 4", "global-batch-size 8", ["batch.global"]),
        ("0.7 a 0.3 b", "b", ["data.blend"]),
        ("0.7 a 0.3 b", "0.3 a 0.7 b", ["data.blend"]),
        ("--data-path 0.7 a 0.3 b", "--mock-data", ["data.kind"]),
        ("90,10,0", "50,50,0", ["data.split"]),
        ("seq-length 16", "seq-length 8", ["model.sequence"]),
        ("train-iters 12", "train-iters 24", ["run.steps", "schedule"]),
        ("train-iters 12", "train-iters 2 --lr-decay-iters 12", ["run.steps", "steps left"]),
        ("--lr 1e-2", "--lr 5e-2", ["optimizer.lr"]),
        ("cosine", "linear", ["schedule"]),
        ("warmup-iters 2", "warmup-iters 6", ["schedule"]),
        ("--adam-beta2 0.95", "", ["optimizer.beta2"]),
        ("decay 0.1", "decay 0", ["optimizer.weight_decay"]),
        ("grad 1.0", "grad 0.1", ["optimizer.clip_norm"]),
    ],
)
def test_each_difference_is_a_changed_row(tmp_path, old, new, expected):
    assert changed(rows(tmp_path, SAVED, old, new)) == expected


def test_without_arguments_the_saved_rate_stands_for_the_schedule(tmp_path):
    bare = replace(SAVED, native={})
    same = rows(tmp_path, bare)
    assert changed(same) == [] and "data.seed" in same["not compared"].note
    assert changed(rows(tmp_path, bare, "warmup-iters 2", "warmup-iters 6")) == ["schedule"]


@pytest.fixture
def port(run):
    """A written job that has saved step 3, beside a run.sh with another seed."""
    run("convert", "run.sh", "--to", "deepspeed", "-o", "port", "--checkpoint", "saved", "--no-verify")
    shutil.copytree("port/checkpoint", "port/output/step-3")
    Path("port/output/step-3/progress.json").write_text(json.dumps({"version": 1, "step": 3, "samples": 24}))
    edit(Path("run.sh"), "--seed 7", "--seed 8")


@pytest.mark.parametrize(
    "command",
    [
        "convert run.sh --to colossalai -o new --no-verify --force --checkpoint port/output",
        "rescale run.sh --to-world-size 4 --checkpoint port/output",
        "checkpoint convert port/output --to megatron -o new --job run.sh",
    ],
)
def test_another_runs_checkpoint_needs_allow(run, port, command):
    result = run(*command.split(), *JSON)
    assert result.status == 1 and result.codes.count("training-changed") == 1
    assert run(*command.split(), "--allow", "data.seed").status == 0


def test_a_conversion_keeps_the_record(run, port):
    run("checkpoint", "convert", "port/output", "--to", "colossalai", "-o", "between")
    assert (
        run("checkpoint", "convert", "between", "--to", "megatron", "-o", "new", "--job", "run.sh").status
        == 1
    )
    edit(Path("run.sh"), "--load saved", "--load new")
    assert resume_findings("run.sh") == [("resume-differs", "warning")]


def test_a_start_that_the_job_has_left_behind_is_a_changed_row(run, port):
    Path("port/output/step-3").rename("port/output/step-6")
    result = cfgx.convert("port", "colossalai", checkpoint="port/checkpoint", verify=False)
    assert [row.setting for row in result.changed] == ["checkpoint: newer step"]


@pytest.mark.parametrize(
    ("argument", "code"), [("resume_from_checkpoint=args.resume_from_checkpoint", None), ("", "manual-step")]
)
def test_a_trainer_job_is_pointed_at_a_checkpoint_that_is_kept(tmp_path, argument, code):
    step = tmp_path / "out/checkpoint-4"
    step.mkdir(parents=True)
    (tmp_path / "job.sh").write_text("torchrun --nproc_per_node 2 train.py --output_dir out --max_steps 8\n")
    (tmp_path / "train.py").write_text(
        "from transformers import HfArgumentParser, Trainer, TrainingArguments\n"
        "args, = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\n"
        f"Trainer(model=build(), args=args).train({argument})\n"
    )
    editor, findings = pointed_at_kept(Editor(cfgx.show(tmp_path / "job.sh")), Move(step.parent, step, step))
    assert f"--resume_from_checkpoint {step}" in "".join(editor.changed.values())
    assert [finding.code for finding in findings] == ["manual-restart", *filter(None, [code])]


@pytest.mark.parametrize(
    ("loop", "batch", "micro"),
    [
        ("i in range(8)", "X.cuda()", 256),
        ("i in range(8)", "X[:, :-1]", 256),
        ("i in range(8)", "X[i * 8 : i * 8 + 8]", None),
        ("i in range(8)", "(X + 1).cuda()[i]", None),
        ("x in X.split(8)", "x", None),
        ("x in X", "x", None),
    ],
)
def test_a_data_sets_rows_are_not_the_batch(tmp_path, loop, batch, micro):
    (tmp_path / "train.py").write_text(
        "import colossalai, torch\nfrom colossalai.booster import Booster\n"
        "from colossalai.booster.plugin import TorchDDPPlugin\ncolossalai.launch_from_torch()\n"
        "model = torch.nn.Linear(8, 8)\noptimizer = torch.optim.AdamW(model.parameters())\n"
        "booster = Booster(plugin=TorchDDPPlugin())\nmodel, optimizer, *_ = booster.boost(model, optimizer)\n"
        f"X = torch.randn(256, 8)\nfor {loop}:\n    booster.backward(model({batch})[0], optimizer)\n"
        "    optimizer.step()\n    optimizer.zero_grad()\n"
    )
    assert cfgx.show(tmp_path / "train.py", world_size=1).plan.batch.micro == micro
