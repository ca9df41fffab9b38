"""Runs in the frameworks' environment. It imports Megatron once, and forks the ranks of each job."""

import os
import pickle
import runpy
import socket
import sys
import time
import traceback
from pathlib import Path

import numpy
import torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder
from megatron.core.models.bert.bert_layer_specs import bert_layer_local_spec
from megatron.core.models.bert.bert_model import BertModel
from megatron.training import get_args, training
from megatron.training.global_vars import get_run_config
from megatron.training.models.gpt import GPTModelBuilder

from cfgx.checkpoints import tensors
from cfgx.checkpoints.converting import convert_checkpoint
from cfgx.checkpoints.opening import open_checkpoint

__all__ = ["assert_same_state", "convert_checkpoint", "train", "write_corpus"]


def write_corpus(prefix):
    builder, draw = IndexedDatasetBuilder(f"{prefix}.bin", numpy.uint16), torch.Generator().manual_seed(0)
    for _ in range(60):
        builder.add_document(torch.randint(0, 99, (40,), generator=draw), [40])
    builder.finalize(f"{prefix}.idx")


def train(argv, variables, other_forms, is_bert):
    os.environ.update(variables)
    if other_forms:
        training.save_checkpoint = saving_each_form(training.save_checkpoint, Path(other_forms))
    if is_bert:
        GPTModelBuilder.build_model = build_bert
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


def saving_each_form(save, folder):
    """The first save is also made in Megatron's other forms, so that all hold the same state."""

    def save_each(iteration, *args, **kwargs):
        save(iteration, *args, **kwargs)
        config = get_run_config()
        if iteration != config.checkpoint.save_interval:
            return
        save(iteration, *args, **kwargs, save=str(folder / "torch"), ckpt_format="torch")
        if config.optimizer.use_distributed_optimizer:
            config.checkpoint.dist_ckpt_optim_fully_reshardable = True
            save(iteration, *args[:4], {}, **kwargs, save=str(folder / "reshardable"))
            config.checkpoint.dist_ckpt_optim_fully_reshardable = False

    return save_each


class BertOnTokens(BertModel):
    """The wheel has no program for BERT, so it trains on GPT's batches, with both heads in its loss."""

    def forward(self, tokens, positions, mask, labels, loss_mask):
        output = super().forward(tokens, torch.ones_like(tokens), tokens % 2, labels)
        return output[0] + output[1].square().mean(-1, keepdim=True) if self.post_process else output


def build_bert(builder, groups, pre_process=None, post_process=None, vp_stage=None):
    args = get_args()
    return BertOnTokens(
        get_run_config().model.transformer,
        2,
        bert_layer_local_spec,
        args.padded_vocab_size,
        args.max_position_embeddings,
        pre_process=groups.pp.rank() == 0,
        post_process=groups.pp.rank() == groups.pp.size() - 1,
        share_embeddings_and_output_weights=True,
        pg_collection=groups,
    )


def assert_same_state(*folders):
    one, other = map(open_checkpoint, folders)
    assert (one.progress, one.config, one.groups) == (other.progress, other.config, other.groups)
    assert one.parameters.keys() == other.parameters.keys()
    assert one.buffers.keys() == other.buffers.keys()
    for name, tensor in one.buffers.items():
        assert tensors.same_bits(tensor, other.buffers[name]), name
    for name, slots in one.parameters.items():
        assert slots.keys() == other.parameters[name].keys(), name
        for slot, tensor in slots.items():
            assert tensors.same_bits(tensor, other.parameters[name][slot]), f"the {slot} of {name}"


def start_rank(name, arguments, log, variables):
    if pid := os.fork():
        return pid
    status = 1
    try:
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
        os.environ.update(variables)
        globals()[name](*arguments)
        status = 0
    except SystemExit as stop:
        status = int(bool(stop.code))
        print(stop.code)
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(status)


def run(name, arguments, ranks, log):
    """Whether all ranks ended well. One that fails would leave the others waiting."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    variables = [
        place | {"WORLD_SIZE": str(ranks), "RANK": str(rank), "LOCAL_RANK": str(rank)}
        if name == "train"
        else {}
        for rank in range(ranks)
    ]
    running, failed = {start_rank(name, arguments, log, each) for each in variables}, False
    deadline = time.monotonic() + 240
    while running:
        pid, status = os.waitpid(-1, os.WNOHANG)
        running.discard(pid)
        failed |= bool(status) or time.monotonic() > deadline
        for other in running if failed else ():
            os.kill(other, 9)
        time.sleep(0.05)
    return not failed


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        pickle.dump(run(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()
