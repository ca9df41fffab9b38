import pytest

from cfgx.translator.comparison import compare, compare_unmodelled
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import read

LAUNCH = """
    torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 4 --train-iters 100 --lr 1e-4 \\
        --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 8 --max-position-embeddings 8"""


def job(flags=""):
    return read({"run.sh": f"{LAUNCH} {flags}"})


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("--num-experts 4", ["model.experts"]),
        ("--kv-channels 32", ["model.head_size"]),
        ("--kv-channels 16", []),
        ("--eod-mask-loss", ["data.mask_eod_loss"]),
        ("--reset-attention-mask --transformer-impl local", ["data.reset_attention"]),
        ("--data-path elsewhere", []),
    ],
)
def test_what_only_one_side_states_can_be_a_difference(flags, keys):
    left, right = job(), job(flags)
    found = [*compare(left, right), *compare_unmodelled(left, right)]
    assert [difference.key for difference in found if difference.certain] == keys


@pytest.mark.parametrize(("target", "fate"), [("megatron", "exact"), ("colossalai", "changed")])
def test_a_loss_mask_is_not_filed_with_paths_and_logging(target, fate):
    rows = build_ledger(write_job(job("--eod-mask-loss"), target))
    assert [(row.fate, row.routine) for row in rows if row.setting == "--eod-mask-loss"] == [(fate, False)]
