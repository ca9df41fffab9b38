from cfgx.checks.rules.megatron._examples import script
from tests.jobs import read, roles


def test_masks_change_training_and_a_split_is_data():
    found = roles(read({"train.sh": script("--eod-mask-loss --split 98,2,0")}))
    assert (found["--eod-mask-loss"], found["--split"]) == ("training", "data")
