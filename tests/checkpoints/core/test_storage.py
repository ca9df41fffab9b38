"""Each kind of file, read and written against the library that owns it."""

import argparse
import collections
import enum
import io
import os
import pickle
import random
from unittest.mock import patch

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import tensors
from cfgx.checkpoints.pieces import write_pieces
from cfgx.checkpoints.spans import ITEM_SIZES, nbytes, read_bytes
from cfgx.checkpoints.storage import dcp, pickles, safetensors, torch_files, weights
from tests.checkpoints.core.test_tensors import bits, on_disk
from tests.checkpoints.torch_side import with_torch


class Colour(enum.Enum):
    RED = 1


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def of_each_dtype(but=()):
    import torch

    found = {name: (torch.rand(3, 5) * 9).to(getattr(torch, name)) for name in ITEM_SIZES if name not in but}
    return found | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 4)}


def assert_same(found, real):
    import torch

    assert found.keys() == real.keys()
    for name, tensor in found.items():
        tensor = tensor if isinstance(tensor, torch.Tensor) else tensors.whole(tensor)
        expected = real[name].detach()
        assert (tensor.shape, tensor.dtype, bits(tensor)) == (
            expected.shape,
            expected.dtype,
            bits(expected),
        ), name


def lazy(real, folder):
    return {name: on_disk(tensor, folder) for name, tensor in real.items()}


@with_torch
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_reads_what_torch_saves(protocol, tmp_path):
    import numpy
    import torch

    base, marked = torch.randn(4, 6, 5), torch.randn(3)
    marked.ds_numel = 3  # as ZeRO-3's flat masters have
    real = of_each_dtype() | {
        "slice": base[1:3],
        "transposed": base[2].T,
        "strided": base[:, ::2, 1:],
        "permuted": base.permute(2, 0, 1),
        "expanded": base[0, 0].expand(3, 5),
        "parameter": torch.nn.Parameter(torch.randn(2)),
        "marked": marked,
    }
    others = {
        "args": argparse.Namespace(lr=0.1, colour=Colour.RED, dtype=torch.bfloat16),
        "random": numpy.random.get_state(),
        "counts": collections.defaultdict(list, a=[1]),
        "plain": [b"\xff", b"", {1, 2}, torch.Size([2]), 2**70, None],
        "module": torch.nn.Linear(2, 2).state_dict(),
        "tied": [base, base.detach()],
    }
    torch.save({"tensors": real, **others}, tmp_path / "a.pt", pickle_protocol=protocol)
    found = torch_files.load(tmp_path / "a.pt")
    assert_same(found["tensors"], real)
    assert_same(found["module"], others["module"])
    args = found["args"].fields
    assert (args["lr"], args["colour"].args, args["dtype"]) == (0.1, (1,), "bfloat16")
    assert found["counts"] == {"a": [1]}
    assert found["plain"] == others["plain"]
    assert found["tied"][0] is found["tied"][1]


@with_torch
def test_torch_loads_what_is_written(tmp_path):
    import torch

    real, step = of_each_dtype(), tensors.constant(3)
    plain = {"a": [1, -(2**40), 0.5, None, True, "é", b"\xff", (1, 2)], 3: collections.OrderedDict(b=1)}
    torch_files.save(
        tmp_path / "a.pt", {"tensors": lazy(real, tmp_path), "plain": plain, "steps": [step, step]}
    )
    for options in ({"weights_only": True}, {"weights_only": False, "mmap": True}):
        found = torch.load(tmp_path / "a.pt", **options)
        assert_same(found["tensors"], real)
        assert found["plain"] == plain
        found["steps"][0] += 1
        assert found["steps"][1] == 3  # Adam counts each in place
    assert_same(torch_files.load(tmp_path / "a.pt")["tensors"], real)


@with_torch
def test_records_become_their_classes_again(tmp_path):
    import torch

    real = argparse.Namespace(colour=Colour.RED, dtype=torch.float16, size=torch.Size([2]), names={"a"})
    torch.save(real, tmp_path / "a.pt")
    torch_files.save(tmp_path / "b.pt", torch_files.load(tmp_path / "a.pt"))
    assert torch.load(tmp_path / "b.pt", weights_only=False) == real


@with_torch
def test_safetensors_both_ways(tmp_path):
    from safetensors.torch import load_file, save_file

    real = of_each_dtype(but=["complex128"])
    save_file(real, tmp_path / "a.safetensors")
    found = safetensors.load(tmp_path / "a.safetensors")
    assert_same(found, real)
    write_pieces(tmp_path, [safetensors.piece("b.safetensors", found)])
    assert_same(load_file(tmp_path / "b.safetensors"), real)


@with_torch
def test_dcp_both_ways(tmp_path):
    import torch
    import torch.distributed.checkpoint as real_dcp

    real = {"a": torch.randn(3, 7, 5), "b": torch.randn(40).bfloat16(), "step": torch.tensor(3.0)}
    real_dcp.save({"model": real, "lr": 0.5}, checkpoint_id=tmp_path / "theirs", no_dist=True)
    found = dcp.load(tmp_path / "theirs")
    assert_same(found.tensors, {f"model.{name}": tensor for name, tensor in real.items()})
    assert (found.load_object("lr"), found.paths["model.a"]) == (0.5, ("model", "a"))

    with patch.object(dcp, "_CHUNK_BYTES", 48):
        write_pieces(tmp_path, dcp.pieces("ours", {**found.tensors, "lr": 0.5}, found.paths, limit=4000))
    assert len(list((tmp_path / "ours").glob("*.distcp"))) > 1
    loaded = {"model": {name: torch.zeros_like(tensor) for name, tensor in real.items()}, "lr": 0}
    real_dcp.load(loaded, checkpoint_id=tmp_path / "ours", no_dist=True)
    assert_same(loaded["model"], real)
    assert loaded["lr"] == 0.5
    assert_same(dcp.load(tmp_path / "ours").tensors, {f"model.{name}": each for name, each in real.items()})


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_pickles_code_runs(protocol, tmp_path):
    mark = str(tmp_path / "ran")
    calls = [Calls(os.mkdir, mark), Calls(eval, f"open({mark!r}, 'w')"), Calls(os.system, f"touch {mark}")]
    found = pickles.load(io.BytesIO(pickle.dumps(calls, protocol)))
    assert [record.name for record in found] == ["posix.mkdir", "builtins.eval", "posix.system"]
    assert not os.path.exists(mark)


def test_a_pickle_cannot_change_how_later_ones_load():
    changes_its_class = b"\x80\x02cargparse\nNamespace\nN}X\x04\x00\x00\x00nameK\x01s\x86b."
    with pytest.raises((TypeError, pickle.UnpicklingError)):
        pickles.load(io.BytesIO(changes_its_class))
    assert pickles.named("argparse.Namespace").name == "argparse.Namespace"


def small_files(kind):
    named = {name: tensors.constant([1.0, 2.0, 3.0]) for name in "ab"}
    if kind == "dcp":
        return dcp.pieces("", named), lambda folder: dcp.load(folder).tensors
    planned = weights.pieces(kind, named, limit=12)
    return planned, lambda folder: weights.load(weights.find(folder))


KINDS = ["model.safetensors", "pytorch_model.bin", "dcp"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_or_missing_shard_is_named_on_opening(kind, tmp_path):
    planned, load = small_files(kind)
    write_pieces(tmp_path, planned)
    assert tensors.values(load(tmp_path)["b"]) == [1, 2, 3]
    for piece in planned:
        path = tmp_path / piece.path
        data = path.read_bytes()
        for length in [*range(0, len(data) - 1, 13), len(data) - 2]:
            path.write_bytes(data[:length])
            with pytest.raises(CfgxError, match=piece.path):
                load(tmp_path)
        path.write_bytes(data)
    (tmp_path / planned[0].path).unlink()
    with pytest.raises(CfgxError, match=f"{planned[0].path}: the file is missing"):
        load(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_byte_is_refused_or_read_but_is_no_crash(kind, tmp_path):
    planned, load = small_files(kind)
    write_pieces(tmp_path, planned)
    draw, refused = random.Random(0), 0
    for piece in planned * 100:
        path = tmp_path / piece.path
        data = path.read_bytes()
        at = draw.randrange(len(data))
        path.write_bytes(data[:at] + draw.randbytes(1) + data[at + 1 :])
        try:
            for tensor in load(tmp_path).values():
                read_bytes(tensor, 0, nbytes(tensor))
        except CfgxError:
            refused += 1
        path.write_bytes(data)
    assert refused > 50
