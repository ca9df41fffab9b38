"""What the train script's own text changes about the Trainer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from cfgx.base.files import Files, Source
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.huggingface import CONSTRUCTORS, SCHEMA
from cfgx.translator.huggingface.classes import OwnClass, imported_classes
from cfgx.translator.huggingface.stated import StatedArgument
from cfgx.translator.own_code import OwnCode, callee

_BASES = "|".join(CONSTRUCTORS)
RESUME = "resume_from_checkpoint"
SETTERS: dict[str, tuple[tuple[str, str, object], ...]] = {
    "set_training": (
        ("learning_rate", "learning_rate", 5e-5),
        ("batch_size", "per_device_train_batch_size", 8),
        ("weight_decay", "weight_decay", 0.0),
        ("num_epochs", "num_train_epochs", 3.0),
        ("max_steps", "max_steps", -1),
        ("gradient_accumulation_steps", "gradient_accumulation_steps", 1),
    ),
    "set_optimizer": (
        ("name", "optim", "adamw_torch"),
        ("learning_rate", "learning_rate", 5e-5),
        ("weight_decay", "weight_decay", 0.0),
        ("beta1", "adam_beta1", 0.9),
        ("beta2", "adam_beta2", 0.999),
        ("epsilon", "adam_epsilon", 1e-8),
        ("args", "optim_args", None),
    ),
    "set_lr_scheduler": (
        ("name", "lr_scheduler_type", "linear"),
        ("num_epochs", "num_train_epochs", 3.0),
        ("max_steps", "max_steps", -1),
        ("warmup_steps", "warmup_steps", 0),
    ),
    "set_dataloader": (
        ("train_batch_size", "per_device_train_batch_size", 8),
        ("eval_batch_size", "per_device_eval_batch_size", 8),
        ("drop_last", "dataloader_drop_last", False),
    ),
}
"""Each parameter of these methods, the argument that it sets, and what it sets it to when left out."""
TRAINER_PARTS: dict[str, tuple[str, ...]] = {
    "optimizer": ("optimizer",),
    "create_optimizer": ("optimizer",),
    "optimizer_cls_and_kwargs": ("optimizer",),
    "lr_scheduler": ("schedule",),
    "create_scheduler": ("schedule",),
    "create_optimizer_and_scheduler": ("optimizer", "schedule"),
    **dict.fromkeys(("args", "training_step", "get_train_dataloader", "_get_train_sampler"), ()),
    **dict.fromkeys(("model_accepts_loss_kwargs", "label_smoother", "neftune_noise_alpha"), ()),
}
"""The attributes of a Trainer that decide its updates, and the parts of the recipe that each replaces."""
_USUAL_RESUME = lazy_pattern(
    rf"None|True|False|\w+\.{RESUME}|(?:[\w.]+\.)?get_last_checkpoint\(\w+\.output_dir\)"
)
_ONLY_USES = lazy_pattern(
    r"\w*Trainer|print|str|repr|format|info|debug|warning|asdict|send_example_telemetry"
)
_HELD_ARGUMENTS = r"(?:self\.)?(?:training_)?args|\w+(?:\['args'\]|\.get\('args'.*\))|args\[1\]"
_OWN_CODE = {
    "optimizer": r"def create_optimizer\w*\(|\boptimizers\s*=\s*\(\s*(?!None)|optimizer_cls_and_kwargs\s*=",
    "schedule": r"def create_(?:optimizer_and_)?scheduler\(|\boptimizers\s*=\s*\([^()]*,\s*(?!None)\w",
}
# A method of an imported Trainer that calls one of these leaves that part to the Trainer's arguments.
_DELEGATES = {
    "optimizer": r"get_optimizer_cls_and_kwargs\(|\.create_optimizer\w*\(",
    "schedule": r"self\.create_scheduler\(|\.create_optimizer_and_scheduler\(",
}


def decides_training(name: str) -> bool:
    key = schema(SCHEMA).get(name)
    return key is not None and key.affects == "training" and name != "label_names"


class TrainerProgram:
    """The train script, as far as its text declares, overrides or replaces the Trainer's arguments."""

    def __init__(self, files: Files, source: Source | None, launcher: str = "") -> None:
        self.files, self.source, self.launcher = files, source, launcher
        self.text = source.text if source else ""
        self.changed: dict[str, StatedArgument] = {}
        """The arguments that it changes once they are built."""
        self.replaced: dict[str, Position] = {}
        """Where it gives the Trainer another `optimizer` or `schedule`."""
        self.unread: dict[str, tuple[str, Position]] = {}
        """Its other changes, as text."""

    @cached_property
    def code(self) -> OwnCode:
        assert self.source is not None
        return OwnCode(self.source)

    def _classes(self, pattern: str, bases: str) -> list[OwnClass]:
        if self.source is None or not re.search(pattern, self.text):
            return []
        nodes = (node for node in self.code.nodes if isinstance(node, ast.ClassDef))
        found = [OwnClass(self.source, node) for node in nodes][::-1]
        found += imported_classes(self.files, self.source, pattern)
        return [each for each in found if re.search(bases, each.bases)]

    @cached_property
    def trainers(self) -> list[OwnClass]:
        """The project's subclasses of a Trainer that the script defines or imports."""
        return self._classes("Trainer", "Trainer")

    @cached_property
    def argument_classes(self) -> list[OwnClass]:
        """The same for the Trainer's arguments. Each stands before its bases."""
        return self._classes(_BASES, _BASES)

    def declares(self, name: str) -> bool:
        if name not in self.text:
            return False
        return bool(re.search(rf"(?m)^\s+{re.escape(name)}\s*:|[\"']--{re.escape(name)}[\"']", self.text))

    def own_code(self, part: str) -> Unknown | None:
        """Why the Trainer's arguments do not decide the `optimizer` or the `schedule`, if they do not."""
        if part in self.replaced:
            return Unknown(f"the train script builds its own {part}", self.replaced[part])
        match = re.search(rf"(?m)^[^#\n]*(?:{_OWN_CODE[part]})", self.text)
        if match is None or self.source is None:
            return self._imported_code(part)
        position = Position(self.source.path, self.text.count("\n", 0, match.start()) + 1)
        return Unknown(f"the train script builds its own {part}", position)

    def _imported_code(self, part: str) -> Unknown | None:
        for owner, method in self._builders(part):
            if not re.search(_DELEGATES[part], ast.unparse(method)):
                return Unknown(f"{owner.node.name} builds its own {part}", owner.position(method))
        return None

    def _builders(self, part: str) -> list[tuple[OwnClass, ast.FunctionDef]]:
        return [
            (owner, node)
            for owner in self.trainers
            for node in owner.node.body
            if isinstance(node, ast.FunctionDef) and part in TRAINER_PARTS.get(node.name, ())
        ]

    def optimizer_ignores(self, name: str) -> Unknown | None:
        """Why this argument does not reach the optimizer, if the project builds one and never reads it."""
        unknown = self.own_code("optimizer")
        texts = [self.text, *(owner.source.text for owner in self.trainers)]
        reads = rf"\.{name}\b|{_DELEGATES['optimizer']}"
        if unknown is None or any(re.search(reads, text) for text in texts):
            return None
        names = (name, "lr") if name == "learning_rate" else (name,)
        keywords = (node for node in self.code.nodes if isinstance(node, ast.keyword))
        given = [ast.unparse(each.value) for each in keywords if each.arg in names]
        # The script may give the same value to the arguments and to its optimizer.
        return None if len(given) > 1 and len(set(given)) == 1 else unknown

    def ignores_command_line(self) -> bool:
        parses_data = re.search(r"\.parse_(?:dict|json_file|yaml_file)\(", self.text)
        return bool(parses_data) and not re.search(r"parse_args_(?:into|and)_", self.text)

    def may_change_training(self) -> bool:
        """Whether it is worth following the script's code, which most scripts are not."""
        if any(self.assigned_in_methods()):
            return True
        for node in self.code.nodes if self.source else ():
            match node:
                case ast.Attribute(ctx=ast.Store(), attr=name) if name in TRAINER_PARTS:
                    return True
                case (
                    ast.Attribute(ctx=ast.Store(), attr=name)
                    | ast.Subscript(ctx=ast.Store(), value=ast.Attribute(attr=name))
                ) if decides_training(name) or name in (RESUME, "__dict__"):
                    return True
                case ast.Call() if self._may_change(node):
                    return True
                case (
                    ast.Attribute(ctx=ast.Store(), attr="argv")
                    | ast.Subscript(
                        ctx=ast.Store() | ast.Del(), value=ast.Attribute(attr="argv") | ast.Call()
                    )
                ):
                    return True
        return False

    def assigned_in_methods(self) -> Iterator[tuple[str, Position]]:
        """The arguments that the project's classes assign, in methods that the library calls."""
        scopes = [(each, "self") for each in self.argument_classes]
        scopes += [
            (each, _HELD_ARGUMENTS) for each in (*self.trainers, *self._classes("Callback", "Callback"))
        ]
        for owner, holder in scopes:
            for node in ast.walk(owner.node):
                match node:
                    case ast.Attribute(ctx=ast.Store(), attr=name) if decides_training(name):
                        if re.fullmatch(holder, ast.unparse(node.value)):
                            yield name, owner.position(node)

    def _may_change(self, call: ast.Call) -> bool:
        name = callee(call)
        if name == "train":
            given = [*call.args[:1], *(each.value for each in call.keywords if each.arg in (RESUME, None))]
            return not all(self._is_usual_resume(each, frozenset()) for each in given)
        if name == "update" and re.search(r"__dict__|^vars\(", ast.unparse(call.func)):
            return True
        if name in ("append", "extend", "insert", "remove", "pop"):
            return "argv" in ast.unparse(call.func)
        if name == "parse_args_into_dataclasses":
            return bool(call.args) or any(each.arg == "args" for each in call.keywords)
        if name in ("dump", "write_text"):
            return "deepspeed" in self.text
        if name in SETTERS or name in CONSTRUCTORS or name in ("setattr", "__setattr__", "set_defaults"):
            return True
        given = [*call.args, *(each.value for each in call.keywords)]
        is_handed = any(isinstance(each, ast.Name) and each.id in self._argument_names for each in given)
        return (
            (name == "replace" and bool(call.keywords))
            or (is_handed and not _ONLY_USES.fullmatch(name))
            or call in self._makers
        )

    @cached_property
    def _argument_names(self) -> set[str]:
        """The variables that a Trainer is given as its arguments."""
        calls = (node for node in self.code.nodes if isinstance(node, ast.Call) and "Trainer" in callee(node))
        given = (
            part
            for call in calls
            for part in (*call.args[1:2], *(k.value for k in call.keywords if k.arg == "args"))
        )
        return {each.id for each in given if isinstance(each, ast.Name)}

    @cached_property
    def _makers(self) -> set[ast.expr]:
        """What those variables are assigned, unless it is the library's parser or constructor."""
        return {
            node.value
            for node in self.code.nodes
            if isinstance(node, ast.Assign)
            and isinstance(node.value, ast.Call)
            and not re.fullmatch(
                r"parse_\w+_(?:dataclasses|file)|parse_dict|\w+(?:Arguments|Config)", callee(node.value)
            )
            and any(getattr(part, "id", "") in self._argument_names for part in ast.walk(node.targets[0]))
        }

    def _is_usual_resume(self, value: ast.expr, seen: frozenset[str]) -> bool:
        """Whether it is the flag or the newest checkpoint of the job's own folder, as in the examples."""
        if not isinstance(value, ast.Name):
            return bool(_USUAL_RESUME.fullmatch(ast.unparse(value)))
        name, nodes = value.id, self.code.nodes
        values = [
            node.value
            for node in nodes
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == name
        ]
        stores = sum(
            (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
            or (isinstance(node, ast.arg) and node.arg == name)
            for node in nodes
        )
        is_plain = name not in seen and len(values) == stores > 0
        return is_plain and all(self._is_usual_resume(each, seen | {name}) for each in values)

    @cached_property
    def defaults(self) -> dict[str, StatedArgument]:
        """The defaults that a subclass of TrainingArguments puts in place of the library's."""
        found: dict[str, StatedArgument] = {}
        for owner in reversed(self.argument_classes):
            for node in owner.node.body:
                if isinstance(node, ast.AnnAssign) and node.value is not None:
                    name, position = ast.unparse(node.target), owner.position(node)
                    found[name] = StatedArgument(name, _default(node.value, position), position)
        return found


def _default(value: ast.expr, position: Position) -> object:
    if isinstance(value, ast.Call):
        value = next((each.value for each in value.keywords if each.arg == "default"), value)
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return Unknown("the script computes its default", position)
