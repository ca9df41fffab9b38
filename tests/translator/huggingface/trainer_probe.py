"""Starts the real Trainer on each case of standard input, up to its first step, and prints what it built.

A case holds its files, the train script's own words, and those of `accelerate launch` if that starts it.
"""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import torch.distributed as dist
from accelerate.commands import launch
from accelerate.utils import launch as preparing
from drivers import huggingface, tiny
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import HfArgumentParser, Trainer, TrainerCallback, TrainingArguments

WORLD = 4


class Halt(TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        raise StopIteration


def set_launchers_variables(words):
    def keep(variables):
        os.environ.update({k: v for k, v in variables.items() if k.startswith(("ACCELERATE_", "FSDP_"))})

    preparing.is_port_in_use = lambda port: False
    launch.is_bf16_available = lambda *_: True
    launch.deepspeed_launcher = lambda args: keep(preparing.prepare_deepspeed_cmd_env(args)[1])
    launch.multi_gpu_launcher = lambda args: keep(preparing.prepare_multi_gpu_env(args))
    launch.simple_launcher = lambda args: keep(preparing.prepare_simple_launcher_cmd_env(args)[1])
    launch.launch_command(launch.launch_command_parser().parse_args([*words, "train.py"]))


def start(case):
    for name, text in case["files"].items():
        Path(name).write_text(text)
    world = case.get("world", WORLD)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(world), LOCAL_WORLD_SIZE=str(world))
    dist.init_process_group("fake", rank=0, world_size=world, store=FakeStore())
    if case["launcher"] is not None:
        set_launchers_variables(case["launcher"])
    model = tiny.model()
    (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(case["words"])
    data = [{"input_ids": [0]}] * 100_000
    trainer = Trainer(model=model, args=args, train_dataset=data, eval_dataset=data, callbacks=[Halt()])
    try:
        trainer.train()
    except StopIteration:
        return describe(trainer)


def describe(trainer):
    args, accelerator, optimizer = trainer.args, trainer.accelerator, trainer.optimizer
    engine = trainer.model_wrapped if trainer.is_deepspeed_enabled else None
    scheduler, rates = getattr(trainer.lr_scheduler, "scheduler", trainer.lr_scheduler), []
    for _ in range(min(args.max_steps, 1000)):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    fsdp = accelerator.state.fsdp_plugin if trainer.is_fsdp_enabled else None
    decays = [group["weight_decay"] for group in optimizer.param_groups]
    plan = {
        "batch.global": trainer.get_total_train_batch_size(args),
        "precision.dtype": accelerator.mixed_precision.replace("no", "fp32"),
        "optimizer.clip_norm": engine.gradient_clipping() if engine else args.max_grad_norm,
        "optimizer.weight_decay": max(decays),
        "optimizer.no_decay": "vectors" if len(decays) > 1 else "none",
        "sharding.stage": engine.zero_optimization_stage()
        if engine
        else 2 + fsdp.reshard_after_forward
        if fsdp
        else 0,
    }
    config = accelerator.state.deepspeed_plugin.deepspeed_config if engine else None
    return {"plan": plan, "rates": rates, "config": config}


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    huggingface.prepare("cpu")
    for case in json.load(sys.stdin):
        with tempfile.TemporaryDirectory() as folder:
            if child := os.fork():
                os.waitpid(child, 0)
                continue
            os.chdir(folder)
            try:
                reply = start(case)
            except BaseException as error:
                reply = {"refused": f"{type(error).__name__}: {error}"}
            print(json.dumps(reply), file=replies, flush=True)
            os._exit(0)


main()
