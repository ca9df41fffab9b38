from cfgx.checks.rules.megatron._examples import script
from tests.jobs import read, roles


def test_masks_count_as_data_that_changes_training():
    found = roles(read({"train.sh": script("--eod-mask-loss --split 98,2,0")}))
    assert (found["--eod-mask-loss"], found["--split"]) == ("data", "outside")
