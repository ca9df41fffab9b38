"""LLaMA-Factory's launcher and argument parsers.

Four things stand in for a GPU machine: the count of devices, their support for bf16, the Trainer's answer on
whether torchrun started it, and the checks that optional packages such as GaLore are installed.
"""

import dataclasses
import enum
import json
import os
import re
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from scripts.front_ends.case import Case
from scripts.front_ends.llamafactory_cases import CASES

__all__ = ["CASES"]

REQUIREMENTS = (
    "transformers==5.8.0",
    "accelerate==1.11.0",
    "datasets==4.0.0",
    "peft==0.18.1",
    "trl==0.24.0",
    "omegaconf",
    "torchdata",
    "requests",
)
SOURCE = "src"
_KINDS = {"pt": "next-token", "sft": "next-token", "rm": "reward", "ppo": "reinforcement"}
_TRAINED = {"full": "all", "freeze": "some", "lora": "adapters", "oft": "adapters"}


def _defaults(*classes: type, prefix: str = "") -> dict[str, Any]:
    found = {}
    for field in (field for each in classes for field in dataclasses.fields(each) if field.init):
        value = None if field.default is dataclasses.MISSING else field.default
        found[prefix + field.name] = value.value if isinstance(value, enum.Enum) else value
    return found


def _choices(*classes: type) -> dict[str, list[Any]]:
    hints = {field.name: field.type for each in classes for field in dataclasses.fields(each)}
    literals = (name for name, hint in hints.items() if typing.get_origin(hint) is typing.Literal)
    return {name: list(typing.get_args(hints[name])) for name in literals}


def table(checkout: Path) -> dict[str, Any]:
    sys.modules["kernels"] = None  # the borrowed release is too new for this Transformers
    import deepspeed  # noqa: F401  (once for all cases)
    from llamafactory.extras.env import VERSION
    from llamafactory.hparams import parser
    from llamafactory.v1 import config
    from llamafactory.v1.plugins.model_plugins import peft, quantization
    from llamafactory.v1.plugins.trainer_plugins.distributed import interface
    from transformers import Seq2SeqTrainingArguments, TrainingArguments

    sys.modules["torchaudio"] = ModuleType(
        "torchaudio"
    )  # the templates import it, and parsing does not use it
    sys.modules["torchaudio"].__spec__ = ModuleSpec("torchaudio", None)
    from llamafactory.data.template import TEMPLATES

    stock = _defaults(TrainingArguments)
    ours = _defaults(Seq2SeqTrainingArguments, *parser._TRAIN_ARGS)
    v1 = _defaults(
        config.ModelArguments, config.DataArguments, config.TrainingArguments, config.SampleArguments
    )
    v1 |= {"output_dir": None}  # a random name
    v1 |= _defaults(peft.LoraParams, peft.FreezeParams, prefix="peft_config.")
    v1 |= _defaults(quantization.BnbParams, prefix="quant_config.")
    v1 |= _defaults(interface.FSDPTurboParams, interface.DeepSpeedParams, prefix="dist_config.")
    v1 |= {name: None for name in v1 if name.endswith(".name")}
    multimodal = filter(_is_multimodal, TEMPLATES)
    return {
        "release": VERSION,
        "defaults": {
            name: value for name, value in ours.items() if name not in stock or stock[name] != value
        },
        "choices": _choices(*parser._TRAIN_ARGS),
        "commands": {"megatron": _defaults(parser.MegatronBridgeArguments), "v1": v1},
        "presets": {"template": {name: {"multimodal": True} for name in multimodal}},
    }


def examples(checkout: Path) -> Iterator[Case]:
    """Each YAML that trains, on 8 GPUs, and the one script that gives flags."""
    for path in sorted(checkout.glob("examples/**/*.yaml")):
        name, text = str(path.relative_to(checkout)), path.read_text()
        if not re.search(r"(?m)^(?:do_train: true|train_dataset:)", text):
            continue
        environment = {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}
        if re.search(r"layerwise: true|use_badam: true", text):  # these run on one GPU only
            environment = {"CUDA_VISIBLE_DEVICES": "0"}
        switches = {"/v1/": "V1", "/megatron/": "MCA", "/megatron_bridge/": "MEGATRON_BRIDGE", "_ray.": "RAY"}
        environment |= {f"USE_{switch}": "1" for part, switch in switches.items() if part in name}
        subcommand = "dpo" if "/v1/" in name and "dpo" in name else "train"
        yield Case(name, ["llamafactory-cli", subcommand, name], environment=environment)
    script = "examples/train_lora/qwen3_lora_sft.sh"
    command = (checkout / script).read_text().partition("llamafactory-cli")[2].replace("\\", "").split()
    yield Case(script, ["llamafactory-cli", *command], world_size=8, path=script)


def parse(case: Case) -> dict[str, Any]:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    listed = case.environment.get("CUDA_VISIBLE_DEVICES")
    devices = len(listed.split(",")) if listed else case.world_size or 1
    is_v1 = "USE_V1" in case.environment
    if case.command[0] == "deepspeed":  # deepspeed --num_gpus N SCRIPT ARGUMENTS
        world, arguments = int(case.command[2]), ["--local_rank=0", *case.command[4:]]
    else:
        world, arguments = _ranks_of_torchrun(case, devices), list(case.command[2:])
    sys.argv = ["train.py", *arguments]
    return _parse_v1(world or 1, case.command[1]) if is_v1 else _parse(world)


def _ranks_of_torchrun(case: Case, devices: int) -> int | None:
    """What the real launcher asks torchrun for; None where it trains in its own process."""
    from llamafactory import cli, launcher
    from llamafactory.extras import misc
    from llamafactory.v1.accelerator import helper

    started: list[str] = []
    misc.get_device_count = helper.get_device_count = lambda: devices
    launcher.subprocess.run = lambda words, **_: started.extend(words) or sys.exit()
    sys.modules["llamafactory.train.tuner"] = SimpleNamespace(run_exp=sys.exit)
    sys.modules["llamafactory.v1.trainers.sft_trainer"] = SimpleNamespace(run_sft=sys.exit)
    sys.argv = list(case.command)
    os.environ["MASTER_PORT"] = "29500"
    with suppress(SystemExit):
        cli.main()
    options = dict(zip((word.replace("_", "-") for word in started), started[1:], strict=False))
    return int(options["--nnodes"]) * int(options["--nproc-per-node"]) if started else None


def _parse(world: int | None) -> dict[str, Any]:
    import torch
    from llamafactory.hparams import parser
    from transformers import training_args as library

    if os.environ.get("USE_MCA"):
        import mcore_adapter  # noqa: F401  (LLaMA-Factory asks for it on import, which was before this case)
    if os.environ.get("USE_RAY"):
        world = parser.get_ray_args().ray_num_workers
    library.is_torch_bf16_gpu_available = parser.is_torch_bf16_gpu_available = lambda: True
    parser.check_version = lambda *_, **__: None
    mode = library.ParallelMode.DISTRIBUTED if world else library.ParallelMode.NOT_PARALLEL
    library.TrainingArguments.parallel_mode = mode
    library.TrainingArguments.world_size = world = world or 1
    model, data, args, tuning, _ = parser.get_train_args()
    engine = args.hf_deepspeed_config.config if args.deepspeed else {}
    zero = engine.get("zero_optimization", {})
    own_optimizer = tuning.use_galore or tuning.use_apollo or tuning.use_badam or tuning.use_muon
    values = {
        "parallel.world": world,
        "batch.micro": args.per_device_train_batch_size,
        "batch.accumulation": args.gradient_accumulation_steps,
        "batch.global": args.per_device_train_batch_size * args.gradient_accumulation_steps * world,
        "precision.dtype": {torch.bfloat16: "bf16", torch.float16: "fp16", None: "fp32"}[model.compute_dtype],
        "precision.fp8": args.fp8,
        "sharding.stage": 3 if "full_shard" in args.fsdp else zero.get("stage", 0),
        "offload.optimizer": zero.get("offload_optimizer", {}).get("device", "none"),
        "recompute.mode": "none"
        if model.disable_gradient_checkpointing and not args.gradient_checkpointing
        else "full",
        "optimizer.lr": args.learning_rate,
        "optimizer.weight_decay": args.weight_decay,
        "optimizer.beta1": args.adam_beta1,
        "optimizer.beta2": args.adam_beta2,
        "optimizer.eps": args.adam_epsilon,
        "optimizer.clip_norm": args.max_grad_norm,
        "run.seed": args.seed,
        # A packed conversation is padded to one token more, which the parser took off.
        "model.sequence": data.cutoff_len + (data.packing and tuning.stage == "sft"),
        "objective.kind": _KINDS.get(tuning.stage, "preference"),
        "objective.base_bits": model.quantization_bit,
    }
    values |= {"run.steps": args.max_steps} if args.max_steps > 0 else {"run.epochs": args.num_train_epochs}
    if args.optim.value.startswith("adamw_torch") and not own_optimizer and not tuning.use_adam_mini:
        values["optimizer.name"] = "adam"
    if args.lr_scheduler_type.value in ("linear", "cosine", "constant"):
        values["schedule.decay"] = args.lr_scheduler_type.value
    if args.max_steps > 0 and (warmup := args.get_warmup_steps(args.max_steps)):
        values["schedule.warmup_end"] = warmup
    if tuning.finetuning_type != "full" or not _is_multimodal(data.template):  # the model decides that case
        values["objective.trained"] = _TRAINED[tuning.finetuning_type]
    if tuning.finetuning_type == "lora":
        values |= _lora(tuning.lora_rank, tuning.lora_target)
    return values


def _is_multimodal(template: str) -> bool:
    from llamafactory.data.mm_plugin import BasePlugin
    from llamafactory.data.template import TEMPLATES

    return template in TEMPLATES and type(TEMPLATES[template].mm_plugin) is not BasePlugin


def _lora(rank: int, targets: list[str]) -> dict[str, Any]:
    names = ["all-linear"] if targets == ["all"] else sorted(targets)
    return {"objective.lora_rank": rank, "objective.lora_targets": names}


def _parse_v1(world: int, subcommand: str) -> dict[str, Any]:
    from llamafactory.v1.config import get_args
    from llamafactory.v1.plugins.model_plugins.peft import LoraParams

    model, _, args, _ = get_args()
    engine, tuning = args.dist_config or {}, model.peft_config or {"name": "full"}
    values = {
        "parallel.world": world,
        "parallel.context": args.cp_size,
        "batch.micro": args.micro_batch_size,
        "batch.global": args.global_batch_size or args.micro_batch_size * world // args.cp_size,
        "recompute.mode": "full" if args.enable_activation_checkpointing else "none",
        "optimizer.lr": args.learning_rate,
        "optimizer.clip_norm": args.max_grad_norm,
        "run.seed": args.seed,
        "model.sequence": args.cutoff_len,
        "objective.kind": _KINDS.get(subcommand.replace("train", "sft"), "preference"),
        "objective.trained": _TRAINED[tuning["name"]],
        "objective.base_bits": (model.quant_config or {}).get("quantization_bit"),
    }
    values |= {"run.steps": args.max_steps} if args.max_steps else {"run.epochs": args.num_train_epochs}
    if engine.get("name") == "deepspeed":
        values["sharding.stage"] = json.loads(Path(engine["config_file"]).read_text())["zero_optimization"][
            "stage"
        ]
    elif engine:
        values["sharding.stage"] = 3 if engine.get("reshard_after_forward", True) else 2
        values["precision.dtype"] = "bf16" if args.bf16 else "fp32"
    if tuning["name"] == "lora":
        lora = LoraParams(**tuning)
        targets = lora.target_modules
        values |= _lora(lora.r, [targets] if isinstance(targets, str) else targets)
    return values
