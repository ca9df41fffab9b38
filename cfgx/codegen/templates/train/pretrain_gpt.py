"""An entry point for megatron-core 0.21.0. Start it with launch.sh, from this folder."""

from collections.abc import Sequence

import torch
from megatron.core.enums import ModelType
from megatron.training import argument_utils, get_args, initialize, pretrain
from megatron.training.arguments import parse_and_validate_args
from megatron.training.global_vars import set_run_config

from cfgx.codegen.marks import comments


class Hole:
    data_todo: Sequence[str]


class Samples(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        """One sample: --seq-length token ids, and one more for the last label."""
        comments(Hole.data_todo)
        args, generator = get_args(), torch.Generator().manual_seed(index)
        return {"tokens": torch.randint(args.padded_vocab_size, (args.seq_length + 1,), generator=generator)}


def datasets(counts, vp_stage=None):
    """For training, validation and testing, each with at least its count of samples."""
    return [Samples(count) if count else None for count in counts]


def forward_step(batches, model):
    tokens = next(batches)["tokens"].cuda()
    inputs, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
    positions = torch.arange(inputs.shape[1], device=inputs.device).expand_as(inputs)
    return model(inputs, positions, None, labels=labels), summed_loss


def summed_loss(token_losses):
    """A sum and a count, since Megatron does all the averaging."""
    total = token_losses.float().sum()
    count = torch.tensor(token_losses.numel(), dtype=torch.int, device=total.device)
    return total, count, {"lm loss": torch.stack([total.detach().clone(), count.float()])}


def main():
    args = parse_and_validate_args()
    if args.context_parallel_size > 1:
        raise NotImplementedError("forward_step does not split a sequence among context-parallel ranks")
    model = argument_utils.model_config_from_args(args)
    config = argument_utils.pretrain_cfg_container_from_args(args, model)
    set_run_config(config)
    datasets.is_distributed = True  # every tensor-parallel rank reads its own copy of the batch
    initialize._compile_dependencies = lambda: None  # it runs make, and the wheel has no Makefile
    pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)


if __name__ == "__main__":
    main()
