"""What is a fork's own is left in peace, and what is a slip is named."""

import pytest

import cfgx
from tests.jobs import checked, found

LAUNCH = """\
torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 24 --hidden-size 1024 --num-attention-heads 16 \\
    --seq-length 1024 --max-position-embeddings 1024 --micro-batch-size 2 --lr 1e-4 --train-iters 1000 \\
    --lr-decay-style cosine {}
"""
OWN = ["--cloze-eval", "--task-mask", "--block-lm", "--strict-eval"]
SCRIPT = """\
import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
config = {{"train_micro_batch_size_per_gpu": 2, "gradient_clipping": 1.0}}
optimizer = {}
deepspeed.initialize(model=model, optimizer=optimizer, config=config)
"""
SHARED_KEYWORDS = """\
import colossalai
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin, LowLevelZeroPlugin
colossalai.launch_from_torch()
kind, keywords = load().kind, {"precision": "bf16"}
if kind == "hybrid":
    keywords["custom_policy"] = Policy()
plugin = LowLevelZeroPlugin(**keywords) if kind == "zero" else HybridParallelPlugin(1, 1, **keywords)
booster = Booster(plugin=plugin)
"""


def shown(files, code=None, **options):
    findings = checked(files, **options)
    return [f for f in findings if f.severity != "info" and code in (None, f.code)]


def test_flags_of_a_parser_in_the_repository_are_no_mistakes():
    parser = "".join(f"group.add_argument(\n    '{flag}')\n" for flag in ("--cloze-eval", "--weight_decay"))
    job = {"examples/run.sh": LAUNCH.format("--cloze-eval --weight_decay 0.1 --task-mask")}
    assert len(shown(job)) == 3
    (left,) = shown(job | {"megatron/arguments.py": parser + "# group.add_argument('--task-mask')\n"})
    assert left.message.startswith("--task-mask ")


def test_many_foreign_flags_make_one_finding_and_hide_no_slip():
    together, slip = shown({"run.sh": LAUNCH.format(" ".join([*OWN, "--clip-grads 1"]))})
    assert all(flag in together.message for flag in OWN)
    assert slip.hint == "Did you mean --clip-grad?"


def test_a_value_that_falls_apart_is_one_finding():
    assert len(shown({"run.sh": LAUNCH.format("--load PATH TO THE MODEL")}, "stray-word")) == 1


def test_one_old_spelling_among_new_ones_is_the_one_that_is_blamed():
    launch = LAUNCH.format("--tensor-model-parallel-size 2").replace("--micro-batch-size", "--batch-size")
    (finding,) = shown({"run.sh": launch}, "flag-not-in-release")
    assert finding.message.startswith("--batch-size ")
    assert "--micro-batch-size" in finding.message


def test_the_yaml_of_another_trainer_is_no_megatron_job(tmp_path):
    shared = "num_layers: 2\nhidden_size: 8\ntrain_iters: 9\nlr_decay_style: cosine\n"
    own = "pipe_parallel_size: 1\npos_emb: rotary\nnorm: rms\nno_weight_tying: true\ncheckpoint_factor: 9\n"
    (tmp_path / "ours.yaml").write_text(shared)
    (tmp_path / "theirs.yaml").write_text(shared + own)
    assert cfgx.check(tmp_path).jobs == [str(tmp_path / "ours.yaml")]


@pytest.mark.parametrize(
    ("optimizer", "severities"),
    [
        ("DeepSpeedCPUAdam(model.parameters(), adam_w_mode=True)", ["error"]),
        ("FusedAdam(model.parameters(), adamw_mode=True)", ["error"]),
        ("FusedAdam(model.parameters(), adam_w_mode=True)", []),
        ("torch.optim.AdamW(model.parameters(), of_a_later_release=1)", []),
        ("torch.optim.AdamW(model.parameters(), beta=(0.9, 0.95)) if wanted() else None", ["warning"]),
    ],
)
def test_a_keyword_that_is_nearly_right(optimizer, severities):
    findings = shown({"train.py": SCRIPT.format(optimizer)}, "misspelt-keyword")
    assert [finding.severity for finding in findings] == severities


def test_a_keyword_that_is_meant_for_the_other_plugin_is_no_mistake():
    assert not [f for f in shown({"train.py": SHARED_KEYWORDS}) if "custom_policy" in f.message]


def test_no_fix_turns_offload_on():
    config = {
        "train_batch_size": 8,
        "zero_optimization": {"stage": 2},
        "offload_optimizer": {"device": "cpu"},
    }
    (misplaced,) = [each for each in found({"ds.json": config}) if each.finding.code == "unknown-setting"]
    assert "zero_optimization.offload_optimizer" in misplaced.finding.hint
    assert not misplaced.fix


@pytest.mark.parametrize(
    ("name", "text", "is_job"),
    [
        (
            "lora.json",
            '{"train_batch_size": 1, "optimizer": "AdamW8bit", "epoch": 1, "vae": "", "sdxl": 1}',
            False,
        ),
        ("ds.json", '{"train_batch_size": 8, "fp16": {"enabled": true}, "ours": 1}', True),
        ("tuning.py", 'SPACE = {"train_batch_size": 8, "learning_rate": 0.1, "epochs": 3}\n', False),
        ("constants.py", "MAX_BATCH_SIZE = 1\nTOKENIZER = 'ours'\n", False),
        ("config.py", "BATCH_SIZE = 8\nclip_grad_norm = 1.0\n", True),
    ],
)
def test_one_common_name_makes_no_job_in_a_folder(tmp_path, name, text, is_job):
    (tmp_path / name).write_text(text)
    assert bool(cfgx.check(tmp_path).jobs) == is_job


@pytest.mark.parametrize(
    ("nodes", "options", "severity"),
    [
        ("${SLURM_NNODES:-1}", {}, "warning"),
        ("${SLURM_NNODES:-1}", {"world_size": 8}, "error"),
        ("${SLURM_NNODES:-1}", {"values": {"SLURM_NNODES": 3}}, "error"),
        ("1", {}, "error"),
    ],
)
def test_ranks_that_the_scheduler_may_set_give_no_error(tmp_path, nodes, options, severity):
    launch = LAUNCH.format("--tensor-model-parallel-size 16").replace(
        "torchrun", f"torchrun --nnodes {nodes}"
    )
    (tmp_path / "run.sh").write_text(launch)
    findings = cfgx.check(tmp_path, select=["world-not-divisible"], **options).findings
    assert [finding.severity for finding in findings] == [severity]

    job = tmp_path / "run.sh"
    assert [f for f in cfgx.show(job, **options).findings if f.code == "world-not-divisible"] == findings

    # Nothing can be written for ranks that do not divide, whoever chose them.
    conversion = cfgx.convert(job, "deepspeed", output=tmp_path / "out", verify=False, **options)
    stops = [(f.severity, f.message) for f in conversion.findings if f.code == "world-not-divisible"]
    assert stops == [("error", findings[0].message)]
    assert not conversion.ok and not conversion.files and not cfgx.diff(job, job, **options).ok


def test_a_fork_may_keep_a_spelling_that_megatron_dropped():
    job = {
        "run.sh": LAUNCH.format("--override-lr-scheduler --norm-epsilon 1e-5 --no-rope-fusion --qk-layernorm")
    }
    assert shown(job, "flag-not-in-release")
    parser = {"megatron/arguments.py": "group.add_argument('--override-lr-scheduler')\n"}
    assert not shown(job | parser, "flag-not-in-release")
