"""What the comparison of two runs sees, on plain PyTorch."""

import pytest

from cfgx.smoke.before_after.records import differences, load_record, weight_gap
from tests.codemods.helpers import lay_out

pytestmark = pytest.mark.frameworks

TRAINS = """
import sys
import torch

fault = sys.argv[1]
torch.manual_seed(0)
used, unused = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)
weights = [*used.parameters(), *unused.parameters()]
if fault == "other start":
    used.weight.data *= 1.05
held = {"unused left out": weights[:2], "bias left out": weights[:1]}.get(fault, weights)
groups = [{"params": held[:2]}, {"params": held[2:], "weight_decay": 0.1 * (fault == "unused decays")}]
optimizer = torch.optim.SGD(groups, 0.05)
for _ in range(5):
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    (used(torch.randn(4, 16)) * torch.randn(4, 16)).mean().backward()
    optimizer.step()
"""


def test_an_unused_layer_counts_only_if_it_moves(harness, tmp_path):
    lay_out(tmp_path, TRAINS)

    def record(fault):
        return load_record(harness.execute(tmp_path, ["train.py", fault], [], world=1))

    before = record("none")
    assert differences(before, record("unused left out")) == []
    for fault in ("unused decays", "bias left out", "other start"):
        assert weight_gap(before, record(fault)) > 0.05, fault
