"""Where a boosted model would train otherwise than the source's, and what corrects it."""

from typing import Literal

import torch
import torch.distributed as dist
from colossalai.booster.plugin import hybrid_parallel_plugin
from colossalai.lazy import LazyInitContext
from colossalai.shardformer.layer import (
    DropoutForParallelInput,
    DropoutForReplicatedInput,
    GPT2FusedLinearConv1D_Row,
    Linear1D_Row,
    cross_entropy_1d,
)
from colossalai.shardformer.layer._operation import reduce_forward
from colossalai.shardformer.layer.utils import split_batch_zigzag
from colossalai.tensor import d_tensor
from torch.nn import functional

from .batches import next_tokens
from .colossalai_shared import check_release, first_seed


class When:
    context_mode: Literal["none", "all_to_all", "ring_attn"]
    splits_vocabulary: bool
    widens_logits: bool


def count_fused_weights():
    """ColossalAI's gradient norm takes GPT-2's split QKV weights for copies, and so clips too little."""
    check_release("count_fused_weights")
    tests = (d_tensor.is_distributed_tensor, d_tensor.is_customized_distributed_tensor)
    hybrid_parallel_plugin.is_distributed_tensor = lambda p: any(test(p) for test in tests)


def apply_clipping(optimizer, args, kwargs):
    """Gemini clips by handing HybridAdam a divisor, which its bf16 update on the host ignores."""
    divisor = kwargs.pop("div_scale", -1)
    for group in optimizer.param_groups if divisor > 0 else []:
        for p in group["params"]:
            if p.grad is not None:
                p.grad.div_(divisor)
    return args, kwargs


def unpin_shards(plugin):
    """To overlap its reductions, Gemini pins a host copy of every shard. Only offloading uses the copies."""
    check_release("unpin_shards")
    plugin.gemini_config["pin_memory"] = False


def sum_row_biases(model):
    """Over a split sequence, ColossalAI leaves the gradients of these biases unsummed in some models."""
    for layer in model.modules():
        if isinstance(layer, (Linear1D_Row, GPT2FusedLinearConv1D_Row)) and layer.bias is not None:
            layer.bias.partial_derived = True


def restore_dropout(model):
    """ColossalAI's own dropout lets the tensor ranks' copies drift, and its random state is never saved."""
    for layer in list(model.modules()):
        for name, child in layer.named_children():
            if isinstance(child, (DropoutForParallelInput, DropoutForReplicatedInput)):
                setattr(layer, name, torch.nn.Dropout(child.p))


def restore_attention_dropout(model):
    """ColossalAI's attention leaves the model's dropout out, but takes a rate among the mask's arguments."""

    def add_rate(attention, args, kwargs):
        if attention.training and isinstance(kwargs.get("attention_mask"), dict):
            kwargs["attention_mask"] = {**kwargs["attention_mask"], "dropout_p": attention.attention_dropout}
        return args, kwargs

    for layer in model.modules():
        if isinstance(getattr(layer, "attention_dropout", None), float):
            layer.register_forward_pre_hook(add_rate, with_kwargs=True)


def seed_stage_weights(model, stages):
    """A stage draws only its own layers, so it needs its own seed. A table that both ends hold goes first."""
    is_end = stages.stage in (0, stages.num_stages - 1)
    if is_end and model.config.tie_word_embeddings:
        LazyInitContext.materialize(model.get_input_embeddings())
    torch.manual_seed(first_seed() + 1 + dist.get_world_size() + stages.stage)


def split_model_inputs(batch):
    """A split model takes no shift_labels, and some need a mask."""
    inputs = {name: tensor for name, tensor in batch.items() if name != "shift_labels"}
    inputs.setdefault("attention_mask", torch.ones_like(batch["input_ids"]))
    if When.context_mode == "none":
        inputs["labels"] = functional.pad(next_tokens(batch), (1, 0), value=-100)
    else:
        inputs["labels"] = next_tokens(batch)
    return inputs


def score_every_position(model):
    """A split model's loss drops the first label and the last position, so each gets one more."""
    head = model.get_output_embeddings()
    head.register_forward_pre_hook(lambda _, inputs: functional.pad(inputs[0], (0, 0, 0, 1)))
    if When.widens_logits:
        head.register_forward_hook(
            lambda _, inputs, logits: logits.float()
        )  # or the loss is summed in 16 bits


def score_own_context(model, plugin):
    """Replaces the model's loss, which drops the last position, by the one over every rank's positions."""
    group, size = plugin.sp_group, plugin.sp_size

    def replace_loss(model, args, kwargs, outputs):
        if "logits" not in outputs:
            return
        logits, targets = outputs.logits.flatten(0, 1).float(), kwargs["labels"]
        if When.context_mode == "ring_attn":
            own = split_batch_zigzag(targets, group).flatten()
        else:
            own = targets.chunk(size, dim=1)[dist.get_rank(group)].flatten()
        if When.splits_vocabulary:
            rows = model.get_output_embeddings().out_features
            total = cross_entropy_1d(logits, own, -100, plugin.tp_group, rows, logits.dtype, "sum")
        else:
            total = functional.cross_entropy(logits, own, reduction="sum")
        outputs.loss = reduce_forward(total, group, grad_scale=size) / (targets != -100).sum()

    model.register_forward_hook(replace_loss, with_kwargs=True)


def record_padded_shapes(model, optimizer):
    """Saving and loading refuse the optimizer state of a padded vocabulary unless they know its new size."""
    check_release("record_padded_shapes")
    for layer in model.modules():
        if hasattr(layer, "new_num_embeddings"):
            for p in layer.parameters():
                optimizer.param_info["param2shape"][id(p)] = (layer.new_num_embeddings, *p.shape[1:])
