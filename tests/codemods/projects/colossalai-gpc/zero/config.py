from colossalai.legacy.zero.shard_utils import TensorShardStrategy

STEPS = 6
zero = {
    "model_config": {"shard_strategy": TensorShardStrategy(), "tensor_placement_policy": "cpu"},
    "optimizer_config": {"initial_scale": 32},
}
