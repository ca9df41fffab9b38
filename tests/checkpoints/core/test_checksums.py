"""Damage to files that torch saved. The comparison alone would pass a faithful copy of it."""

import os
import struct
import zipfile

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.proving import check_source
from cfgx.checkpoints.ranks import Ranks
from cfgx.checkpoints.storage import checksums, dcp
from tests.checkpoints.torch_side import with_torch


def save_run(folder):
    import torch

    model = torch.nn.Linear(64, 8)
    states = [{"exp_avg": each.detach() * 2, "exp_avg_sq": each.detach() ** 2} for each in model.parameters()]
    optimizer = {"state": dict(enumerate(states)), "param_groups": [{"params": [0, 1]}]}
    optimizer["spare"] = torch.full((64,), 0.625)
    states[0]["exp_avg"][3], model.weight.data[3] = 0.375, 0.125
    folder.mkdir()
    torch.save(model.state_dict(), folder / "model.pt")
    torch.save(optimizer, folder / "optimizer.pt")
    return folder


def damage(path, value=0.375):
    mark = struct.pack("<f", value) * 64
    assert mark in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(mark, bytes(len(mark))))


@with_torch
def test_a_damaged_weight_is_refused_among_the_weights_alone(tmp_path):
    damage(save_run(tmp_path / "source") / "model.pt", 0.125)
    with pytest.raises(CfgxError, match="fails its checksum"):
        convert_checkpoint(tmp_path / "source", "deepspeed", tmp_path / "out", weights_only=True)


@pytest.mark.parametrize("value", [0.375, 0.625], ids=["copied", "not copied"])
@with_torch
def test_a_damaged_optimizer_lets_only_the_weights_move(tmp_path, value):
    source = save_run(tmp_path / "source")
    damage(source / "optimizer.pt", value)
    with pytest.raises(CfgxError, match="fails its checksum") as caught:
        convert_checkpoint(source, "deepspeed", tmp_path / "out")
    assert caught.value.finding.position.path == str(source / "optimizer.pt")
    assert os.listdir(tmp_path) == ["source"]
    assert convert_checkpoint(source, "deepspeed", tmp_path / "out", weights_only=True).parameters == 2


@with_torch
def test_our_files_have_checksums_where_torchs_have_them_when_told_to_compute_none(tmp_path):
    import torch

    torch.serialization.set_crc32_options(False)
    try:
        source = save_run(tmp_path / "source")
    finally:
        torch.serialization.set_crc32_options(True)
    convert_checkpoint(source, "colossalai", tmp_path / "out")
    for path in (source / "model.pt", *(tmp_path / "out").rglob("*-00001.bin")):
        with zipfile.ZipFile(path) as archive:
            assert {each.CRC for each in archive.infolist() if "/data/" in each.filename} == {0}
    assert convert_checkpoint(tmp_path / "out", "deepspeed", tmp_path / "on").compared["exp_avg"] == 2


@with_torch
def test_each_chunk_of_a_distributed_checkpoint_has_its_own(tmp_path):
    import torch
    import torch.distributed.checkpoint

    state = {"sound": torch.ones(64), "damaged": torch.full((64,), 0.375)}
    torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path, no_dist=True)
    damage(tmp_path / "__0_0.distcp")
    with checksums.watching() as used:
        dcp.load(tmp_path)
    assert len(used.archives) == 2
    with pytest.raises(CfgxError, match="fails its checksum"):
        check_source(used.archives, (), Ranks())
