"""Which folder is read, what is refused, and what a Trainer job tells of its checkpoints."""

import json
import shutil
from dataclasses import replace

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.formats.huggingface import reader, writer
from cfgx.checkpoints.formats.huggingface.order import declared_order
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.state import JobFacts, LossScale, Progress
from cfgx.checkpoints.storage import torch_files, weights
from cfgx.checkpoints.storage.pickles import named
from cfgx.translator.continuing import job_facts
from cfgx.translator.provenance import edited_files
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.checkpoints.core.states import config_of, state_of
from tests.jobs import read
from tests.translator.huggingface.jobs import ORDINARY, SOURCES, launched
from tests.translator.huggingface.test_huggingface_train_runs import LLAMA, megatron

OWN = {"up.weight": (4, 4), "down.weight": (4, 4)}
SHARDED = JobFacts("huggingface", native={"engine": "fsdp", "shards_state": True})


def saved(folder, state=None, job=None):
    write_pieces(folder, writer.plan(state or state_of(shapes=OWN), job or JobFacts()).pieces)
    return folder


def edit_optimizer(folder, change):
    optimizer = torch_files.load(folder / "optimizer.pt")
    change(optimizer)
    torch_files.save(folder / "edited.pt", optimizer)
    (folder / "edited.pt").replace(folder / "optimizer.pt")


def refusal(source, output):
    with pytest.raises(CfgxError) as caught:
        convert_checkpoint(source, "huggingface", output)
    assert not output.exists()
    return caught.value.finding


def test_the_newest_whole_checkpoint_is_taken(tmp_path):
    for step in (9, 10, 11, 12):
        saved(tmp_path / f"checkpoint-{step}")
    (tmp_path / "checkpoint-11/unfinished").touch()
    (tmp_path / "checkpoint-12/trainer_state.json").rename(tmp_path / "checkpoint-12/rng_state.pth")
    shutil.copy(tmp_path / "checkpoint-9/model.safetensors", tmp_path)
    assert reader.locate(tmp_path) == tmp_path / "checkpoint-10"
    (tmp_path / "trainer_state.json").write_text('{"global_step": 13}')
    assert reader.locate(tmp_path) == tmp_path
    for step in (11, 12):
        assert refusal(tmp_path / f"checkpoint-{step}", tmp_path.parent / "no").code == "checkpoint-not-whole"


def test_weights_beside_another_frameworks_optimizer_are_left_to_it(tmp_path):
    write_pieces(tmp_path, weights.pieces("pytorch_model.bin", {"weight": tensors.constant([1.0])}))
    assert reader.locate(tmp_path) == tmp_path
    (tmp_path / "pytorch_optim.bin.index.json").touch()
    assert reader.locate(tmp_path) is None


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (None, "model.safetensors"),
        (None, "optimizer.pt"),
        (None, "scheduler.pt"),
        (SHARDED, "optimizer_0/__0_0.distcp"),
        (SHARDED, "pytorch_model_fsdp_0/.metadata"),
    ],
)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_missing_or_cut_file_is_named(job, name, is_cut, tmp_path):
    path = saved(tmp_path / "in", job=job) / name
    path.write_bytes(path.read_bytes()[:-20]) if is_cut else path.unlink()
    finding = refusal(tmp_path / "in", tmp_path / "out")
    assert (finding.code, finding.position.path) == ("checkpoint-not-whole", str(path))


@pytest.mark.parametrize(
    "own",
    [
        {"state1": tensors.zeros((4, 4), "uint8"), "state2": tensors.zeros((4, 4), "uint8")},
        {"__bnb_optimizer_quant_state__": {"state1": tensors.zeros((4, 4), "uint8")}},
        dict.fromkeys(("exp_avg", "exp_avg_sq"), named("torch._utils._rebuild_wrapper_subclass")()),
        dict.fromkeys(("exp_avg_sq_row", "exp_avg_sq_col"), tensors.zeros((4,), "float32")),
        dict.fromkeys(("exp_avg", "exp_avg_sq", "max_exp_avg_sq"), tensors.zeros((4, 4), "float32")),
    ],
    ids=["bitsandbytes", "bitsandbytes nested", "torchao", "adafactor", "amsgrad"],
)
def test_another_optimizer_is_refused_and_its_weights_move(own, tmp_path):
    edit_optimizer(saved(tmp_path / "in"), lambda optimizer: optimizer.update(state={0: own, 1: own}))
    finding = refusal(tmp_path / "in", tmp_path / "out")
    assert finding.code == "unsupported-checkpoint"
    assert "--weights-only" in finding.hint
    assert (
        convert_checkpoint(tmp_path / "in", "huggingface", tmp_path / "out", weights_only=True).parameters
        == 2
    )


@pytest.mark.parametrize(
    ("name", "text", "word"),
    [
        ("adapter_config.json", "{}", "adapter"),
        ("config.json", '{"quantization_config": {"bits": 4}}', "quantized"),
        ("pytorch_model_fsdp_rank0.bin", "", "local state"),
    ],
)
def test_what_is_no_whole_model_is_refused(name, text, word, tmp_path):
    (saved(tmp_path / "in") / name).write_text(text)
    assert word in refusal(tmp_path / "in", tmp_path / "out").message


def test_states_of_one_shape_need_their_order(tmp_path):
    state = state_of(shapes=OWN)
    edit_optimizer(
        saved(tmp_path / "in", state), lambda found: [g.pop("param_names") for g in found["param_groups"]]
    )
    assert "parameter_names.json" in refusal(tmp_path / "in", tmp_path / "out").hint
    (tmp_path / "in/parameter_names.json").write_text(json.dumps({"trained": list(OWN)}))
    for name, slots in open_checkpoint(tmp_path / "in").parameters.items():
        assert tensors.same_bits(slots["exp_avg"], state.parameters[name]["exp_avg"])


def test_classes_that_disagree_give_no_order():
    names = ["b.10.bias", "b.10.weight", "b.9.weight", "a.weight", "scale"]
    in_order = ["scale", "b.9.weight", "b.10.weight", "b.10.bias", "a.weight"]
    assert declared_order(names, [["b", "a", "scale"]]) == in_order
    assert declared_order(names, [["b", "a", "scale"], ["a", "b", "scale"]]) is None
    assert declared_order(names, []) is None


def test_a_published_gpt2_gets_its_prefix(tmp_path):
    state = state_of(config_of("gpt2", n_layer=1))
    held = {name.removeprefix("transformer."): slots["weight"] for name, slots in state.parameters.items()}
    write_pieces(tmp_path, weights.pieces("model.safetensors", held))
    (tmp_path / "config.json").write_text(json.dumps(state.config))
    assert list(open_checkpoint(tmp_path).parameters) == list(state.parameters)


def test_a_loss_scale_that_is_due_to_grow_still_can(tmp_path):
    state = replace(state_of(shapes=OWN), progress=Progress(3, 3, 3, 24, LossScale(512.0, 5000)))
    assert open_checkpoint(saved(tmp_path, state)).progress.loss_scale == LossScale(512.0, 1999)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"engine": "ddp", "is_fused": True, "has_hook": False}),
        ("--fsdp --optim adamw_torch", {"engine": "fsdp", "shards_state": False, "is_fused": False}),
        ("""--fsdp --fsdp_config '{"state_dict_type": "SHARDED_STATE_DICT"}'""", {"shards_state": True}),
    ],
)
def test_a_job_says_which_form_it_loads(flags, expected):
    native = job_facts(launched(f"{ORDINARY} {flags}")).native
    assert {key: native[key] for key in expected} == expected


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", ["all-auto", "ddp-fp16", "fsdp2"])
def test_a_users_script_gets_the_hook_through_entry_py(name, native):
    output = write_job(read(SOURCES[name]), "huggingface", native=native, continues=True)
    back = read_back(output, "out")
    assert unexplained(output, back) == []
    assert job_facts(back).native["has_hook"]
    assert not [setting.name for setting in back.settings if setting.role == "unknown"]


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("engine", ["deepspeed", "fsdp2"])
def test_a_written_job_with_the_hook_reads_back_unedited(engine, native):
    output = write_job(megatron(LLAMA), "huggingface", engine, native=native, continues=True)
    back = read_back(output, "out")
    assert (unexplained(output, back), edited_files(back)) == ([], [])
    facts = job_facts(back).native
    assert (facts["has_hook"], facts["shards_state"]) == (True, engine == "fsdp2")


@pytest.mark.parametrize(
    ("batch", "is_written", "is_lost"), [(8, False, False), (16, False, True), (16, True, False)]
)
def test_another_batch_moves_the_stock_trainers_place_in_the_data(batch, is_written, is_lost):
    job = JobFacts("huggingface", plan={"batch.global": batch}, native={"is_written": is_written})
    omitted = [each.what for each in writer.plan(state_of(shapes=OWN), job).omissions]
    assert ("the data position" in omitted) == is_lost


@pytest.mark.parametrize(("target", "needs_help"), [("huggingface@4.51", True), ("huggingface", False)])
def test_no_release_decays_a_final_rms_norm(target, needs_help):
    output = write_job(megatron(LLAMA + "--qk-layernorm"), target)
    back = read_back(output, "out")
    assert (unexplained(output, back), edited_files(back)) == ([], [])
    assert job_facts(back).native["spares_norms"] == needs_help
