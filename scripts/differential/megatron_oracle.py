"""The real Megatron's verdict on a launch script: its parser, its validation, its configs and its scheduler.

Real bash expands the script. The cluster is a pretend one: the job's world size, a GPU and Transformer
Engine.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from serving import Judge, serve

sys.path.append(str(Path(__file__).parents[2]))

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_LAUNCHER = f'torchrun() {{ printf "%s\\0" "${_CONNECTIONS}" "$@"; }}; source "./$0"'


def prepare() -> Judge:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    os.environ.pop(_CONNECTIONS, None)
    import torch
    from megatron.core import num_microbatches_calculator as calculator
    from megatron.training import arguments, global_vars, training

    from cfgx.runtime.drivers.megatron import cluster, job

    fresh = dict(vars(global_vars))
    # Building the parser takes longer than all the validation, so it is built once.
    parser = arguments.add_megatron_arguments(
        arguments.argparse.ArgumentParser(prog="pretrain_gpt.py", allow_abbrev=False)
    )
    parser.error = _refuse

    def judge(case: dict[str, Any]) -> None:
        command = ["bash", "-c", _LAUNCHER, next(iter(case["files"]))]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        connections, _option, ranks, _program, *argv = printed.split("\0")[:-1]
        vars(global_vars).update(fresh)
        calculator.destroy_num_microbatches_calculator()
        torch.use_deterministic_algorithms(False)
        with (
            mock.patch.dict(os.environ, {_CONNECTIONS: connections} if connections else {}),
            mock.patch.object(arguments, "add_megatron_arguments", lambda _: parser),
            mock.patch.object(arguments, "_print_args", lambda *_: None),
            cluster.pretend(case["world_size"] or int(ranks)),
            contextlib.redirect_stdout(None),
        ):
            config = job.configure(argv).config
            config.validate()
            config.finalize()
            job._start_batch_calculator(config)
            training.get_optimizer_param_scheduler(SimpleNamespace(param_groups=[{}]))
            calculator.update_num_microbatches(0, consistency_check=True)
            calculator.update_num_microbatches(2**60, consistency_check=True)
        if case["extra"] == "step":
            import_module("torch.testing._internal.distributed.fake_pg")  # once, not in each child
            _in_child(lambda: _begin_step(config, int(ranks)))

    return judge


def _in_child(action: Callable[[], None]) -> None:
    """The CPU's stand-ins and the process groups must not outlive one case."""
    answers, child_end = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            action()
            child_end.send("")
        except BaseException as error:
            child_end.send(f"{type(error).__name__}: {error}")
        os._exit(0)
    os.waitpid(child, 0)
    if complaint := answers.recv() if answers.poll() else "the step killed its process":
        raise RuntimeError(complaint)


def _begin_step(config: Any, world: int) -> None:
    """Rank 0 builds the tokenizer and a model of local layers, and starts a step. No other rank answers."""
    import torch
    from megatron.core import parallel_state, pipeline_parallel, tensor_parallel
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.num_microbatches_calculator import get_num_microbatches
    from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer
    from megatron.training import get_args
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from cfgx.runtime.drivers.standins import megatron as standins

    standins.install()
    args, model = get_args(), config.model.transformer
    build_tokenizer(args)
    torch.distributed.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    parallel_state.initialize_model_parallel(
        args.tensor_model_parallel_size,
        args.pipeline_model_parallel_size,
        args.virtual_pipeline_model_parallel_size,
        context_parallel_size=args.context_parallel_size,
        expert_model_parallel_size=args.expert_model_parallel_size,
        create_gloo_process_groups=False,
    )
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    for fusion in ("gradient_accumulation_fusion", "masked_softmax_fusion", "perform_initialization"):
        setattr(model, fusion, False)
    # Apex has the persistent LayerNorm, but no RMSNorm.
    model.persist_layer_norm &= args.normalization == "RMSNorm"
    spec = gpt_layer_specs.get_gpt_layer_local_spec(args.num_experts, normalization=args.normalization)
    stages = range(args.virtual_pipeline_model_parallel_size or 0) or [None]
    chunks = [GPTModel(model, spec, 128, 8, vp_stage=stage) for stage in stages]
    tokens = torch.zeros(1, 8, dtype=torch.long)
    if len(chunks) == 1:
        chunks[0](tokens, tokens, None)
        return
    pipeline_parallel.get_forward_backward_func()(
        forward_step_func=lambda *_, **__: sys.exit("the schedule began"),
        data_iterator=[None] * len(chunks),
        model=chunks,
        num_microbatches=get_num_microbatches(),
        seq_length=8,
        micro_batch_size=1,
    )


def _refuse(message: str) -> None:
    raise SystemExit(message)


if __name__ == "__main__":
    serve(prepare)
