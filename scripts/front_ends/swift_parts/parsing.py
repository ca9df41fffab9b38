"""ms-swift's real command line and argument classes, on a CPU. `stand_in` holds what is replaced."""

import argparse
import dataclasses
import json
import os
import re
import shlex
import socket
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

from scripts.front_ends.case import Case
from scripts.front_ends.swift_parts.example_scripts import launcher_ranks

REQUIREMENTS = (
    *("transformers==5.16.1", "trl==0.29.1", "peft==0.20.0", "datasets<4.8.5", "modelscope", "addict"),
    *("aiohttp", "binpacking", "dacite", "json_repair", "requests", "fastapi", "uvicorn", "openai"),
    *("simplejson", "sortedcontainers", "matplotlib", "scipy", "msgspec"),
)
MODEL_CONFIG = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "dtype": "bfloat16"}
_SUBCOMMAND = re.compile(r"(?:.*/)?(sft|pt|rlhf)(\.py)?")
_KINDS = {"rm": "reward", "ppo": "reinforcement", "grpo": "reinforcement", "gkd": "other"}


def named(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def replace(path: str, value: Any = None) -> None:
    patch(path, value or MagicMock()).start()


def world() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def go_offline() -> None:
    offline = MagicMock(side_effect=OSError("the network is switched off"))
    patch.object(socket.socket, "connect", offline).start()
    replace("socket.getaddrinfo", offline)


def stand_in() -> None:
    """Replace the model's files, the files that a job names, and the GPUs."""
    folder = Path(tempfile.gettempdir(), "cfgx-front-ends", "model")
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(MODEL_CONFIG))
    named("transformers.AutoConfig").from_pretrained(folder)
    named("swift.pipelines.base.SwiftPipeline")
    base = "swift.arguments.base_args.base_args"
    for module in ("swift.model.model_meta", base):
        replace(f"{module}.safe_snapshot_download", lambda *_, **__: str(folder))
    for name in ("BaseArguments._check_is_adapter", "import_external_file", "set_device"):
        replace(f"{base}.{name}")
    replace("swift.model.model_meta.get_matched_model_types", lambda _: ["qwen2"])
    patch.object(named("swift.model.MODEL_MAPPING")["qwen2"], "template", "qwen").start()
    replace("swift.hub.hub.MSHub.try_login")
    replace("os.makedirs")
    replace("swift.utils.get_device_count", lambda: int(os.environ["GPU_COUNT"]))


def actions(cls: type) -> dict[str, argparse.Action]:
    with named("swift.utils.utils._patch_get_type_hints")():
        parser = named("transformers.HfArgumentParser")([cls])
    return {field.name: parser._option_string_actions[f"--{field.name}"] for field in _given(cls)}


def _given(cls: type) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(cls) if field.init]


def table_of(classes: Mapping[str, type], under: Mapping[str, argparse.Action]) -> dict[str, Any]:
    """`under` are the arguments of the program under it, which count only where the default differs."""
    parsers = {command: actions(cls) for command, cls in classes.items()}
    defaults = {
        command: {
            name: action.default
            for name, action in parser.items()
            if name not in under or under[name].default != action.default
        }
        for command, parser in parsers.items()
    }
    own = {name: each for parser in parsers.values() for name, each in parser.items() if name not in under}
    usual = defaults.pop("sft")
    return {
        "release": named("swift.__version__"),
        "defaults": usual,
        "choices": {name: list(each.choices) for name, each in own.items() if each.choices},
        "commands": {
            command: {name: value for name, value in found.items() if usual.get(name, ...) != value}
            for command, found in defaults.items()
        },
    }


def model_stems() -> dict[str, list[str]]:
    """How the names begin of the registered models that are multimodal, or have a task of their own."""
    names: dict[str, set[str]] = {"multimodal": set(), "own task": set(), "text": set()}
    for meta in named("swift.model.MODEL_MAPPING").values():
        models = [model for group in meta.model_groups for model in group.models]
        ids = filter(None, (each for model in models for each in (model.ms_model_id, model.hf_model_id)))
        found = {each.rpartition("/")[2].lower() for each in ids}
        names["multimodal" if meta.is_multimodal else "text"] |= found
        if meta.is_reward or meta.task_type not in (None, "causal_lm"):
            names["own task"] |= found

    def without_size(name: str) -> str:
        stem = re.sub(r"[-_][ae]?[\d._]+b\b.*", "", name)
        return name if any(each.startswith(stem) for each in names["text"]) else stem

    stems = {"multimodal": set(map(without_size, names["multimodal"])), "own task": names["own task"]}
    return {
        kind: sorted(stem for stem in found if not stem.startswith(tuple(found - {stem})))
        for kind, found in stems.items()
    }


def parsed(case: Case, classes: Mapping[str, type]) -> Any:
    """The arguments as the first rank has them, after the real command has expanded a file of them."""
    main = import_module("swift.cli.main")
    if not case.command:
        raise ValueError("the script has no single command that is complete without its cluster")
    at, match = next((at, m) for at, word in enumerate(case.command) if (m := _SUBCOMMAND.fullmatch(word)))
    argv = list(case.command[at + 1 :])
    if match[2]:
        nodes, each = launcher_ranks(case.command[:at])
    else:
        main.parse_yaml_args(argv)
        words = main.get_torchrun_args() or []
        options = dict(zip(words[::2], words[1::2], strict=True))
        nodes, each = (int(options.get(name, 1)) for name in ("--nnodes", "--nproc_per_node"))
    if match[2] or words:
        ranks = {"WORLD_SIZE": nodes * each, "LOCAL_WORLD_SIZE": each, "RANK": 0, "LOCAL_RANK": 0}
        os.environ.update({name: str(count) for name, count in ranks.items()})
    visible = case.environment.get("CUDA_VISIBLE_DEVICES")
    os.environ["GPU_COUNT"] = str(visible.count(",") + 1 if visible else each)
    replace("argparse.ArgumentParser.error", _refuse)
    pipeline = MagicMock(args_class=classes[match[1]])
    return named("swift.pipelines.base.SwiftPipeline")._parse_args(pipeline, argv)


def _refuse(_: argparse.ArgumentParser, message: str) -> None:
    raise SystemExit(message)


def objective(args: Any) -> dict[str, Any]:
    method = getattr(args, "rlhf_type", None)
    by_task = "next-token" if args.task_type == "causal_lm" else "other"
    values = {"objective.kind": _KINDS.get(method, "preference") if method else by_task}
    frozen = args.freeze_parameters or args.freeze_parameters_ratio or args.freeze_parameters_regex
    if args.tuner_type == "full":
        return values | {"objective.trained": "some" if frozen else "all"}
    values["objective.trained"] = "adapters"
    if args.tuner_type == "lora":
        values["objective.lora_rank"] = args.lora_rank
        values |= {} if args.target_regex else {"objective.lora_targets": sorted(args.target_modules)}
    return values | ({"objective.base_bits": args.quant_bits} if args.quant_method else {})


def case(name: str, line: str, files: Mapping[str, str] | None = None) -> Case:
    """One of the tests' jobs, with a model and a data set unless it names or leaves out its own."""
    words = shlex.split(line)
    variables = dict(word.split("=") for word in words if re.match(r"[A-Z_]+=", word))
    usual = {"--model": "Qwen/Qwen2.5-7B", "--dataset": "tickets.jsonl", "--torch_dtype": "bfloat16"}
    missing = [flag for flag in usual if flag not in words and name != f"no {flag[2:]}"]
    added = [word for flag in missing for word in (flag, usual[flag])]
    return Case(name, [*words[len(variables) :], *added], files or {}, variables)
