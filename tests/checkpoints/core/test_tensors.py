"""The lazy operations, against torch's own."""

import random
from unittest.mock import patch

import pytest

from cfgx.base.findings import CfgxError
from cfgx.checkpoints import spans, tensors
from tests.checkpoints.torch_side import with_torch


def bits(tensor):
    import torch

    return bytes(tensor.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8).tolist())


def on_disk(tensor, folder):
    path = folder / f"{random.getrandbits(64)}"
    path.write_bytes(b"head" + bits(tensor))
    return spans.in_file(path, 4, tensor.shape, str(tensor.dtype).removeprefix("torch."))


def one_operation(lazy, real, draw, folder):
    import torch

    axis = draw.randrange(real.ndim)
    size = real.shape[axis]
    match draw.randrange(9):
        case 0:
            start = draw.randrange(size)
            length = draw.randint(1, size - start)
            return tensors.narrow(lazy, axis, start, length), real.narrow(axis, start, length)
        case 1:
            shape = list(real.shape)
            shape[axis] = draw.randrange(4)
            other = torch.randn(shape).to(real.dtype)
            joined = tensors.concatenate([on_disk(other, folder), lazy, lazy], axis)
            return joined, torch.cat([other, real, real], axis)
        case 2:
            indices = [draw.randrange(size) for _ in range(draw.randint(1, 6))]
            return tensors.pick(lazy, indices, axis), real.index_select(axis, torch.tensor(indices))
        case 3 if real.ndim == 2:
            return tensors.transpose(lazy), real.T
        case 4:
            dtype = draw.choice(["float32", "bfloat16", "float16"])
            return tensors.cast(lazy, dtype), real.to(getattr(torch, dtype))
        case 5 if real.ndim > 1:
            index = draw.randrange(size)
            return tensors.select(lazy, index, axis), real.select(axis, index)
        case 6:
            return tensors.stack([lazy, lazy]), torch.stack([real, real])
        case 7:
            return tensors.pad_rows(lazy, len(real) + 2), torch.cat(
                [real, real.new_zeros(2, *real.shape[1:])]
            )
    return tensors.reshape(lazy, (size, real.numel() // size)), real.reshape(size, -1)


@with_torch
@pytest.mark.parametrize("worth_a_read", [1, 24, 2**16])
def test_chains_of_operations_give_torchs_bytes(worth_a_read, tmp_path):
    import torch

    sizes = {"_WORTH_A_READ": worth_a_read, "BLOCK_BYTES": 2 * worth_a_read, "_BAND_BYTES": 40}
    with patch.multiple(tensors, **sizes):
        for seed in range(150):
            draw = random.Random(seed)
            real = torch.randn([draw.randint(1, 6) for _ in range(draw.randint(1, 3))])
            lazy = on_disk(real, tmp_path)
            for _ in range(4):
                lazy, real = one_operation(lazy, real, draw, tmp_path)
            assert torch.equal(tensors.whole(lazy), real), seed
            row = draw.randrange(len(real))
            assert torch.equal(lazy.read(row, row + 2), real[row : row + 2]), seed
            first, last = sorted(draw.randint(0, spans.nbytes(lazy)) for _ in "ab")
            assert spans.read_bytes(lazy, first, last) == bits(real)[first:last], seed


@with_torch
def test_tiles_of_any_grid_are_assembled(tmp_path):
    import torch

    real = torch.randn(3, 8, 6)
    tiles = [((0, 0, at), real[:1, :, at : at + 3]) for at in (3, 0)]
    tiles += [((1, at, 0), real[1:, at : at + 5]) for at in (0, 3)]  # these overlap
    tiles = [(at, on_disk(part, tmp_path)) for at, part in tiles]
    assert torch.equal(tensors.whole(tensors.assemble(real.shape, "float32", tiles)), real)
    with pytest.raises(LookupError, match=r"\[1, 5\]"):
        tensors.assemble(real.shape, "float32", tiles[:-1])


@with_torch
def test_small_values_are_read_as_torch_reads_them(tmp_path):
    import torch

    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.int64, torch.bool):
        real = (torch.randn(5) * 100).to(dtype)
        assert tensors.values(on_disk(real, tmp_path)) == real.tolist()
    assert torch.equal(tensors.whole(tensors.constant(3)), torch.tensor(3.0))


def test_bits_are_compared_to_the_last_one():
    data = bytes(spans.BLOCK_BYTES + 4)
    one, other = (
        tensors.from_bytes(each, (len(data) // 4,), "float32") for each in (data, data[:-1] + b"\x80")
    )
    assert tensors.same_bits(one, tensors.zeros(one.shape, "float32"))
    assert not tensors.same_bits(one, other)  # -0.0


def test_a_file_that_is_cut_after_it_was_opened_is_named(tmp_path):
    (tmp_path / "shard").write_bytes(bytes(7))
    with pytest.raises(CfgxError, match="shard: the file is truncated"):
        tensors.values(spans.in_file(tmp_path / "shard", 0, (2,), "float32"))
