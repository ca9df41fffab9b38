"""Runs in the frameworks' environment. For each folder: Megatron's own samples for flags.json, by step."""

import json
import multiprocessing
import os
import sys
from pathlib import Path

from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer
from megatron.training import argument_utils, arguments
from megatron.training.datasets.providers import build_gpt_datasets


def write_samples(folder):
    os.chdir(folder)
    sys.argv[1:] = json.loads(Path("flags.json").read_text())
    args = arguments.parse_args()
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    args.world_size = args.tensor_model_parallel_size * args.pipeline_model_parallel_size
    arguments.validate_args(args)
    if args.dataloader_type != "single":
        raise SystemExit("only the sequential loader's order is the same for every layout")
    data = argument_utils.gpt_data_config_from_args(args)
    data.bind_tokenizer(build_tokenizer(args))
    batch = args.global_batch_size
    count = args.train_samples or args.train_iters * batch
    train, _, _ = build_gpt_datasets((count, 0, 0), data_config=data, built_on_rank=lambda **_: True)
    steps = [
        sorted({tuple(train[index]["tokens"].tolist()) for index in range(first, first + batch)})
        for first in range(0, count - batch + 1, batch)
    ]
    Path("samples.json").write_text(json.dumps(steps))


if __name__ == "__main__":
    for name in sys.argv[1:]:  # Megatron keeps global state, so each run gets a process
        process = multiprocessing.get_context("fork").Process(target=write_samples, args=(name,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"no samples for {name}")
