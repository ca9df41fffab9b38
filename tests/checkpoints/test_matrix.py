"""A few cells of scripts/checkpoint_matrix, and its judge."""

from contextlib import closing

import pytest

from scripts.checkpoint_matrix.cases import LLAMA, Source
from scripts.checkpoint_matrix.cells import Row, WrongRun, loss_gap
from scripts.checkpoint_matrix.starting import ForkedRanks

STEPS = [
    {"step": 4, "loss": 4.0, "lr": 0.1, "samples": 32},
    {"step": 5, "loss": 3.0, "lr": 0.2, "samples": 40},
]


@pytest.mark.parametrize(
    "wrong", [{"step": 6}, {"loss": 3.00001}, {"loss": None}, {"lr": 0.1}, {"samples": 8}]
)
def test_the_judge_objects(wrong):
    assert loss_gap(STEPS, STEPS, 5e-6) == 0
    with pytest.raises(WrongRun):
        loss_gap(STEPS, [STEPS[0], STEPS[1] | wrong], 5e-6)


@pytest.mark.frameworks
@pytest.mark.thorough
def test_a_run_goes_on_in_megatron_unless_a_fault_is_planted(framework_python, tmp_path):
    with closing(ForkedRanks()) as ranks:
        row = Row("colossalai", Source("Llama", "colossalai", LLAMA, ranks=1), tmp_path, ranks)
        assert float(row.move("megatron")) <= 5e-6
        assert float(row.plant("step off by one", "megatron")) > 1e-3
