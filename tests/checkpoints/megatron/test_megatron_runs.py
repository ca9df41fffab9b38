"""Checkpoints that the real Megatron saves and loads. scripts/megatron_checkpoints has many more cases."""

import shutil
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.checkpoints.spans import spans
from cfgx.checkpoints.state import JobFacts
from cfgx.checkpoints.storage import checksums, dcp
from cfgx.checkpoints.tensors import same_bits
from scripts.megatron_checkpoints import cases, proving

pytestmark = pytest.mark.frameworks
FLAGS = f"{cases.GROUPED} --add-qkv-bias"
TIED_PIPELINE = cases.Case("qwen2", FLAGS, (2, f"{cases.PIPELINE} {cases.BUCKETS}"))


@pytest.fixture(scope="module")
def server(framework_python, tmp_path_factory):
    with closing(proving.Ranks(tmp_path_factory.mktemp("megatron"))) as ranks:
        yield ranks


@pytest.fixture(scope="module")
def run(server):
    """Its folder, once all its forms have read alike, and it has gone on at another layout."""
    proving.prove(server, server.folder / "run", TIED_PIPELINE)
    return server.folder / "run"


@pytest.fixture
def saved(run, tmp_path):
    return shutil.copytree(run / "source/output" / proving.SAVED, tmp_path / proving.SAVED)


def test_experts_in_bf16_go_on_at_another_layout(server):
    flags = f"{cases.GROUPED} {cases.EXPERTS} --bf16"
    case = cases.Case("mixtral", flags, (2, f"{cases.EXPERT} {cases.SHARDED}"), (2, cases.TENSOR))
    forms, _ = proving.prove(server, server.folder / "experts", case)
    assert len(set(forms)) == 3


def test_weights_alone_start_a_new_run(server, run, saved):
    job = server.folder / "weights"
    flags = f"{cases.RECIPE} {cases.STEPS} {FLAGS} --data-path {server.folder / 'corpus'}"
    facts = proving.write(job, flags, 1, continues=True)
    convert_checkpoint(saved, "megatron", job / "checkpoint", None, facts, weights_only=True)
    [first] = server.train(job, 1, "--stop-at-step", "1").values()
    assert (first["step"], first["lr"]) == (1, 0)
    # At a learning rate of 0 the step leaves the weights as they were loaded.
    before, after = (open_checkpoint(folder).parameters for folder in (saved, job / "output"))
    assert all(same_bits(before[name]["weight"], after[name]["weight"]) for name in before)


def test_a_conversion_without_a_job_loads_in_the_job_that_saved(server, run, saved):
    job = server.folder / "jobless"
    flags = f"{cases.RECIPE} {cases.STEPS} {FLAGS} {cases.SHARDED} --data-path {server.folder / 'corpus'}"
    proving.write(job, flags, 1, continues=True)
    assert not convert_checkpoint(saved, "megatron", job / "checkpoint").omissions
    found, expected = server.train(job, 1), server.train(run / "source", 2)
    assert [line["loss"] for line in found.values()] == pytest.approx(
        [expected[4]["loss"], expected[5]["loss"]], abs=5e-6
    )


def spoil_master(folder, element):
    """As if it had been saved so: the tensor's checksum fits the wrong value."""
    key = "dp_group_idx_0.gbuf_idx_0.dtype_param_torch:float32.bucket_idx_0.param"
    masters = dcp.load(folder).tensors[f"optimizer.distributed.{key}"]
    with checksums.watching() as used:
        [span] = spans(masters, 4 * element, 4 * element + 4)
    [((_, start, size), old)] = used.tensors
    data = bytearray(Path(span.path).read_bytes())
    data[span.offset : span.offset + 4] = b"\0\0\x80\x7f"
    new = zlib.crc32(data[start : start + size])
    # It stands twice after the tensor. Another tensor of the file has the same values, and keeps its own.
    data[start:] = data[start:].replace(old.to_bytes(4, "little"), new.to_bytes(4, "little"), 2)
    Path(span.path).write_bytes(data)


def test_all_of_each_decoded_master_is_held_to_its_weight(server, saved, tmp_path):
    spoil_master(saved, 100)
    with pytest.raises(
        RuntimeError, match=r"master weight of decoder.layers.1.mlp.linear_fc2.weight does not match"
    ):
        server.call(tmp_path / "log", "convert_checkpoint", saved, "megatron", tmp_path / "out")


def test_a_master_in_the_wrong_place_leaves_only_the_weights(saved):
    spoil_master(saved, 0)
    state = open_checkpoint(saved)
    assert "does not hold the saved weights of" in str(state.refusal)
    assert all(list(slots) == ["weight"] for slots in state.parameters.values())


@pytest.mark.parametrize("name", ["__1_0.distcp", ".metadata", "metadata.json"])
def test_a_missing_file_is_named(saved, name):
    (saved / name).unlink()
    with pytest.raises(CfgxError) as refusal:
        open_checkpoint(saved)
    assert refusal.value.finding.position.path.endswith(name)


@pytest.mark.parametrize("name", ["model_optim_rng.pt", "distrib_optim.pt"])
def test_a_missing_file_of_a_rank_is_named(run, tmp_path, name):
    copy = shutil.copytree(run / "forms/torch", tmp_path / "torch")
    (lost := copy / proving.SAVED / "mp_rank_00_001" / name).unlink()
    with pytest.raises(CfgxError) as refusal:
        open_checkpoint(copy)
    assert refusal.value.finding.position.path == str(lost)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 12}, "4 attention heads"),
        ({"intermediate_size": 48}, "linear_fc1.weight has shape"),
        ({"tie_word_embeddings": False}, "nothing for lm_head.weight"),
    ],
)
def test_another_jobs_model_is_refused(saved, changes, message):
    config = {**open_checkpoint(saved).config, **changes}
    with pytest.raises(CfgxError, match=message):
        open_checkpoint(saved, JobFacts("megatron", config=config))
