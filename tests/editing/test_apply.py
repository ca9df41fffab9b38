"""Each edit, as the exact text that it leaves."""

import json
import shutil
import subprocess

import pytest

from cfgx.base.values import Position
from cfgx.editing.apply import apply_changes, apply_replacements
from cfgx.editing.changes import CannotEdit, Migrate, Remove, Rename, Replace, Set
from tests.jobs import held, read

MEGATRON = """\
SIZE=small
# MICRO=4
if [ $SIZE = large ]; then
  MICRO=4
else
  MICRO=4  # fits
fi
DEGREE=2
ACC=${ACC:-8}
GLOBAL=$((MICRO * ACC * 2))
MODEL="--num-layers 4 --hidden-size 64 --num-attention-heads 4 --seq-length 64"
OPTIONS=(
    --lr 1e-4  # peak
    --clip-grad=1.0
    --swiglu
)
torchrun --nproc_per_node 8 pretrain_gpt.py $MODEL "${OPTIONS[@]}" \\
    --micro-batch-size $MICRO \\
    --global-batch-size $GLOBAL \\
    --tensor-model-parallel-size $DEGREE --pipeline-model-parallel-size $DEGREE \\
    --train-iters 100 \\
    --fp16
"""
HEREDOC = """\
MICRO=2
cat > ds.json <<EOF
{
  "train_micro_batch_size_per_gpu": $MICRO,
  "train_batch_size": 32,
  "zero_optimization": {"stage": 1}
}
EOF
deepspeed --num_gpus 4 pretrain_gpt.py --num-layers 4 --hidden-size 64 \\
  --num-attention-heads 4 --seq-length 64 --train-iters 9 --lr-decay-style cosine \\
  --micro-batch-size $MICRO --global-batch-size 32 --deepspeed --deepspeed_config ds.json
"""
TEMPLATED = {
    "run.sh": 'B=2\nsed "s/CONFIG_MBSIZE/${B}/" template.json > ds.json\n'
    "deepspeed --num_gpus 4 train.py --deepspeed_config ds.json\n",
    "template.json": '{\n  "train_micro_batch_size_per_gpu": CONFIG_MBSIZE\n}\n',
}
JSON = """\
{
  // one rank's share
  "train_micro_batch_size_per_gpu": 4,
  "optimizer": {
    "type": "Adam",
    "params": {"lr": 1e-4, "gradient_clipping": 0.5}
  },
  "bfloat16": {"enabled": true},
  "zero_optimization": {
    "stage": 2,
    "cpu_offload": true
  }
}
"""
YAML = """\
MODEL_ARGS:
  --num-layers: 4  # small
  --hidden-size: 64
  --num-attention-heads: 4
  --micro-batch-size: 2
  --lr: 1.0e-4
  --fp16: true
TEST_TYPE: regular
"""
GPC = """\
from colossalai.amp import AMP_TYPE

BATCH_SIZE = 8  # café
TENSOR = 2
gradient_clipping = 1.0
fp16 = dict(mode=AMP_TYPE.NAIVE)
parallel = dict(
    data=4,
    tensor=dict(size=TENSOR, mode="1d"),
)
"""
BOOSTER = """\
import argparse
import colossalai
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin
from colossalai.nn.optimizer import HybridAdam

RATE = 3e-4
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch_size", type=int, default=8)
parser.add_argument("--accumulate", type=int, default=4)
args = parser.parse_args()
colossalai.launch_from_torch()
plugin = LowLevelZeroPlugin(stage=1, precision='bf16')
booster = Booster(plugin=plugin)
model = build()
loader = plugin.prepare_dataloader(data, batch_size=args.batch_size)
optimizer = HybridAdam(model.parameters(), lr=RATE)
model, optimizer, _, loader, _ = booster.boost(model, optimizer, dataloader=loader)
for step, batch in enumerate(loader):
    booster.backward(model(batch) / args.accumulate, optimizer)
    if (step + 1) % args.accumulate == 0:
        optimizer.step()
        optimizer.zero_grad()
"""
LAUNCHED = {"run.sh": "B=16\ncolossalai run --nproc_per_node 4 train.py -b $B\n", "train.py": BOOSTER}
DICT = """\
import deepspeed
config = {
    'train_batch_size': 16,
    'fp16': {'enabled': True},
}
engine, *_ = deepspeed.initialize(model=build(), config=config)
"""
SH, DS, PY = {"run.sh": MEGATRON}, {"ds.json": JSON}, {"train.py": BOOSTER}

CASES = [
    (SH, Set("--lr", 3e-5), "--lr 1e-4", "--lr 3e-5"),
    (SH, Set("--clip-grad", 0.5), "=1.0", "=0.5"),
    (SH, Set("--num-layers", 8), "layers 4", "layers 8"),
    (SH, Set("--global-batch-size", 128), "ACC:-8", "ACC:-16"),
    (SH, Set("--global-batch-size", 20), "$((MICRO * ACC * 2))", "20"),
    # The variable also makes the global batch, or the other degree.
    (SH, Set("--micro-batch-size", 2), "size $MICRO", "size 2"),
    (SH, Set("--pipeline-model-parallel-size", 1), "$DEGREE \\", "1 \\"),
    (SH, [Set("--micro-batch-size", 2), Set("--global-batch-size", 32)], "4  # fits", "2  # fits"),
    (SH, Set("--min-lr", 1e-5), "    --lr", "    --min-lr 1e-5\n    --lr"),
    (SH, Set("--overlap-grad-reduce", True), "    --clip", "    --overlap-grad-reduce\n    --clip"),
    (SH, Set("--eval-iters", 5), "    --train", "    --eval-iters 5 \\\n    --train"),
    (SH, Set("--swiglu", False), "    --swiglu\n", ""),
    (SH, Remove("--lr"), "    --lr 1e-4  # peak\n", ""),
    (SH, Remove("--fp16"), " \\\n    --fp16", ""),
    (SH, Remove("--train-iters"), "    --train-iters 100 \\\n", ""),
    (SH, Remove("--seq-length"), " --seq-length 64", ""),
    (SH, Remove("--num-layers"), "--num-layers 4 ", ""),
    (SH, Rename("--fp16", "--bf16"), "--fp16", "--bf16"),
    (
        SH,
        Replace(Position("run.sh", 17), "torchrun", "python -m torch.distributed.run"),
        "torchrun",
        "python -m torch.distributed.run",
    ),
    ({"run.sh": HEREDOC}, Set("--micro-batch-size", 4), "MICRO=2", "MICRO=4"),
    ({"run.sh": HEREDOC}, Set("zero_optimization.stage", 0), '"stage": 1', '"stage": 0'),
    ({"run.sh": HEREDOC}, Set("fp16.enabled", True), "1}\n", '1},\n  "fp16": {"enabled": true}\n'),
    (TEMPLATED, Set("train_micro_batch_size_per_gpu", 8), "B=2", "B=8"),
    (TEMPLATED, Set("gradient_clipping", 1.0), "SIZE\n", 'SIZE,\n  "gradient_clipping": 1.0\n'),
    (
        {"flags": "--num-layers 4 --hidden-size 64 --micro-batch-size 2 --fp16"},
        Remove("--fp16"),
        " --fp16",
        "",
    ),
    (DS, Set("optimizer.params.lr", 2e-4), "1e-4", "2e-4"),
    (DS, Set("optimizer.type", "AdamW"), '"Adam"', '"AdamW"'),
    (DS, Set("bfloat16.enabled", False), "true}", "false}"),
    (DS, Set("zero_optimization.overlap_comm", True), "true\n", 'true,\n    "overlap_comm": true\n'),
    (DS, Remove("zero_optimization.cpu_offload"), ',\n    "cpu_offload": true', ""),
    (DS, Remove("bfloat16"), '  "bfloat16": {"enabled": true},\n', ""),
    (DS, Rename("bfloat16", "bf16"), "bfloat16", "bf16"),
    (
        DS,
        Rename("optimizer.params.gradient_clipping", "gradient_clipping"),
        (', "gradient_clipping": 0.5', "  }\n}"),
        ("", '  },\n  "gradient_clipping": 0.5\n}'),
    ),
    (
        {"ds.json": "train_batch_size: 8\nsteps_per_print: 5\n"},
        Set("gradient_clipping", 1),
        "5\n",
        "5\ngradient_clipping: 1\n",
    ),
    ({"job.yaml": YAML}, Set("--num-layers", 8), "4  #", "8  #"),
    ({"job.yaml": YAML}, Set("--min-lr", 1e-5), "true\n", "true\n  --min-lr: 1.0e-5\n"),
    ({"job.yaml": YAML}, Remove("--num-layers"), "  --num-layers: 4  # small\n", ""),
    ({"job.yaml": YAML}, Rename("--fp16", "--bf16"), "fp16", "bf16"),
    ({"config.py": GPC}, Set("BATCH_SIZE", 4), "= 8", "= 4"),
    ({"config.py": GPC}, Set("parallel.tensor.size", 4), "TENSOR = 2", "TENSOR = 4"),
    ({"config.py": GPC}, Set("parallel.pipeline", 2), '"),\n', '"),\n    pipeline=2,\n'),
    ({"config.py": GPC}, Set("gradient_accumulation", 2), "\n)\n", "\n)\ngradient_accumulation = 2\n"),
    ({"config.py": GPC}, Remove("parallel.data"), "    data=4,\n", ""),
    (
        {"config.py": GPC},
        Rename("gradient_clipping", "clip_grad_norm"),
        "gradient_clipping",
        "clip_grad_norm",
    ),
    (PY, Set("HybridAdam.lr", 1e-4), "3e-4", "1e-4"),
    (PY, Set("LowLevelZeroPlugin.precision", "fp16"), "'bf16'", "'fp16'"),
    (PY, Set("LowLevelZeroPlugin.max_norm", 1.0), "'bf16'", "'bf16', max_norm=1.0"),
    (PY, Remove("LowLevelZeroPlugin.stage"), "stage=1, ", ""),
    (PY, Set("prepare_dataloader.batch_size", 2), "default=8", "default=2"),
    (LAUNCHED, Set("prepare_dataloader.batch_size", 2), "B=16", "B=2"),
    (LAUNCHED, Set("backward passes for each step", 2), "-b $B", "--accumulate 2 -b $B"),
    (
        {"train.py": DICT},
        Set("zero_optimization.stage", 2),
        "True},\n",
        "True},\n    'zero_optimization': {'stage': 2},\n",
    ),
    ({"train.py": DICT}, Set("fp16.enabled", False), "True", "False"),
]


@pytest.mark.parametrize(("files", "changes", "old", "new"), CASES, ids=[str(case[1]) for case in CASES])
def test_the_edit_is_the_least_one(files, changes, old, new):
    pairs = list(zip(old, new, strict=True)) if isinstance(old, tuple) else [(old, new)]
    path = next(path for path, text in files.items() if pairs[0][0] in text)
    expected = files[path]
    for before, after in pairs:
        assert expected.count(before) == 1
        expected = expected.replace(before, after)
    assert apply_changes(read(files), changes if isinstance(changes, list) else [changes]) == {path: expected}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_agrees_with_the_edits(tmp_path):
    changes = [
        Set("--micro-batch-size", 4),
        Set("gradient_clipping", 0.5),
        Set("--bf16", True),
        Remove("--num-layers"),
    ]
    script = apply_changes(read({"run.sh": HEREDOC}), changes)["run.sh"]
    done = subprocess.run(
        ["bash", "-c", f'deepspeed() {{ echo "$@"; }}\n{script}'],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert " --bf16 --micro-batch-size 4 " in done.stdout
    assert "layers" not in done.stdout
    config = json.loads((tmp_path / "ds.json").read_text())
    assert (config["train_micro_batch_size_per_gpu"], config["gradient_clipping"]) == (4, 0.5)


@pytest.mark.parametrize(
    ("files", "change", "reason"),
    [
        (SH, Rename("--fp16", "--swiglu"), "already sets --swiglu"),
        (SH, Rename("--bf16", "--fp8"), "does not set --bf16"),
        (SH, Replace(Position("run.sh", 1), "torchrun", "python"), "is not at run.sh:1"),
        (SH, Migrate("megatron"), "codemod"),
        (DS, Replace(Position("ds.json", 1), "{", "["), "could not be read"),
        (PY, Set("GeminiPlugin.max_norm", 1.0), "no edit was found"),
    ],
)
def test_a_change_without_a_safe_place_is_refused(files, change, reason):
    with pytest.raises(CannotEdit, match=reason):
        apply_changes(read(files), [change])


def test_what_holds_already_changes_no_file():
    assert apply_changes(read(SH), [Set("--lr", 1e-4), Remove("--bf16"), Set("--bf16", False)]) == {}


def test_replacements_take_their_lines_from_the_unchanged_text():
    changes = [Replace(Position("a.py", 1), "x", "x\ny"), Replace(Position("a.py", 2), "x", "z")]
    assert apply_replacements(held({"a.py": "x\nx\n"}), changes) == {"a.py": "x\ny\nz\n"}


def test_a_count_that_a_loop_writes_twice_changes_in_both_places():
    files = {"train.py": BOOSTER.replace("args.accumulate", "6")}
    texts = apply_changes(read(files), [Set("backward passes for each step", 3)])
    assert texts == {"train.py": BOOSTER.replace("args.accumulate", "3")}
