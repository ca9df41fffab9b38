import re

import pytest

from tests.jobs import checked
from tests.translator.paddle.launches import STORY

LAUNCH = "torchrun --nproc_per_node 1 pretrain_gpt.py --train-iters 9 --lr 1e-4 --micro-batch-size 1"


def glued(files):
    return [(f.position.line, f.severity) for f in checked(files) if f.code == "glued-arguments"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{} --seed 1\\\n--bf16", [(1, "error")]),
        ("{} --bf16\\\n--seed 1\\\n--save x", [(1, "error"), (2, "error")]),
        ('{} --save "x"\\\n--bf16', [(1, "error")]),
        ("{} --save out/\\\n--bf16", [(1, "error")]),
        ('ARGS="--seed 1\\\n--bf16"\n{} $ARGS', [(1, "error")]),
        ("# it's glued\n{} --seed 1\\\n--bf16", [(2, "error")]),
        ("{} --seed $SEED\\\n--bf16", [(1, "warning")]),
        ("{} --seed 1\\\n$EXTRA_ARGS", [(1, "warning")]),
        ('A="--seed 1 "\n{} $A\\\n--bf16', []),
        ('MORE_ARGS=" --bf16"\n{} --seed 1\\\n$MORE_ARGS', []),
        ("{} --seed 1\\\n  --bf16", []),
        ("{} --seed 1 \\\n--bf16", []),
        ("{} --save /a/long\\\n/path", []),
        ("{} --save /a/\\\n$NAME", []),
        ("{} --save run\\\n-one", []),
        ("{} --save cache/models--org\\\n--name", []),
        ('ARGS="\\\n--bf16"\n{} $ARGS', []),
        ('ARGS="--seed 1 "\\\n--bf16\n{} $ARGS', []),
        ("# --seed 1\\\n--x\n{}", []),
        ("echo 'a\\\n--b'\n{}", []),
        ("cat <<E\na\\\n--b\nE\n{}", []),
    ],
)
def test_only_an_unmeant_joint_is_reported(text, expected):
    assert glued({"run.sh": text.replace("{}", LAUNCH)}) == expected


def test_the_story_is_glued_only_without_its_indentation():
    text = (STORY / "run.sh").read_text()
    assert glued({"run.sh": text}) == []
    assert glued({"run.sh": re.sub(r"(?m)^ +", "", text)}) == [(6, "error")]
