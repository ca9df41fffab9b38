"""The data of a written job: Megatron's own data sets, or a function for the user to fill in."""

import functools
import itertools
import json
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Literal

import torch
import transformers
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.blended_megatron_dataset_config import parse_and_normalize_split
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig, MockGPTDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import get_blend_from_list
from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer
from transformers.models.gpt2 import modeling_gpt2

from cfgx.codegen.marks import OMIT, comments, inline

from ..constants import (
    ATTENTION_DTYPE,
    BLEND_SURPLUS,
    DATA_SEED,
    EOD_MASK_LOSS,
    PLANNED_SAMPLES,
    RESET_ATTENTION_MASK,
    RESET_POSITION_IDS,
    SEQ_LENGTH,
    SHUFFLE_MICRO_BATCH,
    SHUFFLE_RANKS,
    TOKENIZER_OPTIONS,
    TOKENIZER_TYPE,
)


class When:
    data_kind: Literal["indexed", "mock", "own"]
    has_split: bool
    has_blend_file: bool
    data_order: Literal["sequential", "reshuffled", "sharded"]
    plans_samples: bool
    has_surplus: bool
    tokenizer: Literal["none", "gpt2", "built"]
    has_tokenizer_model: bool
    has_vocab_file: bool
    has_merge_file: bool
    masks_eod: bool
    resets_positions: bool
    gives_positions: bool
    resets_attention: bool
    flattens_masks: bool


class Hole:
    own_data: Sequence[str]


def add_data_arguments(parser):
    if When.data_kind == "own":
        """There are none, since load_data says where the data is."""
    else:
        """Where the data is, under Megatron's names."""
        if When.data_kind == "indexed":
            if When.has_split and When.has_blend_file:
                parser.add_argument("--data-args-path", required=True, help="a file that holds the blend")
            elif When.has_split:
                parser.add_argument("--data-path", nargs="+", required=True, help="[WEIGHT] PREFIX ...")
            elif When.has_blend_file:
                parser.add_argument("--per-split-data-args-path", required=True, help="blends, in JSON")
            else:
                parser.add_argument("--train-data-path", nargs="+", required=True, help="[WEIGHT] PREFIX ...")
                parser.add_argument("--valid-data-path", nargs="+")
                parser.add_argument("--test-data-path", nargs="+")
            if When.has_split:
                parser.add_argument("--split", required=True, help="TRAIN,VALID,TEST shares of each file")
        parser.add_argument("--data-cache-path", help="a folder for the shuffled indices")
        if When.has_tokenizer_model:
            parser.add_argument("--tokenizer-model", required=True)
        if When.has_vocab_file:
            parser.add_argument("--vocab-file", required=True)
        if When.has_merge_file:
            parser.add_argument("--merge-file", required=True)


@functools.cache
def load_data():
    """The training set, and the validation set or None. Each pass over the first is shuffled for you.

    An item is a dict of tensors of one length: `input_ids`, and `labels` as Transformers takes them,
    which is unshifted, with -100 where there is no loss.
    """
    comments(Hole.own_data)
    raise NotImplementedError("Fill in load_data() in train.py: the source's data is in its own code.")


def require_file(path):
    if not os.path.isfile(path):
        raise SystemExit(f"The data file {path} is not found from {os.getcwd()}.")
    return path


def read_blends(args):
    if When.has_split:
        """The path prefixes of the data, and their weights or None."""
        if When.has_blend_file:
            with open(require_file(args.data_args_path)) as file:
                return [get_blend_from_list(file.read().split())]
        else:
            return [get_blend_from_list(args.data_path)]
    else:
        """For training, validation and testing: None, or path prefixes and their weights."""
        if When.has_blend_file:
            with open(require_file(args.per_split_data_args_path)) as file:
                stated = json.load(file)
            blends = [stated[use] for use in ("train", "valid", "test")]
            blends = [blend.split() if isinstance(blend, str) else blend for blend in blends]
        else:
            blends = [args.train_data_path, args.valid_data_path, args.test_data_path]
        return [get_blend_from_list(blend) for blend in blends]


class TokenizerFlags(SimpleNamespace):
    def __getattr__(self, name):
        """None for a flag that was not given."""
        return vars(self).get(name)


def load_tokenizer(args):
    if When.tokenizer == "none":
        """The data holds token ids already, and nothing is masked by its token."""
        return SimpleNamespace(vocab_size=None, eod=None, unique_identifiers="no tokenizer")
    elif When.tokenizer == "gpt2":
        """The data holds token ids already, so only the size and the end of a document matter."""
        with open(require_file(args.vocab_file), encoding="utf-8") as file:
            vocab = json.load(file)
        facts = {"vocab_size": len(vocab), "eod": vocab["<|endoftext|>"]}
        return SimpleNamespace(**facts, unique_identifiers=facts)
    else:
        """It tells the data set which token ends a document, and which one pads."""
        flags = {**vars(args), **dict(TOKENIZER_OPTIONS), "tokenizer_type": TOKENIZER_TYPE}
        return build_tokenizer(TokenizerFlags(**flags))


def check_whole(prefix):
    """A cut file would fail only when the run reaches what is missing."""
    index = IndexedDataset(prefix).index
    needed = int(index.sequence_pointers[-1]) + int(index.sequence_lengths[-1]) * index.dtype_size
    if (size := os.path.getsize(f"{prefix}.bin")) < needed:
        raise SystemExit(f"The data file {prefix}.bin is cut: it has {size} of {needed} bytes.")


def check_split(prefix, split):
    """Megatron's builder never returns from a share that rounds to no document."""
    count = len(IndexedDataset(prefix))
    ends = [0, *itertools.accumulate(parse_and_normalize_split(split))]
    if any(
        low < high and round(low * count) == round(high * count) for low, high in itertools.pairwise(ends)
    ):
        raise SystemExit(f"The {count} documents of {prefix} are too few for --split {split}.")


def check_data(args):
    """Stop now if the data cannot be loaded, and not once the model is built."""
    if When.data_kind == "own":
        load_data()
    else:
        if When.data_kind == "indexed":
            for prefixes, _ in filter(None, read_blends(args)):
                for prefix in prefixes:
                    require_file(f"{prefix}.idx")
                    require_file(f"{prefix}.bin")
                    check_whole(prefix)
                    if When.has_split:
                        check_split(prefix, args.split)
        if When.tokenizer != "none":
            load_tokenizer(args)


class Samples(torch.utils.data.Dataset):
    """Megatron's samples under Transformers' names. `shift_labels` are the targets of all positions."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        sample = self.dataset[index]
        targets = sample["labels"].masked_fill(sample["loss_mask"] == 0, -100)
        if not When.resets_attention and not When.gives_positions:
            return {"input_ids": sample["tokens"], "labels": sample["tokens"], "shift_labels": targets}
        else:
            item = {"input_ids": sample["tokens"], "labels": sample["tokens"], "shift_labels": targets}
            if When.gives_positions:
                item["position_ids"] = sample["position_ids"]
            if When.resets_attention:
                # Transformers adds a mask of this shape to the attention scores.
                hidden, dtype = sample["attention_mask"], getattr(torch, ATTENTION_DTYPE)
                zeros = torch.zeros_like(hidden, dtype=dtype)
                item["attention_mask"] = zeros.masked_fill(hidden, torch.finfo(dtype).min)
            else:
                # Without a mask, Transformers 5 also ends attention where the positions start anew.
                item["attention_mask"] = torch.ones_like(targets)
            return item


class Reshuffled(torch.utils.data.Dataset):
    if When.data_kind == "own":
        """At least `count` samples, from passes over a data set that each have an order of their own."""
    else:
        """At least `count` samples, in the order in which Megatron's cyclic loader deals them out."""

    def __init__(self, dataset, count):
        self.dataset, self.count = dataset, count
        if When.data_kind == "own":
            self.per_pass = len(dataset)
        else:
            self.per_pass = len(dataset) - len(dataset) % (SHUFFLE_MICRO_BATCH * SHUFFLE_RANKS)
        self.number, self.order = -1, torch.empty(0)

    def __len__(self):
        return max(self.count, self.per_pass)

    def __getitem__(self, index):
        number, place = divmod(index, self.per_pass)
        if number != self.number:
            self.number, self.order = number, self.order_of_pass(number)
        return self.dataset[int(self.order[place])]

    def order_of_pass(self, number):
        if When.data_kind == "own":
            generator = torch.Generator().manual_seed(DATA_SEED + number)
            return torch.randperm(self.per_pass, generator=generator)
        else:
            generator = torch.Generator().manual_seed(number)
            micro, ranks = SHUFFLE_MICRO_BATCH, SHUFFLE_RANKS
            if When.data_order == "sharded":
                share = self.per_pass // ranks
                drawn = torch.randperm(share, generator=generator).view(-1, 1, micro)
                return (drawn + share * torch.arange(ranks).view(-1, 1)).flatten()
            else:
                drawn = torch.randperm(len(self.dataset) // micro * micro, generator=generator)
                return drawn[: self.per_pass].view(-1, micro, ranks).transpose(1, 2).flatten()


def keep_document_masks():
    """Before Transformers 4.52, GPT-2 flattens a mask for each query, and takes it for padding."""
    if tuple(map(int, transformers.__version__.split(".")[:2])) >= (4, 52):
        return
    prepare = modeling_gpt2._prepare_4d_causal_attention_mask_for_sdpa

    def restore(attention_mask, input_shape, **others):
        batch, length = input_shape
        if attention_mask is not None and attention_mask.shape == (batch, length * length):
            return attention_mask.view(batch, 1, length, length)
        return prepare(attention_mask, input_shape, **others)

    modeling_gpt2._prepare_4d_causal_attention_mask_for_sdpa = restore


def check_length(dataset, needed):
    """A blend without weights gives each of its samples only once."""
    if len(dataset) < needed:
        raise SystemExit(f"The data gives {len(dataset)} samples, and the run needs {needed}.")


@inline
def dataset_class():
    return MockGPTDataset if When.data_kind == "mock" else GPTDataset


def build_datasets(args, train_samples, eval_samples):
    if When.data_kind == "own":
        """The training set in the order of the run, and the validation set or None."""
        train, valid = load_data()
        return Reshuffled(train, train_samples), valid
    else:
        """The training set in the order of the run, and the validation set or None. All ranks call it."""
        if When.flattens_masks:
            keep_document_masks()
        config = GPTDatasetConfig(
            random_seed=DATA_SEED,
            sequence_length=SEQ_LENGTH,
            blend=read_blends(args)[0] if When.data_kind == "indexed" and When.has_split else OMIT,
            split=args.split if When.data_kind == "indexed" and When.has_split else OMIT,
            blend_per_split=read_blends(args) if When.data_kind == "indexed" and not When.has_split else OMIT,
            mid_level_dataset_surplus=BLEND_SURPLUS if When.has_surplus else OMIT,
            path_to_cache=args.data_cache_path,
            tokenizer=load_tokenizer(args),
            eod_mask_loss=EOD_MASK_LOSS if When.masks_eod else False,
            reset_position_ids=RESET_POSITION_IDS if When.resets_positions else False,
            reset_attention_mask=RESET_ATTENTION_MASK if When.resets_attention else False,
            create_attention_mask=False if not When.resets_attention else OMIT,
        )
        # The shuffle depends on these sizes, so they are those of the whole run, wherever it stops.
        sizes = [PLANNED_SAMPLES if When.plans_samples else train_samples, eval_samples, 0]
        train, valid, _ = BlendedMegatronDatasetBuilder(dataset_class(), sizes, lambda: True, config).build()
        if When.data_order == "sequential":
            check_length(train, sizes[0])
            return Samples(train), Samples(valid) if eval_samples and valid else None
        else:
            valid = Reshuffled(Samples(valid), eval_samples) if eval_samples and valid else None
            return Reshuffled(Samples(train), train_samples), valid


def micro_batches(dataset, consumed, micro_batch, data_rank, data_size):
    """This data rank's micro-batches, without end, once all ranks have taken `consumed` samples."""
    starts = itertools.count(consumed + data_rank * micro_batch, data_size * micro_batch)
    indices = ([(start + offset) % len(dataset) for offset in range(micro_batch)] for start in starts)
    if When.data_kind != "own":
        workers = 2 if torch.cuda.is_initialized() else 0
    # With a generator of its own, the loader leaves the random state of dropout alone.
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_sampler=indices,
        num_workers=workers if When.data_kind != "own" else OMIT,
        generator=torch.Generator(),
    )
    return iter(loader)
