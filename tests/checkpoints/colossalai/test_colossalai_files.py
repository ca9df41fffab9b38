"""Where the Booster's files are found, and what is refused. The files are made here, without ColossalAI."""

import pickle
from dataclasses import replace

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.formats.colossalai.writer import plan
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.positions import numbered_states
from cfgx.checkpoints.state import JobFacts, ParameterGroup
from cfgx.checkpoints.storage import safetensors, torch_files, weights
from tests.checkpoints.core.states import config_of, state_of

OWN = {"up.weight": (3, 3), "up.bias": (3,), "down.weight": (3, 3), "down.bias": (3,)}


def users_save(folder, state, model="model.pt", optimizer="optimizer.pt", groups=None):
    saved = numbered_states(state, groups or [list(state.parameters)])
    entries = {name: slots["weight"] for name, slots in state.parameters.items()}
    write_pieces(folder, [*weights.pieces(model, entries), torch_files.piece(optimizer, saved)])
    return folder


def assert_same(read, state):
    assert read.parameters.keys() == state.parameters.keys()
    for name, slots in state.parameters.items():
        assert read.parameters[name].keys() == slots.keys()
        assert all(tensors.same_bits(read.parameters[name][slot], slots[slot]) for slot in slots), name


def job(**plan):
    values = {key.replace("__", "."): value for key, value in plan.items()}
    return JobFacts("colossalai", plan=values, native={"plugin": "HybridParallelPlugin"})


def test_the_newest_step_of_a_save_root_is_read(tmp_path):
    for name in ("epoch0-step90", "epoch1-step5", "epoch1-step10"):
        users_save(tmp_path / name, state_of(shapes=OWN))
    assert open_checkpoint(tmp_path).folder.name == "epoch1-step10"


def test_numbered_files_of_one_step_are_read_together(tmp_path):
    state = state_of(shapes=OWN)
    users_save(tmp_path, state_of(shapes={"other": (2,)}), "model_9.pth", "optimizer_9.pth")
    users_save(tmp_path, state, "model_10.pth", "optimizer_10.pth")
    (tmp_path / "model_11.pth").write_text("a save that was cut off")
    assert_same(open_checkpoint(tmp_path), state)


def test_two_candidates_are_refused(tmp_path):
    users_save(users_save(tmp_path, state_of(shapes=OWN)), state_of(shapes=OWN), "model.bin")
    with pytest.raises(CfgxError, match=r"both model\.bin and model\.pt"):
        open_checkpoint(tmp_path)


def test_an_asynchronous_save_has_pickles_among_its_tensors(tmp_path):
    def pickled(value):
        data = pickle.dumps(value)
        return tensors.from_bytes(data, (len(data),), "uint8")

    state = state_of(shapes=OWN)
    (users_save(tmp_path, state) / "optimizer.pt").unlink()
    saved = numbered_states(state, [list(OWN)])
    flat = {f"state.{n}.{key}": each for n, own in saved["state"].items() for key, each in own.items()}
    flat |= {f"state.{n}.step": pickled(7) for n in saved["state"]}
    flat["param_groups"] = pickled(saved["param_groups"])
    write_pieces(tmp_path, [safetensors.piece("optimizer.safetensors", flat)])
    assert_same(read := open_checkpoint(tmp_path), state)
    assert read.progress.optimizer_step == 7


def test_where_the_order_is_lost_only_the_weights_move(tmp_path):
    source = users_save(tmp_path / "saved", state_of(shapes=OWN), "model.safetensors")
    with pytest.raises(CfgxError, match=r"fits both down\.\w+ and"):
        convert_checkpoint(source, "colossalai", tmp_path / "all")
    done = convert_checkpoint(source, "colossalai", tmp_path / "weights", weights_only=True)
    assert done.compared == {"weight": 4}


def test_fused_states_that_do_not_show_their_tensor_size_need_the_job(tmp_path):
    users_save(tmp_path, state_of(config_of("gpt2", n_layer=1)))
    assert "depend on the tensor size" in str(open_checkpoint(tmp_path).refusal)
    assert open_checkpoint(tmp_path, job(parallel__tensor=2)).layout.tensor == 2


@pytest.mark.parametrize(("count", "native", "read"), [(3, {}, 3), (1, {}, 1), (1, {"plugin": "Any"}, None)])
def test_a_scheduler_may_count_something_else_than_updates(tmp_path, count, native, read):
    torch_files.save(users_save(tmp_path, state_of(shapes=OWN)) / "lr_scheduler.pt", {"last_epoch": count})
    state = open_checkpoint(tmp_path, JobFacts(native=native))
    assert state.progress.schedule_step == read
    assert len(state.omissions) == (read == 1)


def test_the_saved_groups_have_the_jobs_settings(tmp_path):
    facts = job(optimizer__no_decay="vectors", optimizer__weight_decay=0.2, optimizer__decay_mode="coupled")
    write_pieces(tmp_path, plan(state_of(shapes=OWN), facts).pieces)
    groups = torch_files.load(tmp_path / "optimizer" / "pytorch_optim_group.bin")
    assert [(group["weight_decay"], group["decoupled_weight_decay"]) for group in groups] == [
        (0.2, False),
        (0, False),
    ]
    assert [group.names for group in open_checkpoint(tmp_path).groups] == [
        ("up.weight", "down.weight"),
        ("up.bias", "down.bias"),
    ]


def test_a_script_gets_its_own_groups_back_in_their_order(tmp_path):
    groups = [
        ParameterGroup(("up.bias", "down.bias"), {"weight_decay": 0.0, "initial_lr": 0.1}),
        ParameterGroup(("down.weight",), {"weight_decay": 0.2, "initial_lr": 0.1}),
        ParameterGroup(("up.weight",), {"weight_decay": 0.2, "initial_lr": 0.5}),
    ]
    state = replace(state_of(shapes=OWN, groups=groups), format="colossalai booster")
    facts = job(optimizer__no_decay="vectors", optimizer__weight_decay=0.2, optimizer__lr=0.1)
    write_pieces(tmp_path, plan(state, facts).pieces)
    for read, group in zip(open_checkpoint(tmp_path).groups, groups, strict=True):
        assert read.names == group.names
        assert read.settings.items() >= group.settings.items()
