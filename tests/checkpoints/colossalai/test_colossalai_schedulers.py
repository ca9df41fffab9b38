"""A user's own scheduler of ColossalAI goes on from the written file as it would have."""

from dataclasses import asdict

import pytest

from tests.checkpoints.torch_side import with_torch

SCRIPT = """
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import LowLevelZeroPlugin
from colossalai.nn.lr_scheduler import {name}

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
scheduler = {name}(optimizer, total_steps=12, {arguments})
booster = Booster(plugin=LowLevelZeroPlugin())
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
for step in range(12):
    booster.backward(model(torch.ones(2)).sum(), optimizer)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
"""
SCHEDULERS = {
    "CosineAnnealingWarmupLR": {"warmup_steps": 3},
    "FlatAnnealingLR": {"pct_start": 0.25},
    "FlatAnnealingWarmupLR": {"warmup_steps": 2, "pct_start": 0.25},
    "LinearWarmupLR": {"warmup_steps": 3},
    "MultiStepWarmupLR": {"warmup_steps": 3, "milestones": [6, 9]},
    "PolynomialWarmupLR": {"warmup_steps": 3, "power": 2.0},
}


@pytest.fixture
def facts(name, tmp_path):
    import cfgx
    from cfgx.translator.continuing import job_facts

    arguments = ", ".join(f"{key}={value}" for key, value in SCHEDULERS[name].items())
    (tmp_path / "train.py").write_text(SCRIPT.format(name=name, arguments=arguments))
    return asdict(job_facts(cfgx.show(tmp_path / "train.py", world_size=1)))


@pytest.mark.thorough
@pytest.mark.parametrize("name", SCHEDULERS)
@with_torch
def test_the_rates_go_on_from_every_step(name, facts, tmp_path):
    import torch
    from colossalai.nn import lr_scheduler

    from cfgx.checkpoints.formats.colossalai.writer import plan
    from cfgx.checkpoints.opening import open_checkpoint
    from cfgx.checkpoints.pieces import write_pieces
    from cfgx.checkpoints.state import JobFacts, ParameterGroup, Progress
    from tests.checkpoints.core.states import state_of

    def new():
        optimizer = torch.optim.AdamW([torch.zeros(2)], lr=0.1)
        return getattr(lr_scheduler, name)(optimizer, total_steps=12, **SCHEDULERS[name])

    def rates(scheduler, count):
        return [(scheduler.optimizer.param_groups[0]["lr"], scheduler.step())[0] for _ in range(count)]

    whole = rates(new(), 12)
    for done in range(12):
        groups = [ParameterGroup(("w",), {"lr": whole[done]})]
        state = state_of(shapes={"w": (2,)}, groups=groups, progress=Progress(done, done, done))
        write_pieces(tmp_path / "out", plan(state, JobFacts(**facts)).pieces)
        resumed = new()
        (saved,) = torch.load(tmp_path / "out/optimizer/pytorch_optim_group.bin")
        resumed.optimizer.param_groups[0] |= saved
        resumed.load_state_dict(torch.load(tmp_path / "out/scheduler.pt"))
        assert rates(resumed, 12 - done) == pytest.approx(whole[done:]), done
        real = new()
        rates(real, done)
        torch.save(real.state_dict(), tmp_path / "out/scheduler.pt")
        assert open_checkpoint(tmp_path / "out").progress.schedule_step == done
