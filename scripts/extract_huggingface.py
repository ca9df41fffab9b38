"""Regenerate cfgx/schemas/data/huggingface.tsv from the source of Transformers and Accelerate.

Nothing is imported. Each folder holds both packages, as `pip install --no-deps --target FOLDER` leaves them,
or is a `site-packages`. Releases that no folder has stay as committed.
"""

from __future__ import annotations

import argparse
import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from cfgx.schemas import keys, releases
from scripts.schema_extraction import tables
from scripts.schema_extraction.tables import Entry

NAME = "huggingface"
_TYPES = {"dict": "dict", "list": "list", "bool": "bool", "int": "int", "float": "float", "str": "str"}
_ENUMS = {"lr_scheduler_type": "SchedulerType", "optim": "OptimizerNames"}
_GIVEN_BY_THE_TRAINER = ("optimizer", "num_warmup_steps", "num_training_steps", "last_epoch")
_FSDP_KEY = re.compile(r"""fsdp_config(?:\.(?:get|setdefault)\(\s*|\[)["'](\w+)["']""")
_FSDP_LOOP = re.compile(r"for param in \[(.*)\]:\n.*fsdp_config")
# The YAML section that holds each group of `accelerate launch` flags.
_SECTIONS = {
    "deepspeed_args": "deepspeed_config.",
    "fsdp_args": "fsdp_config.",
    "megatron_lm_args": "megatron_lm_config.",
    "fp8_args": "fp8_config.",
    "parallelism_config_args": "parallelism_config.",
    "mpirun_args": "mpirun_config.",
}


class Packages:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = re.search(r'^__version__ = "(.+)"', self.text("transformers/__init__.py"), re.M)
        if found is None or found[1] not in releases.known(NAME):
            raise SystemExit(f"{folder} holds no release that {NAME}.releases.txt lists")
        self.release = found[1]

    def text(self, *paths: str) -> str:
        return "\n".join((self.folder / path).read_text("utf-8") for path in paths)

    def classes(self, *paths: str) -> dict[str, ast.ClassDef]:
        tree = ast.parse(self.text(*paths))
        return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def _literal(node: ast.expr | None) -> Any:
    try:
        return None if node is None else ast.literal_eval(node)
    except ValueError:
        return None


def _keywords(node: ast.expr | None) -> dict[str | None, ast.expr]:
    return {each.arg: each.value for each in node.keywords} if isinstance(node, ast.Call) else {}


def _type(annotation: ast.expr | None) -> str:
    text = re.sub(r"(?i)\b(dict|list)\[[^\]]*\]", r"\1", ast.unparse(annotation) if annotation else "")
    words = re.findall(r"\w+", text.lower())
    return "|".join(dict.fromkeys(_TYPES[word] for word in words if word in _TYPES)) or "any"


def _assigned(owner: ast.AST) -> dict[str, Any]:
    assignments = (node for node in ast.walk(owner) if isinstance(node, ast.Assign))
    return {ast.unparse(node.targets[0]): _literal(node.value) for node in assignments}


def _fields(owner: ast.ClassDef) -> Iterator[tuple[str, str, Any, ast.expr | None]]:
    """Each dataclass field's name, type, default and metadata."""
    for node in owner.body:
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            keywords = _keywords(node.value)
            default = keywords.get("default") if keywords else node.value
            value = _assigned(owner).get(default.id) if isinstance(default, ast.Name) else _literal(default)
            if _literal(keywords.get("init")) is not False:
                yield name, _type(node.annotation), value, keywords.get("metadata")


def trainer_arguments(packages: Packages) -> Iterator[Entry]:
    classes = packages.classes(
        *(f"transformers/{name}.py" for name in ("training_args", "trainer_utils", "trainer_pt_utils"))
    )
    for name, kind, default, metadata in _fields(classes["TrainingArguments"]):
        pairs = zip(metadata.keys, metadata.values, strict=True) if isinstance(metadata, ast.Dict) else ()
        stated = {_literal(key): value for key, value in pairs}
        help_text = ast.unparse(stated["help"]) if "help" in stated else ""
        deprecated = re.search(r"(?i)^\W*deprecated|(?:is|are|been) deprecated|\[deprecated", help_text)
        choices = _assigned(classes[_ENUMS[name]]).values() if name in _ENUMS else ()
        yield Entry(
            tuple(dict.fromkeys((name, f"--{name}", f"--{name.replace('_', '-')}"))),
            kind,
            default,
            tuple(choices),
            ("deprecated",) if deprecated else (),
        )
    for name, kind, default, _ in (
        _fields(classes["AcceleratorConfig"]) if "AcceleratorConfig" in classes else ()
    ):
        yield Entry((f"accelerator_config.{name}",), kind, default)
    text = packages.text("transformers/training_args.py", "transformers/trainer.py")
    looped = re.findall(r"\w+", " ".join(_FSDP_LOOP.findall(text)))
    for name in sorted({name.removeprefix("fsdp_") for name in (*_FSDP_KEY.findall(text), *looped)}):
        yield Entry((f"fsdp_config.{name}", f"fsdp_config.fsdp_{name}"), "any")


def scheduler_arguments(packages: Packages) -> Iterator[Entry]:
    """What `lr_scheduler_kwargs` may hold for each `lr_scheduler_type`."""
    text = packages.text("transformers/optimization.py")
    if "scheduler_specific_kwargs" not in text:
        return
    names = _assigned(packages.classes("transformers/trainer_utils.py")["SchedulerType"])
    functions = {node.name: node.args for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    for member, function in re.findall(r"SchedulerType\.(\w+): (\w+),", text):
        signature, section = functions[function], f"lr_scheduler_kwargs.{names[member]}"
        defaults = [None] * (len(signature.args) - len(signature.defaults)) + list(signature.defaults)
        yield Entry((section,), "section", marks=("free-form",) if signature.kwarg else ("strict",))
        for argument, default in zip(signature.args, defaults, strict=True):
            if argument.arg not in _GIVEN_BY_THE_TRAINER:
                marks = ("required",) if default is None else ()
                yield Entry(
                    (f"{section}.{argument.arg}",), _type(argument.annotation), _literal(default), (), marks
                )


def accelerate_keys(packages: Packages) -> Iterator[Entry]:
    """The YAML's own keys, then the flags of `accelerate launch`, each under the section that may hold it."""
    yield Entry(("accelerate",), "section", marks=("strict",))
    classes = packages.classes("accelerate/commands/config/config_args.py")
    for name, kind, default, _ in (*_fields(classes["BaseConfig"]), *_fields(classes["ClusterConfig"])):
        yield Entry((f"accelerate.{name}",), "section" if kind == "dict" else kind, default)
    for call in ast.walk(ast.parse(packages.text("accelerate/commands/launch.py"))):
        if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith(".add_argument"):
            continue
        flag = next((text for text in map(_literal, call.args) if str(text).startswith("--")), "--help")
        keywords, name = _keywords(call), flag[2:]
        section = _SECTIONS.get(ast.unparse(call.func).partition(".")[0], "")
        section = "dynamo_config." if name.startswith("dynamo_") else section
        kind = "bool" if "store_" in str(_literal(keywords.get("action"))) else _type(keywords.get("type"))
        if name != "help":
            # Outside a section, a flag is no key of the YAML unless the config class has it too.
            marks = () if section else ("entry-point",)
            choices = tuple(_literal(keywords.get("choices")) or ())
            yield Entry(
                (f"accelerate.{section}{name}",), kind, _literal(keywords.get("default")), choices, marks
            )


def extract(folders: list[Path]) -> str:
    by_release = tables.unfold(keys.schema(NAME))
    for packages in map(Packages, folders):
        readers = (trainer_arguments, scheduler_arguments, accelerate_keys)
        by_release[packages.release] = [entry for read in readers for entry in read(packages)]
    return tables.fold(NAME, by_release)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 on a difference")
    options = parser.parse_args()
    path, table = Path(keys.DATA, f"{NAME}.tsv"), extract(options.folders)
    if options.check:
        return int(path.read_text("utf-8") != table)
    path.write_text(table, "utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
