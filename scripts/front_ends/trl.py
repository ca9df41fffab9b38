"""TRL: its config classes in each release, and its own `trl` command and parser on each example.

Stood in for: a GPU's support of bf16, the number of ranks, and the start of the processes. An example
script is never run: its parser is built from the classes that its text names, and its constructor is called
with the keywords that are literals.
"""

import ast
import dataclasses
import os
import re
import shlex
import subprocess
import sys
import types
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from scripts.front_ends.case import Case
from scripts.front_ends.trainer_values import stand_in_for_gpus, trainer_values

REQUIREMENTS = (
    "transformers==5.14.1",
    "accelerate==1.13.0",
    "datasets==4.8.4",
    "peft==0.19.1",
    "kernels==0.15.2",
)
SOURCE = "."
_SAMPLED = (
    "0.9.6 0.10.1 0.11.4 0.12.2 0.13.0 0.14.0 0.15.2 0.16.1 0.17.0 0.18.2 0.19.1 0.20.0 0.21.0 0.22.2 0.23.1 "
    "0.24.0 0.25.1 0.26.2 0.27.2 0.28.0 0.29.1 1.0.0 1.4.0 1.8.0 1.21.0"
)
RELEASES = _SAMPLED.split()
COMMANDS = ("sft", "dpo", "grpo", "kto", "reward", "rloo")
_COMMON = ("ModelConfig", "ScriptArguments", "DatasetMixtureConfig")
_SEQUENCE = ("max_length", "max_seq_length")


class _Package(types.ModuleType):
    """A package whose __init__.py is not run. It offers only its config class."""

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("Config"):
            raise AttributeError(name)
        return getattr(import_module(f"{self.__name__}.{self.__name__.rpartition('.')[2]}_config"), name)


def _classes(package: Path) -> dict[str, Any]:
    """The config classes of the package in this folder, imported without the trainers beside them."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "trl"]:
        del sys.modules[name]
    paths = [*package.glob("trainer/*_config.py"), *package.glob("experimental/*/*_config.py")]
    paths += package.glob("scripts/utils.py")
    found = {}
    for path in sorted(paths):
        parts = path.relative_to(package.parent).with_suffix("").parts
        for depth in range(1, len(parts)):
            stub = sys.modules.setdefault(".".join(parts[:depth]), _Package(".".join(parts[:depth])))
            stub.__path__ = [str(package.parent.joinpath(*parts[:depth]))]
    for path in sorted(paths):
        try:
            module = import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
        except Exception as error:
            print(f"{path} is left out: {error!r}")
            continue
        for name, each in vars(module).items():
            if (
                isinstance(each, type)
                and each.__module__ == module.__name__
                and dataclasses.is_dataclass(each)
            ):
                found[name] = each
    return found


def _own_defaults(config: Any) -> dict[str, Any]:
    """The fields that TRL adds, and those of the Trainer that it gives another default."""
    from transformers import TrainingArguments

    stock = {field.name: field.default for field in dataclasses.fields(TrainingArguments)}
    own = {
        name
        for base in config.__mro__
        if base.__module__.startswith("trl")
        for name in vars(base).get("__annotations__", {})
    }
    found = {}
    for field in dataclasses.fields(config):
        value = field.default_factory() if callable(field.default_factory) else field.default
        if field.name in stock and field.name in ("bf16", "gradient_checkpointing") and value is None:
            value = True  # which __post_init__ makes of it; the cases hold that to the real class
        is_restated = field.name in stock and value in (None, stock[field.name])
        # The Trainer's default for the averaging has moved, so TRL's counts even where it is today's.
        if field.name in own and (not is_restated or field.name == "average_tokens_across_devices"):
            found[field.name] = value if isinstance(value, bool | int | float | str | list | dict) else None
    return found


def _defaults_of(package: Path) -> dict[str, dict[str, Any]]:
    from transformers import TrainingArguments

    classes = _classes(package)
    found = {
        "": {k: v for name in _COMMON if name in classes for k, v in _own_defaults(classes[name]).items()}
    }
    for name, config in classes.items():
        command = name.removesuffix("Config").lower()
        if issubclass(config, TrainingArguments) and not name.startswith("_"):
            own = _own_defaults(config)
            # Of an experimental trainer only the recipe is kept. The rest counts as the script's own.
            kept = (*_SEQUENCE, *TrainingArguments.__dataclass_fields__)
            found[command] = own if command in COMMANDS else {k: v for k, v in own.items() if k in kept}
    return found


def _preset(path: Path) -> dict[str, Any]:
    import yaml

    preset: dict[str, Any] = yaml.safe_load(path.read_text())
    # Without a distributed type Accelerate starts one process, whatever the count says.
    return preset | ({"num_processes": 1} if preset["distributed_type"] == "NO" else {})


def table(checkout: Path) -> dict[str, Any]:
    stand_in_for_gpus(1)
    by_release = {}
    for release in RELEASES:
        folder = Path(sys.prefix, "releases", release)
        if not folder.exists():
            install = [
                "uv",
                "pip",
                "install",
                "-q",
                "--python",
                sys.executable,
                "--no-deps",
                "--target",
                str(folder),
            ]
            subprocess.run([*install, f"trl=={release}"], check=True)
        by_release[release] = _defaults_of(folder / "trl")
    by_release[(checkout / "VERSION").read_text().strip()] = _defaults_of(checkout / "trl")
    by_release = dict(sorted(by_release.items(), key=lambda item: tuple(map(int, item[0].split(".")[:2]))))
    history: dict[str, dict[str, Any]] = {}
    parts = dict.fromkeys(part for each in by_release.values() for part in each)
    for part in parts:
        for name in dict.fromkeys(name for each in by_release.values() for name in each.get(part, {})):
            changes, last = {}, []
            for release, each in by_release.items():
                now = [each[part][name]] if name in each.get(part, {}) else []
                if now != last:
                    changes[release] = last = now
            if list(changes) != RELEASES[:1]:
                history.setdefault(part, {})[name] = changes
    for name in [name for name in sys.modules if name.partition(".")[0] == "trl"]:
        del sys.modules[name]
    for command in COMMANDS:
        import_module(f"trl.scripts.{command}").make_parser()
    latest, presets = by_release[RELEASES[-1]], sorted(checkout.glob("trl/accelerate_configs/*.yaml"))
    return {
        "release": RELEASES[-1],
        "defaults": latest[""],
        "choices": {"release": list(by_release)},
        "commands": {part: latest.get(part, {}) for part in parts if part},
        "presets": {"accelerate_config": {path.stem: _preset(path) for path in presets}},
        "history": history,
    }


def _commands_in(text: str) -> Iterator[list[str]]:
    for line in re.findall(
        r"(?m)^\s*((?:\w+=\S+ +)*(?:trl|accelerate launch|python) .*)", re.sub(r"\\\s*\n", " ", text)
    ):
        words = shlex.split(line, comments=True)
        yield words[next(at for at, word in enumerate(words) if "=" not in word) :]


def examples(checkout: Path) -> list[Case]:
    """Each training command that a script or a page of the docs shows."""
    found = {"trl sft --config examples/cli_configs/example_config.yaml --output_dir test-sft": "cli_configs"}
    scripts = sorted([*checkout.glob("examples/scripts/**/*.py"), *checkout.glob("trl/scripts/*.py")])
    for path in [*scripts, *sorted(checkout.glob("docs/source/*.md")), checkout / "README.md"]:
        for words in _commands_in(path.read_text()):
            script = next((word for word in words if word.endswith(".py")), "")
            trains = (checkout / script).is_file() and re.search(
                r"Trainer\(", (checkout / script).read_text()
            )
            if (trains or (words[0] == "trl" and words[1] in COMMANDS)) and not re.search(
                r"[$<{]|\.\.\.", " ".join(words)
            ):
                found.setdefault(shlex.join(words), str(path.relative_to(checkout)))
    return [
        Case(f"{place} #{at}", shlex.split(line), world_size=1 if line.startswith("python") else 8)
        for at, (line, place) in enumerate(found.items())
    ]


def _through_the_command(words: list[str]) -> tuple[Any, list[str]]:
    """What `accelerate launch` is given: its own options, and the script with its arguments."""
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from trl.cli import accelerate_launcher, main

    started: list[Any] = []
    if words[0] == "python":
        return None, words[1:]
    if words[0] == "trl":
        accelerate_launcher.launch_training_script.__kwdefaults__["launch_command_fn"] = started.append
        main(words[1:])
    else:
        started.append(launch_command_parser().parse_args(words[2:]))
    options = started[0]
    is_configured = options.config_file is not None
    launcher = _validate_launch_command(options)[0] if is_configured else options
    script = options.training_script
    return launcher, [
        import_module(script).__file__ if options.module else script,
        *options.training_script_args,
    ]


def _of_script(path: str, arguments: list[str]) -> tuple[Any, Any, set[str]]:
    """The config and the model's arguments, and the fields that the script's own code decides."""
    from transformers import HfArgumentParser, TrainingArguments

    tree = ast.parse(Path(path).read_text())
    nodes, names = list(ast.walk(tree)), {"dataclass": dataclasses.dataclass, "field": dataclasses.field}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and re.match(r"trl\b|typing", node.module or ""):
            wanted = [
                each.name
                for each in node.names
                if re.search(r"Config$|Arguments$|Parser|^[A-Z][a-z]+$", each.name)
            ]
            names |= {name: getattr(import_module(str(node.module)), name) for name in wanted}
    for node in tree.body:  # only the declarations of its own arguments
        if isinstance(node, ast.ClassDef) and "dataclass" in map(ast.unparse, node.decorator_list):
            node.body = [each for each in node.body if isinstance(each, ast.AnnAssign)] or node.body[:1]
            exec(compile(ast.Module([node], []), path, "exec"), names | {"__name__": __name__}, names)
    is_config = {k for k, v in names.items() if isinstance(v, type) and issubclass(v, TrainingArguments)}
    decided = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) in is_config:
            literals = {
                each.arg: each.value.value for each in node.keywords if isinstance(each.value, ast.Constant)
            }
            if any(each.arg is None for each in node.keywords):
                raise NotImplementedError("its keywords come from code")
            decided |= {str(each.arg) for each in node.keywords if each.arg not in literals}
            return names[ast.unparse(node.func)](**literals), None, decided
    listed = next(
        node.elts
        for node in nodes
        if isinstance(node, ast.Tuple | ast.List) and is_config & set(map(ast.unparse, node.elts))
    )
    classes = [names[ast.unparse(each)] for each in listed]
    if "TrlParser" in names:
        is_strict = "fail_with_unknown_args=False" not in Path(path).read_text()
        parsed = names["TrlParser"](classes).parse_args_and_config(
            arguments, fail_with_unknown_args=is_strict
        )
    else:
        parsed = HfArgumentParser(classes).parse_args_into_dataclasses(arguments)
    model = next((each for each in parsed if hasattr(each, "use_peft")), None)
    is_used = "get_peft_config(" in Path(path).read_text()
    return (
        next(each for each in parsed if isinstance(each, TrainingArguments)),
        model if is_used else None,
        decided,
    )


def parse(case: Case) -> dict[str, Any]:
    stand_in_for_gpus(case.world_size or 1)
    launcher, (script, *arguments) = _through_the_command(list(case.command))
    world = case.world_size or launcher.num_processes
    stand_in_for_gpus(world)
    if launcher is not None and launcher.mixed_precision:
        os.environ["ACCELERATE_MIXED_PRECISION"] = launcher.mixed_precision
    config, model, decided = _of_script(script, arguments)
    values = trainer_values(config, decided) | {"parallel.world": world}
    if getattr(config, "max_length", None) and "max_length" not in decided:
        values["model.sequence"] = config.max_length
    if model is not None:
        values["objective.trained"] = "adapters" if model.use_peft else "all"
        values["objective.lora_rank"] = model.lora_r if model.use_peft else None
    if launcher is not None and launcher.use_deepspeed:
        values["sharding.stage"] = launcher.zero_stage
    return values


def _case(name: str, command: str, recipe: str = "") -> Case:
    files = {"requirements.txt": "trl==1.10.0\n"} | ({"recipe.yaml": recipe} if recipe else {})
    start = "" if command.startswith("accelerate") else "trl"
    words = (
        f"{start} {command} --model_name_or_path acme/base --dataset_name acme/notes --output_dir out".split()
    )
    return Case(name, words, files)


_BATCH = "--per_device_train_batch_size 1 --gradient_accumulation_steps 2"


def _grpo(name: str, ranks: int, flags: str = "") -> Case:
    return _case(name, f"accelerate launch --num_processes {ranks} -m trl.scripts.grpo {_BATCH} {flags}")


CASES = [
    *(_case(f"defaults of {command}", f"{command} --num_processes 2") for command in COMMANDS),
    _case("fp16 turns bf16 off", "sft --fp16 --num_processes 2 --gradient_checkpointing false"),
    _case("lora", "sft --num_processes 2 --use_peft --lora_r 8 --max_length 512"),
    _case("lora_r alone", "sft --num_processes 2 --lora_r 8"),
    _case("preset", "dpo --accelerate_config zero3"),
    _case("preset and ranks", "sft --accelerate_config zero2 --num_processes 4"),
    _case(
        "launcher in the recipe",
        "sft --config recipe.yaml --weight_decay 0.1",
        "accelerate_config: zero1\nnum_processes: 4\nweight_decay: 0.5\nlearning_rate: 1.0e-4\n",
    ),
    _case("both quantizations", "sft --num_processes 2 --use_peft --load_in_4bit --load_in_8bit"),
    _grpo("generations on 7 ranks", 7),
    _grpo("generations on 8 ranks", 8),
    _grpo("generations as hinted", 7, "--num_generations 7"),
    _grpo("one generation", 2, "--num_generations 1"),
    _grpo("steps_per_generation fits", 7, "--steps_per_generation 8"),
    _grpo("steps_per_generation does not fit", 4, "--steps_per_generation 3"),
    _grpo("generation batch fits", 7, "--generation_batch_size 56"),
    _grpo("generation batch and ranks", 7, "--generation_batch_size 16"),
    _grpo("generation batch twice", 2, "--generation_batch_size 8 --steps_per_generation 4"),
    _case("the command checks for one rank", f"grpo {_BATCH} --num_processes 8"),
    _case("rloo's generations", "rloo --num_processes 3 --per_device_train_batch_size 1"),
]
