"""The job's samples."""

from itertools import count

from torch.utils.data import default_collate


def add_data_arguments(parser):
    pass


def check_data(args):
    pass


def build_datasets(args, train_samples, eval_samples):
    raise NotImplementedError("return the training and the validation samples")


def micro_batches(dataset, consumed, micro_batch, data_rank, data_size):
    for first in count(consumed + data_rank * micro_batch, data_size * micro_batch):
        yield default_collate([dataset[index % len(dataset)] for index in range(first, first + micro_batch)])
