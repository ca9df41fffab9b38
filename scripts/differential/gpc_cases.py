"""Random gpc.configs, for the legacy launch and `initialize`."""

from __future__ import annotations

from random import Random
from typing import Any

from scripts.differential.colossalai_cases import Choices, pick
from scripts.differential.harness import Case, Suite


class _Code(str):
    def __repr__(self) -> str:
        return self


_HEAD = """\
from colossalai{legacy}.amp import AMP_TYPE
from colossalai.legacy.zero.shard_utils import BucketTensorShardStrategy, TensorShardStrategy
"""
_SCALER: Choices = {
    "initial_scale": ([2**5, 2**16], [0, 2**40]),
    "min_scale": ([1, 2], [2**20]),
    "max_scale": ([2**32], [2**4, 2**24]),
    "growth_factor": ([2, 4], [1]),
    "backoff_factor": ([0.5], [1, 0]),
    "growth_interval": ([100, 1000], []),
    "hysteresis": ([1, 2], [-1]),
}
_MODEL: Choices = {
    "tensor_placement_policy": (["cuda", "cpu"], ["static", "gpu"]),
    "reuse_fp16_shard": ([True, False], []),
    "reduce_scatter_bucket_size_mb": ([10, 25], []),
    "gradient_predivide_factor": ([1.0], []),
}
_TOP: Choices = {
    "clip_grad_norm": ([1.0, 0.0], []),
    "gradient_accumulation": ([1, 2, 4], [0, None, "4"]),
    "gradient_clipping": ([1.0], []),
    "cudnn_benchmark": ([True, False], []),
    "NUM_EPOCHS": ([2, 10], []),
    "model": ([{"checkpoint": True}], [{"num_chunks": 1}, {"num_chunks": 2}]),
    "gradient_handler": (
        [[{"type": "DataParallelGradientHandler"}]],
        [[], {"type": "DataParallelGradientHandler"}, None],
    ),
}
_TENSORS: list[Any] = [
    *({"size": size, "mode": "1d"} for size in (1, 2, 4)),
    *({"size": 1, "mode": None}, {"size": 4, "mode": "2d"}, {"size": 8, "mode": "3d"}),
    *({"size": 8, "mode": "2.5d", "depth": 2}, {"size": 2, "mode": "sequence"}),
]


def _parallel(rng: Random, odd: bool) -> dict[str, Any]:
    tensor = rng.choice(_TENSORS)
    if odd and rng.random() < 0.35:
        modes = [None, "1d", "2d", "2.5d", "3d", "1D", "2p5d"]
        keys: Choices = {"size": ([1, 2, 4, 6, 8, 16], [0]), "mode": (modes, []), "depth": ([1, 2, 4], [])}
        tensor = rng.choice(
            [2, pick(rng, keys, 0.7, 0.1), pick(rng, keys, 0.8, 0), {"size": 4, "mode": "3d"}]
        )
    stages = ([1, 1, 2, 4, {"size": 2}], [3, 0, "2", {"stages": 2}, None])
    return pick(rng, {"pipeline": stages, "tensor": ([tensor], []), "data": ([1, 8], [])}, 0.75, 0.15 * odd)


def _precision(rng: Random, odd: bool) -> dict[str, Any]:
    def rarely(usual: Any, *others: Any) -> Any:
        return rng.choice(others) if odd and rng.random() < 0.15 else usual

    mode = rarely(_Code("AMP_TYPE.NAIVE"), _Code("AMP_TYPE.TORCH"), _Code("AMP_TYPE.BF16"), "naive", None)
    fixed = {"dynamic_grad_scale": False}
    strays = [{"init_scale": 8}, {"verbose": True}, {"clip_grad_norm": 1.0}, {"opt_level": "O2"}, fixed]
    fp16 = rarely({"mode": mode}, {}) | pick(rng, _SCALER, 0.2, 0.3 * odd)
    fp16 |= rarely({}, *strays, fixed | {"verbose": False, "initial_scale": 8})
    strategy = _Code(rng.choice(["TensorShardStrategy()", "BucketTensorShardStrategy()"]))
    model = rarely({"shard_strategy": strategy}, {}) | pick(rng, _MODEL, 0.4, 0.3 * odd)
    optimizer = pick(rng, _SCALER | {"gpu_margin_mem_ratio": ([0.0, 0.8], [2])}, 0.2, 0.3 * odd)
    zero = {
        "model_config": model
        | rarely({}, {"offload_config": {"device": "cpu"}}, {"use_memory_tracer": False}),
        "optimizer_config": optimizer | rarely({}, {"cpu_offload": True}, {"lr": 0.1}),
    }
    zero = rarely(zero, {"level": 2}, {}, None, True, zero | {"level": 3})
    usual = rng.choice([{}, {"fp16": rarely(fp16, True, False, None)}, {"fp16": fp16}, {"zero": zero}])
    return dict(rarely(usual, {"fp16": fp16, "zero": zero}))


def generate(rng: Random) -> Case:
    odd = rng.random() < 0.75
    config = {"BATCH_SIZE": rng.choice([8, 16, 24, *[6] * odd]), "parallel": _parallel(rng, odd)}
    if not odd or rng.random() < 0.85:
        config["NUM_MICRO_BATCHES"] = rng.choice([4, 8, *[2, 3, 1, 0] * (odd and rng.random() < 0.3)])
    config |= _precision(rng, odd) | pick(rng, _TOP, 0.3, 0.3 * odd)
    head = _HEAD.format(legacy="" if odd and rng.random() < 0.04 else ".legacy")
    text = head + "".join(f"{name} = {value!r}\n" for name, value in config.items())
    world = rng.choice([1, 2, 4, 6, 8, 12]) if odd and rng.random() < 0.15 else 32
    return Case({"config.py": text, "requirements.txt": "torch==2.13.0\n"}, world)


SUITE = Suite("colossalai-gpc", generate, "colossalai_oracle.py")
