"""Runs in a framework's environment: the samples of written jobs, and those of Megatron for their sources.

draw_samples.py CASES.json RESULTS.json [--megatron]
"""

import argparse
import itertools
import json
import os
import random
import runpy
import sys
import types

import numpy
import torch
import transformers
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

RANKS, END = 2, 63


def write_corpus(prefix, documents):
    rng, builder = random.Random(prefix), IndexedDatasetBuilder(f"{prefix}.bin", dtype=numpy.uint16)
    for _ in range(documents):
        tokens = [*(rng.randrange(END) for _ in range(rng.randrange(3, 20))), END]
        builder.add_document(torch.tensor(tokens), [len(tokens)])
    builder.finalize(f"{prefix}.idx")


def in_run_order(loaders, count):
    """The samples of the ranks' micro-batches, taken in turns."""
    batches = itertools.chain.from_iterable(zip(*loaders, strict=False))
    samples = (
        {name: tensor[row] for name, tensor in batch.items()}
        for batch in batches
        for row in range(len(next(iter(batch.values()))))
    )
    return list(itertools.islice(samples, count))


def of_megatron(case):
    from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer
    from megatron.training import argument_utils, arguments, training
    from megatron.training.datasets import data_samplers, providers

    sys.argv = ["pretrain_gpt.py", *case["source"]]
    args = arguments.validate_args(arguments.parse_args())
    data = argument_utils.gpt_data_config_from_args(args)
    data.bind_tokenizer(build_tokenizer(args))
    args.train_iters = args.train_iters or case["steps"]
    sizes = training.calculate_train_valid_test_num_samples(
        args, args, phase_transition_iterations=None, iteration=0
    )
    datasets = providers.build_gpt_datasets(sizes, data_config=data, built_on_rank=lambda **_: True)

    def loader(dataset, rank):
        cut = (len(dataset), 0, args.micro_batch_size, rank, RANKS)
        if args.dataloader_type == "single":
            sampler = data_samplers.MegatronPretrainingSampler(*cut)
            return torch.utils.data.DataLoader(dataset, batch_sampler=sampler)
        sampler = data_samplers.MegatronPretrainingRandomSampler(dataset, *cut, args.data_sharding)
        return training.cyclic_iter(torch.utils.data.DataLoader(dataset, batch_sampler=sampler))

    def plain(sample):
        targets = torch.where(sample["loss_mask"] > 0, sample["labels"], -100)
        return [
            each.tolist()
            for each in (sample["tokens"], targets, sample["position_ids"], sample["attention_mask"])
        ]

    return [
        [plain(each) for each in in_run_order([loader(dataset, rank) for rank in range(RANKS)], count)]
        for dataset, count in zip(datasets, case["counts"], strict=False)
    ]


def of_written(case):
    sys.modules["train_setup"] = types.ModuleType("train_setup")
    train = types.SimpleNamespace(**runpy.run_path(f"{case['folder']}/train.py"))
    parser = argparse.ArgumentParser()
    train.add_data_arguments(parser)
    args = parser.parse_args(case["written"])
    try:
        train.check_data(args)
        datasets = train.build_datasets(args, *case["counts"])
    except SystemExit as stop:
        return {"stopped": str(stop)}
    state = torch.get_rng_state()
    # Another layout than the source's, and a resume after the first step.
    drawn = [
        in_run_order([train.micro_batches(dataset, 0, 4, 0, 1)], 8)
        + in_run_order([train.micro_batches(dataset, 8, 1, rank, 4) for rank in range(4)], count - 8)
        for dataset, count in zip(datasets, case["counts"], strict=True)
    ]

    def plain(item):
        length, mask = len(item["input_ids"]), item.get("attention_mask")
        hidden = (
            mask < 0 if mask is not None and mask.dim() == 3 else torch.ones(1, length, length).triu(1) > 0
        )
        positions = item.get("position_ids", torch.arange(length))
        return [each.tolist() for each in (item["input_ids"], item["shift_labels"], positions, hidden)]

    return {
        "keeps_random_state": torch.equal(state, torch.get_rng_state()),
        "samples": [[plain(item) for item in items] for items in drawn],
        "leak": leak(case["folder"], drawn[0]) if "attention_mask" in drawn[0][0] else None,
    }


def leak(folder, items):
    """How far the model's logits for a sample's last document move with the sample's first token."""
    item = next(each for each in items if END in each["input_ids"][1:-1])
    config = transformers.AutoConfig.from_pretrained(f"{folder}/model", initializer_range=0.5)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    batch = {name: torch.stack([each, each]) for name, each in item.items() if "labels" not in name}
    batch["input_ids"][1, 0] = (item["input_ids"][0] + 1) % END
    logits = model(**batch, use_cache=False).logits[:, -1]
    return (logits[0] - logits[1]).abs().max().item()


def main(cases_path, results_path, *options):
    if options:
        sys.path.append(os.environ["DRIVERS_FROM"])
        from cfgx.runtime.drivers.standins import megatron

        megatron.install()
    os.environ["WORLD_SIZE"] = str(RANKS)
    for prefix, documents in {"a": 60, "b": 40, "c": 1200, "d": 300}.items():
        write_corpus(prefix, documents)
    with open(cases_path) as file:
        cases = json.load(file)
    results = {name: of_written(case) for name, case in cases.items()}
    for name, case in cases.items():
        if options and case["source"]:
            results[name]["megatron"] = of_megatron(case)
    with open(results_path, "w") as file:
        json.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
