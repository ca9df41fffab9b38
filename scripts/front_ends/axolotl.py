"""axolotl: each job goes through its own command, `load_cfg`, trainer builder and scheduler.

`_stand_in` holds all that is replaced. The builder stops once it has the Trainer's arguments.
"""

import enum
import json
import os
import pkgutil
import sys
import types
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from scripts.front_ends.case import Case
from scripts.front_ends.trainer_values import stand_in_for_gpus, trainer_values

_PACKAGES = (
    "transformers==5.14.1 accelerate==1.13.0 datasets==4.8.4 peft==0.19.1 trl==1.8.0 kernels==0.15.2 "
    "pydantic==2.12.5 bitsandbytes==0.49.1 torchao==0.17.0 liger-kernel==0.8.0 mistral-common==1.11.5 "
    "axolotl-contribs-mit==0.0.6 axolotl-contribs-lgpl==0.0.7 evaluate==0.4.1 posthog==6.7.11 addict art "
    "colorama fire numba nvidia-ml-py python-dotenv requests scipy sentencepiece wandb"
)
REQUIREMENTS = tuple(_PACKAGES.split())
SOURCE = "src"
_STEPS = 100_000
"""Stands for the number of steps that the data gives."""


class _BuiltError(Exception):
    """Carries the Trainer's arguments out of the builder."""


def table(checkout: Path) -> dict[str, Any]:
    os.environ.update(AXOLOTL_DO_NOT_TRACK="1", WANDB_MODE="disabled")
    from axolotl import integrations
    from axolotl.cli.args import TrainerCliArgs
    from axolotl.utils.schemas.config import AxolotlInputConfig
    from axolotl.utils.schemas.enums import CustomSupportedOptimizers
    from pydantic import BaseModel

    for name in ("cli.main", "cli.config", "core.builders", "core.trainers.grpo"):
        import_module(f"axolotl.{name}")
    import_module("deepspeed")
    models = [AxolotlInputConfig]
    for plugin in pkgutil.iter_modules(integrations.__path__):
        if Path(integrations.__path__[0], plugin.name, "args.py").exists():
            try:
                module = import_module(f"axolotl.integrations.{plugin.name}.args")
            except ImportError as error:
                print(f"the plugin {plugin.name} is left out: {error}")
                continue
            classes = [each for name, each in vars(module).items() if name.endswith("Args")]
            models += [each for each in classes if issubclass(each, BaseModel)]
    defaults = {name: each.default for name, each in TrainerCliArgs.__dataclass_fields__.items()}
    for model in reversed(models):
        for name, field in model.model_fields.items():
            value = field.default.value if isinstance(field.default, enum.Enum) else field.default
            plain = value if isinstance(value, bool | int | float | str) else None
            defaults |= dict.fromkeys((name, field.alias or name), plain)
    return {
        "release": (checkout / "VERSION").read_text().strip(),
        "defaults": dict(sorted(defaults.items())),
        "choices": {"optimizer": [each.value for each in CustomSupportedOptimizers]},
    }


def examples(checkout: Path) -> list[Case]:
    paths = sorted(str(path.relative_to(checkout)) for path in checkout.glob("examples/**/*.y*ml"))
    jobs = [path for path in paths if "base_model:" in (checkout / path).read_text()]
    return [Case(path, ["axolotl", "train", path], world_size=8) for path in jobs]


def _stand_in(world: int) -> None:
    """An H100 for each rank, a Llama config for the model's, and no process group or log file."""
    import torch
    from axolotl.cli import config as loading
    from axolotl.core.builders import base
    from axolotl.utils import config, trainer
    from axolotl.utils.schemas import config as schema
    from transformers import LlamaConfig

    stand_in_for_gpus(world)
    os.environ["WORLD_SIZE"] = str(world)
    gpu = {"bf16": True, "fp8": True, "tf32": True, "compute_capability": "sm_90", "n_gpu": world}
    loading.gpu_capabilities = lambda: (gpu, {"torch_version": torch.__version__.partition("+")[0]})
    config.is_torch_bf16_gpu_available = trainer.is_torch_bf16_gpu_available = lambda: True
    schema.is_fp8_available = trainer.check_cuda_p2p_ib_support = lambda: True
    config.load_model_config = lambda cfg: LlamaConfig()
    config.log_gpu_memory_usage = loading.prepare_debug_log = trainer.setup_deepspeed_env = MagicMock()
    base.build_parallelism_config = lambda cfg: (None, None)
    sys.modules["ring_flash_attn"] = types.ModuleType("ring_flash_attn")


def _through_the_command(words: list[str]) -> tuple[int | None, list[str]]:
    """The number of processes that is asked for, and the arguments of axolotl.cli.train."""
    from accelerate.commands.launch import launch_command_parser
    from axolotl.cli import main
    from torch.distributed.run import parse_args

    if words[0] == "axolotl":
        started: list[list[str]] = []
        os.execvpe = lambda program, command, environment: started.append(command)  # type: ignore[assignment]
        main.train.main(words[2:], standalone_mode=False)
        words = started[0]
    if words[0] == "torchrun":
        options = parse_args(words[1:])
        return int(options.nnodes) * int(options.nproc_per_node), options.training_script_args
    options = launch_command_parser().parse_args(words[2:])
    return options.num_processes, options.training_script_args


def _trainer_arguments(cfg: Any) -> Any:
    from axolotl.core.builders import HFCausalTrainerBuilder, HFRLTrainerBuilder

    def stop(arguments: Any) -> None:
        raise _BuiltError(arguments)

    if cfg.rl:
        steps = None if cfg.rl in ("grpo", "ebft") else _STEPS
        return HFRLTrainerBuilder(cfg, MagicMock(), MagicMock())._build_training_arguments(steps)[0]
    builder = HFCausalTrainerBuilder(cfg, MagicMock(), MagicMock())
    builder.hook_post_create_training_args = stop
    try:
        builder.build(min(_STEPS, cfg.max_steps or _STEPS))
    except _BuiltError as built:
        return built.args[0]


def _schedule(arguments: Any, cfg: Any) -> dict[str, Any]:
    """From the learning rates of its real scheduler, where the data does not decide them."""
    import torch
    from axolotl.core.trainers.mixins import SchedulerMixin

    trainer = object.__new__(SchedulerMixin)
    trainer.args, trainer.lr_scheduler = arguments, None
    trainer.optimizer = torch.optim.SGD([torch.zeros(1)], lr=arguments.learning_rate)
    scheduler, rates = trainer.create_scheduler(cfg.max_steps), []
    for _ in range(cfg.max_steps + 1):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        scheduler.step()
    peak = rates.index(max(rates))
    found: dict[str, Any] = {"schedule.warmup_end": peak or None}
    if rates[-1] < rates[peak]:
        found |= {"schedule.min_lr": rates[-1], "schedule.decay_end": rates.index(rates[-1], peak)}
    return found


def _engine(arguments: Any, cfg: Any) -> dict[str, Any]:
    import torch
    from accelerate import FullyShardedDataParallelPlugin

    if cfg.deepspeed:
        zero = cfg.deepspeed["zero_optimization"]
        return {"sharding.stage": zero["stage"]}
    if not arguments.fsdp:
        return {"sharding.stage": 0}
    plugin = FullyShardedDataParallelPlugin(
        **arguments.fsdp_plugin_args | {"sync_module_states": False, "cpu_ram_efficient_loading": False}
    )
    offload = plugin.cpu_offload
    offloads = isinstance(offload, torch.distributed.fsdp.CPUOffloadPolicy) or getattr(
        offload, "offload_params", False
    )
    strategy = getattr(plugin.reshard_after_forward, "name", plugin.reshard_after_forward)
    return {
        "sharding.stage": {True: 3, "FULL_SHARD": 3, False: 2, "SHARD_GRAD_OP": 2}[strategy],
        "offload.parameters": "cpu" if offloads else "none",
    } | ({"recompute.mode": "full"} if plugin.activation_checkpointing else {})


def parse(case: Case) -> dict[str, Any]:
    import fire
    from axolotl.cli.config import load_cfg

    processes, words = _through_the_command(list(case.command))
    world = case.world_size or processes or 1
    _stand_in(world)
    loaded = []
    fire.Fire(lambda config, **flags: loaded.append(load_cfg(config, **flags)), words)
    cfg = loaded[0]
    arguments = _trainer_arguments(cfg)
    left_out = {"max_steps"} if not cfg.max_steps else set()
    if cfg.activation_offloading:  # its model loader turns recompute on, and not the Trainer
        left_out.add("gradient_checkpointing")
    values = trainer_values(arguments, left_out) | _engine(arguments, cfg)
    if not cfg.max_steps:
        values["run.epochs"] = arguments.num_train_epochs
    elif cfg.warmup_steps is not None or cfg.streaming or cfg.pretraining_dataset:
        values |= _schedule(arguments, cfg)
    if not cfg.max_steps and cfg.warmup_steps:
        values["schedule.warmup_end"] = arguments.warmup_steps
    shared = cfg.tensor_parallel_size * cfg.context_parallel_size
    values |= {
        "batch.global": arguments.train_batch_size * arguments.gradient_accumulation_steps * world // shared,
        "parallel.tensor": cfg.tensor_parallel_size,
        "parallel.context": cfg.context_parallel_size,
        "model.sequence": cfg.sequence_len,
        "objective.lora_rank": cfg.lora_r if cfg.adapter else None,
        "objective.base_bits": 4 if cfg.load_in_4bit else 8 if cfg.load_in_8bit else None,
    }
    return values


_BASE = {
    "base_model": "acme/base",
    "datasets": [{"path": "notes.jsonl", "type": "completion"}],
    "learning_rate": "2e-5",
    "micro_batch_size": 2,
    "gradient_accumulation_steps": 4,
}
_TRAIN = "axolotl train job.yml --num-processes 4"
_ZERO = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": "auto"}, "gradient_clipping": "auto"}


def _case(name: str, command: str = _TRAIN, without: str = "", **keys: Any) -> Case:
    lines = [f"{key}: {json.dumps(value)}\n" for key, value in (_BASE | keys).items() if key != without]
    files = {"job.yml": "".join(lines)}
    return Case(
        name, command.split(), files | ({"ds.json": json.dumps(_ZERO)} if "deepspeed" in keys else {})
    )


_STEPPED = {"max_steps": 200, "warmup_steps": 10}
_STREAMED = {"max_steps": 215, "streaming": True}
_FSDP2 = {"fsdp_version": 2, "fsdp_config": {"reshard_after_forward": True}}
_QLORA = {"adapter": "qlora", "lora_r": 8, "load_in_4bit": True}
_GRPO = {"rl": "grpo", "datasets": [{"path": "notes.jsonl", "type": "chat_template"}]}
CASES = [
    _case("defaults"),
    _case("the Trainer's names are ignored", per_device_train_batch_size=7, lr_scheduler_type="linear"),
    _case(
        "empty keys", bf16=None, lr_scheduler=None, weight_decay=None, adapter=None, lora_r=8, deepspeed=None
    ),
    _case("fp16 beats auto", fp16=True),
    _case("bf16 beats fp16", bf16=True, fp16=True),
    _case("bfloat16", bf16=False, bfloat16=True),
    _case("batch_size leaves the accumulation", without="gradient_accumulation_steps", batch_size=8),
    _case("batch_size gives an empty accumulation", gradient_accumulation_steps=None, batch_size=8),
    _case("one warm-up step becomes two", max_steps=200, warmup_steps=1),
    _case("the warm-up ratio rounds down", **_STREAMED, warmup_ratio=0.1),
    _case("default warm-up", **_STREAMED),
    _case("cosine floor", **_STEPPED, cosine_min_lr_ratio=0.1),
    _case("cosine floor held", **_STEPPED, cosine_min_lr_ratio=0.1, cosine_constant_lr_ratio=0.8),
    _case("linear has no floor", **_STEPPED, lr_scheduler="linear", cosine_min_lr_ratio=0.1),
    _case("qlora", **_QLORA, gradient_checkpointing=True),
    _case("deepspeed", deepspeed="ds.json", max_grad_norm=0.5),
    _case("fsdp2", fsdp_version=2, fsdp_config={"offload_params": True, "activation_checkpointing": True}),
    _case("fsdp2 without resharding", fsdp_config={"fsdp_version": 2, "fsdp_reshard_after_forward": False}),
    _case("context parallel", **_FSDP2, context_parallel_size=2, flash_attention=True),
    _case(
        "overrides",
        f"{_TRAIN} --learning-rate 1e-4 --micro-batch-size=3 --no-load-in-4bit",
        load_in_4bit=True,
    ),
    _case("an underscore is the launcher's", f"{_TRAIN} --gradient_accumulation_steps 16"),
    _case("an underscore that the launcher lacks", f"{_TRAIN} --learning_rate 1e-4"),
    _case("strict", f"{_TRAIN} --weight-decay 0.1 --learning-rate 1e-4", strict=True),
    _case("torchrun", "axolotl train --launcher torchrun job.yml -- --nnodes 2 --nproc_per_node 3"),
    _case(
        "module", "accelerate launch --num_processes 2 -m axolotl.cli.train job.yml --sequence_len=99 --fp16"
    ),
    _case("generations fit", **_GRPO, trl={"num_generations": 2}),
    _case("generations by a flag", f"{_TRAIN} --trl.num-generations 3", **_GRPO, trl={"num_generations": 2}),
    _case("one generation", **_GRPO, trl={"num_generations": 1}),
    _case("kto with its columns", rl="kto", remove_unused_columns=False),
    _case("kto without its columns", rl="kto"),
    _case("no learning rate", without="learning_rate"),
    _case("no data", without="datasets"),
    _case("one size", without="gradient_accumulation_steps"),
    _case("a share as warmup_steps", warmup_steps=0.1),
    _case("nothing to evaluate", val_set_size=0, eval_steps=10),
    _case("8-bit Adam with FSDP2", **_FSDP2, optimizer="adamw_bnb_8bit"),
    _case("torchao's Adam with FSDP2", **_FSDP2, optimizer="adamw_torch_8bit"),
    _case(
        "packed rows with context parallel",
        context_parallel_size=2,
        flash_attention=True,
        sample_packing=True,
    ),
    *(
        _case(" with ".join(keys), **keys)
        for keys in (
            {"batch_size": 8},
            {"warmup_ratio": 0.1, "warmup_steps": 5},
            {"saves_per_epoch": 1, "save_steps": 5},
            {"evals_per_epoch": 1, "eval_steps": 5},
            {"save_steps": 5, "save_strategy": "epoch"},
            {"eval_steps": 5, "eval_strategy": "epoch"},
            {"evals_per_epoch": 1, "eval_strategy": "no"},
            {"val_set_size": 0.1, "test_datasets": _BASE["datasets"]},
            {"val_set_size": 0.1, "pretraining_dataset": [{"path": "web"}], "max_steps": 9},
            {"val_set_size": 0.1, **_STREAMED},
            {"sample_packing": True, "rl": "dpo"},
            {"warmup_ratio": 0.1, "rl": "simpo"},
            {"fsdp": ["full_shard"], "deepspeed": "ds.json"},
            {"deepspeed": "ds.json", "optimizer": "muon"},
            {"deepspeed": "ds.json", "relora": True, "jagged_restart_steps": 9, "adapter": "lora"},
            {"load_in_8bit": True, **_QLORA},
            {"loraplus_lr_ratio": 4, "lr_groups": [{"name": "a", "modules": ["b"], "lr": 0.1}]},
            {"lora_dropout": 0.1, "lora_target_parameters": ["experts"], "adapter": "lora"},
            {"flash_attention": True, "attn_implementation": "sdpa"},
            {"dataset_exact_deduplication": True, **_STREAMED},
            {"load_in_4bit": True},
            {"load_in_8bit": True},
            {"adapter": "qlora"},
            {"pretraining_dataset": [{"path": "web"}]},
            {"streaming": True},
            {"activation_offloading": True},
            {"early_stopping_patience": 3, "save_steps": 5},
            {"early_stopping_patience": 3, "eval_steps": 5},
            {"relora": True, "adapter": "lora"},
            {"deepcompile": True},
            {"chat_template": "jinja"},
        )
    ),
]
