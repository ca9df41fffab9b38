"""The groups and the rate that a user's own script gets, and the names that a user gives to its states."""

import json
from dataclasses import replace

import pytest

import cfgx
from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.fitting import fit
from cfgx.checkpoints.formats import writer
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.state import JobFacts, ParameterGroup, Progress
from cfgx.translator.continuing import job_facts
from tests.checkpoints.colossalai.test_colossalai_files import OWN, assert_same, users_save
from tests.checkpoints.core.states import state_of

BUILDING = """
import colossalai, torch
class Net(torch.nn.Module):
    def __init__(self):
        self.register_buffer("scale", torch.ones(5))
model = Net()
optimizer = torch.optim.AdamW({groups}, lr=0.02, weight_decay=0.1)
scheduler = {scheduler}
"""
LOOPS = {
    "colossalai": """
booster = colossalai.booster.Booster(plugin=colossalai.booster.plugin.TorchDDPPlugin())
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
for step in range(8):
    booster.backward(model(step), optimizer)
    optimizer.step()
    scheduler.step()
""",
    "deepspeed": """
config = {"train_batch_size": 8, "zero_optimization": {"stage": STAGE}}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config)
for step in range(8):
    engine.backward(engine(step))
    engine.step()
""",
}
COSINE = "torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)"
COSINE_AT_5 = 0.006173165676349103  # what that scheduler has put in the group after five steps
BY_NAME = """[{"params": [p for n, p in model.named_parameters() if n.startswith("up")], "lr": 0.002},
    {"params": [p for n, p in model.named_parameters() if not n.startswith("up")]}]"""
SPARED_FIRST = """[{"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    {"params": [p for p in model.parameters() if p.ndim > 1]}]"""
UP, DOWN = ("up.weight", "up.bias"), ("down.weight", "down.bias")
ONE = [ParameterGroup(tuple(OWN), {"lr": 0.013, "initial_lr": 0.05, "weight_decay": 0.3})]
TWO = [ParameterGroup(UP, {"lr": 0.001}), ParameterGroup(DOWN, {"lr": 0.01})]
TARGETS = [("colossalai", 0), ("deepspeed", 0), ("deepspeed", 2)]


def script(folder, dialect="colossalai", stage=0, groups="model.parameters()", scheduler=COSINE):
    text = BUILDING.format(groups=groups, scheduler=scheduler) + LOOPS[dialect].replace("STAGE", str(stage))
    (folder / "train.py").write_text(text.replace("import colossalai", f"import {dialect}"))
    return job_facts(cfgx.show(folder / "train.py", world_size=1))


def moved(folder, job, groups=ONE, source_job=None):
    """The groups that were written, and what is said to change training."""
    state = state_of(shapes=OWN, groups=groups, progress=Progress(5, 5, 5, 40))
    state = fit(state, source_job or JobFacts(), job).state
    planned = writer(job.dialect).plan(state, job)
    write_pieces(folder / "out", planned.pieces)
    changed = [each.what for each in (*state.omissions, *planned.omissions) if each.changes_training]
    return open_checkpoint(folder / "out").groups, changed


@pytest.mark.parametrize(("dialect", "stage"), TARGETS)
def test_another_schedule_starts_from_its_own_rate(tmp_path, dialect, stage):
    (group,), changed = moved(tmp_path, script(tmp_path, dialect, stage))
    assert (group.settings["lr"], changed) == (pytest.approx(COSINE_AT_5), [])


def test_the_trainer_starts_from_its_own_rate(tmp_path):
    job = replace(script(tmp_path), dialect="huggingface", native={})
    groups, changed = moved(tmp_path, job)
    assert ([group.settings["lr"] for group in groups], changed) == (pytest.approx([COSINE_AT_5] * 2), [])


@pytest.mark.parametrize(("dialect", "stage"), TARGETS)
def test_a_schedule_out_of_sight_is_a_change(tmp_path, dialect, stage):
    job = script(tmp_path, dialect, stage, scheduler="elsewhere(optimizer)")
    assert "the learning rate" in moved(tmp_path, job)[1]


@pytest.mark.parametrize("dialect", LOOPS)
def test_the_spared_group_may_come_first(tmp_path, dialect):
    groups, changed = moved(tmp_path, script(tmp_path, dialect, groups=SPARED_FIRST))
    found = [(group.names, group.settings["weight_decay"]) for group in groups]
    assert (found, changed) == ([(("up.bias", "down.bias"), 0), (("up.weight", "down.weight"), 0.1)], [])


@pytest.mark.parametrize("dialect", LOOPS)
def test_groups_by_a_rule_of_the_scripts_own(tmp_path, dialect):
    other = script(tmp_path, dialect, groups=BY_NAME.replace('"up"', '"down"'))
    job = script(tmp_path, dialect, groups=BY_NAME)
    with pytest.raises(CfgxError, match="builds 2 parameter groups"):
        moved(tmp_path, job)
    assert moved(tmp_path, job, TWO, other)[1] == ["the parameter groups", "the learning rate"]
    groups, changed = moved(tmp_path, job, TWO, job)
    assert ([(g.names, g.settings["lr"]) for g in groups], changed) == ([(UP, 0.001), (DOWN, 0.01)], [])


@pytest.mark.parametrize("model", ["model.pt", "model.safetensors"])
def test_a_user_names_the_members_of_the_groups(tmp_path, model):
    state = state_of(shapes=OWN)
    users_save(tmp_path, state, model, groups=[DOWN, UP])

    def opened(groups):
        (tmp_path / "parameter_names.json").write_text(json.dumps({"trained": list(OWN), "groups": groups}))
        return open_checkpoint(tmp_path, script(tmp_path, groups=BY_NAME))

    hint = opened(None).refusal.finding.hint
    assert "parameter_names.json" in hint and "--job" not in hint
    assert "lengths [2, 2]" in str(opened([UP]).refusal)
    assert "two groups" in str(opened([UP, UP]).refusal)
    assert "does not fit down.bias" in str(opened([DOWN[::-1], UP]).refusal)
    assert_same(read := opened([DOWN, UP]), state)
    assert list(read.parameters) == list(OWN)


def test_a_buffer_is_not_called_a_frozen_parameter(tmp_path):
    state = state_of(shapes=OWN, buffers={"scale": tensors.constant([1.0] * 5)})
    write_pieces(tmp_path / "saved", writer("huggingface").plan(state, JobFacts()).pieces)
    omissions = convert_checkpoint(tmp_path / "saved", "deepspeed", tmp_path / "blind").omissions
    assert [("buffer" in each.why, "scale" in each.what) for each in omissions] == [(True, True)] * 2
    text = BUILDING.format(groups="[]", scheduler=None).replace("colossalai", "transformers")
    start = "transformers.Trainer(model=model, args=transformers.TrainingArguments('out')).train()"
    (tmp_path / "train.py").write_text(text + start)
    job = job_facts(cfgx.show(tmp_path / "train.py", world_size=1))
    done = convert_checkpoint(tmp_path / "saved", "deepspeed", tmp_path / "told", job)
    assert (done.compared["buffer"], done.omissions) == (1, [])
