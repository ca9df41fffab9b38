"""Real saves of a user's own model, held to the live engine's state, and continued by real engines."""

import json
import os
import shutil

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.state import JobFacts
from cfgx.checkpoints.storage import torch_files
from tests.checkpoints.deepspeed.cases import (
    FP16,
    PIPED,
    PLAIN,
    SCRIPT,
    SGD,
    SUB_GROUPS,
    TORCH_ADAM,
    case,
)
from tests.checkpoints.torch_side import with_torch

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

SAVER = JobFacts(plan={"optimizer.no_decay": "vectors"})
UNIVERSAL = {"checkpoint": {"load_universal": True}}
# The save that each continues, and how.
HOPS = {
    "to stage 0": ("stage 3", case(0, TORCH_ADAM)),
    "to fused stage 0": ("stage 1", case(0)),
    "to stage 0 by the hook": ("stage 3", case(0, TORCH_ADAM, by_hook=True)),
    "to stage 3": ("stage 0", case(3, TORCH_ADAM, SUB_GROUPS, by_hook=True)),
    "to fused stage 3": ("stage 0", case(3, zero=SUB_GROUPS, by_hook=True)),
    "to stage 2": ("stage 3", case(2, TORCH_ADAM, by_hook=True)),
    "fp16 to stage 1": ("stage 2 fp16", case(1, FP16, by_hook=True)),
    "sgd to stage 3": ("stage 2 sgd", case(3, SGD, SUB_GROUPS, by_hook=True)),
    "sgd to stage 1": ("stage 0 sgd", case(1, SGD, by_hook=True)),
    "sgd to stage 0": ("stage 2 sgd", case(0, SGD)),
}
PIPED_HOPS = {"to a pipeline at stage 1": ("pipeline stage 0", case(1, UNIVERSAL, piped="plain"))}


def run_cases(rank_server, folder, cases, **options):
    from tests.codegen.written_runs import run_ranks

    named = json.dumps({str(folder / name): each for name, each in cases.items()})
    run_ranks(rank_server, SCRIPT, [named], folder / "log", **options)


@pytest.fixture(scope="module")
def saves(rank_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    run_cases(rank_server, folder, PLAIN | PIPED)
    return folder


def assert_live(state, live):
    found = state.parameters | {name: {"weight": tensor} for name, tensor in state.buffers.items()}
    assert found.keys() == live["tensors"].keys()
    assert list(state.buffers) == ["3.offset"]
    for name, slots in live["tensors"].items():
        # In fp32 the master is the weight.
        wanted = {s: t for s, t in slots.items() if s != "master" or slots["weight"].dtype != "float32"}
        assert found[name].keys() == wanted.keys(), name
        assert all(tensors.same_bits(found[name][slot], tensor) for slot, tensor in wanted.items()), name
    step, updates, schedule, samples, _ = state.progress
    assert (step, schedule, samples) == (3, 3 - live["skipped"], 24)
    assert state.optimizer == "sgd" or updates == live["step"]
    assert not any(omission.changes_training for omission in state.omissions)


@pytest.mark.parametrize(
    "name", sorted([*(PLAIN | PIPED).keys() - {"rmsprop"}, "stage 1-universal", "stage 3-universal"])
)
@with_torch
def test_a_save_is_read_as_the_engine_held_it(saves, name, tmp_path):
    live = torch_files.load(saves / name.removesuffix("-universal") / "live.pt")
    convert_checkpoint(saves / name, "deepspeed", tmp_path / "again", SAVER)

    for state in (open_checkpoint(saves / name, SAVER), open_checkpoint(tmp_path / "again")):
        assert_live(state, live)
        assert state.optimizer == ("sgd" if "sgd" in name else "adam")
        assert state.tied == ({} if "pipeline" in name else {"7.weight": "0.weight"})
        scale = state.progress.loss_scale
        assert (scale and scale.scale) == (live["scale"] if "fp16" in name else None)
        decays = {n: group.settings.get("weight_decay") for group in state.groups for n in group.names}
        assert "elastic" in name or (decays["4.weight"], decays["4.bias"]) == (0.1, 0)


@pytest.fixture(scope="module")
def hops(rank_server, saves, python_of, tmp_path_factory):
    from cfgx.translator.continuing import job_facts
    from cfgx.translator.write import write_job
    from tests.jobs import read

    folder, cases = tmp_path_factory.mktemp("hops"), {}
    written = write_job(
        read({"ds_config.json": case(1, SGD | {"train_batch_size": 8})["config"]}, world_size=2), "deepspeed"
    )
    for name in ("train_setup.py", "ds_config.json"):
        (folder / name).write_text(written.files[name])
    for name, (source, target) in (HOPS | PIPED_HOPS).items():
        config = target["config"] | {"train_batch_size": 8, "train_micro_batch_size_per_gpu": 2}
        job = job_facts(read({"ds_config.json": config}, world_size=2))
        job.native = {**job.native, "has_hook": target.get("by_hook", False)}
        convert_in_torch(python_of=python_of, source=saves / source, output=folder / f"{name}-start", job=job)
        cases[name] = target | {"load": str(folder / f"{name}-start")}
    run_cases(rank_server, folder, cases, prelude=f"import sys; sys.path.append({str(folder)!r})")
    return folder


@with_torch
def convert_in_torch(source, output, job):
    convert_checkpoint(source, "deepspeed", output, SAVER, job)


@pytest.mark.parametrize("name", HOPS | PIPED_HOPS)
def test_an_engine_of_another_stage_continues_the_run(saves, hops, name):
    source = (HOPS | PIPED_HOPS)[name][0]
    wanted, found = (torch_files.load(each / "final.pt") for each in (saves / source, hops / name))

    assert [found[key] for key in ("step", "skipped")] == [wanted[key] for key in ("step", "skipped")]
    assert "fp16" not in name or found["scale"] == wanted["scale"]
    for parameter, slots in wanted["tensors"].items():
        values = tensors.values(found["tensors"][parameter]["weight"])
        tolerance = 2e-3 if "fp16" in name else 2e-6
        assert values == pytest.approx(tensors.values(slots["weight"]), abs=tolerance), parameter


def refusal(folder):
    with pytest.raises(CfgxError) as caught:
        open_checkpoint(folder, JobFacts())
    return caught.value.finding


@pytest.mark.parametrize("name", ["stage 1", "stage 3", "pipeline tied", "stage 1-universal"])
def test_each_file_that_is_missing_or_cut_is_named(saves, name, tmp_path):
    folder = shutil.copytree(saves / name, tmp_path / "copy")
    step = open_checkpoint(folder).folder
    for path in [*step.glob("*.pt"), *step.glob("zero/*.pt"), *step.glob("zero/4.bias/*.pt")]:
        if path.name.startswith("layer_00"):
            continue  # no other file lists the layers that call a tied module
        data = path.read_bytes()
        os.truncate(path, len(data) // 2)
        found = [refusal(folder)]
        path.unlink()
        found.append(refusal(folder))
        path.write_bytes(data)
        assert [(each.code, each.position.path) for each in found] == [
            ("checkpoint-not-whole", str(path))
        ] * 2


def test_the_files_of_two_runs_are_not_mixed(saves, tmp_path):
    folder = shutil.copytree(saves / "stage 1" / "global_step3", tmp_path / "copy")
    shutil.copy(saves / "stage 2 sgd/global_step3/zero_pp_rank_1_mp_rank_00_optim_states.pt", folder)

    assert refusal(folder).code == "checkpoint-mismatch"


@pytest.mark.parametrize(
    ("name", "words"), [("layer_0_expert_0_mp_rank_00_model_states.pt", "MoE"), ("offloaded_tensors", "NVMe")]
)
def test_what_lies_in_other_files_is_refused(saves, tmp_path, name, words):
    folder = shutil.copytree(saves / "stage 1" / "global_step3", tmp_path / "copy")
    (folder / name).touch()

    assert words in refusal(folder).message


def test_positions_that_fit_two_orders_need_the_job(saves, tmp_path):
    with pytest.raises(CfgxError, match="have no names"):
        convert_checkpoint(saves / "stage 0", "deepspeed", tmp_path / "out")


def test_of_another_optimizer_only_the_weights_move(saves, tmp_path):
    with pytest.raises(CfgxError, match="square_avg"):
        convert_checkpoint(saves / "rmsprop", "deepspeed", tmp_path / "out")
    convert_checkpoint(saves / "rmsprop", "deepspeed", tmp_path / "out", weights_only=True)

    live = torch_files.load(saves / "rmsprop" / "live.pt")["tensors"]
    for name, slots in open_checkpoint(tmp_path / "out").parameters.items():
        assert slots.keys() == {"weight"} and tensors.same_bits(slots["weight"], live[name]["weight"])
