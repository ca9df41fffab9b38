"""What the train script's own text changes about the Trainer."""

from __future__ import annotations

import ast
import re
from functools import cached_property

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.syntax.python_parser import parse_python_or_empty
from cfgx.translator.huggingface.stated import StatedArgument

# TRL's config classes have had defaults of their own for these, which move from release to release.
_TRLS_OWN = ("learning_rate", "bf16", "gradient_checkpointing")
_DECISIVE = (
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "learning_rate",
    "weight_decay",
    "max_steps",
    "warmup_steps",
    "warmup_ratio",
    "lr_scheduler_type",
    "max_grad_norm",
    "bf16",
    "fp16",
)
_OWN_CODE = {
    "optimizer": r"def create_optimizer\w*\(|\boptimizers\s*=\s*\(\s*(?!None)|optimizer_cls_and_kwargs\s*=",
    "schedule": r"def create_(?:optimizer_and_)?scheduler\(|\boptimizers\s*=\s*\([^()]*,\s*(?!None)\w",
}


class TrainerProgram:
    """The train script, as far as its text declares, overrides or replaces the Trainer's arguments."""

    def __init__(self, source: Source | None, launcher: str = "") -> None:
        self.source, self.launcher = source, launcher
        self.text = source.text if source else ""
        self.uses_trl = launcher == "trl" or bool(re.search(r"\b(?:SFT|DPO|GRPO|KTO)Config\b", self.text))

    def declares(self, name: str) -> bool:
        if name not in self.text:
            return False
        return bool(re.search(rf"(?m)^\s+{re.escape(name)}\s*:|[\"']--{re.escape(name)}[\"']", self.text))

    def own_code(self, part: str) -> Unknown | None:
        """Why the Trainer's arguments do not decide the `optimizer` or the `schedule`, if they do not."""
        match = re.search(rf"(?m)^[^#\n]*(?:{_OWN_CODE[part]})", self.text)
        if match is None or self.source is None:
            return None
        position = Position(self.source.path, self.text.count("\n", 0, match.start()) + 1)
        return Unknown(f"the train script builds its own {part}", position)

    def assigned(self) -> list[StatedArgument]:
        """The arguments that the script overwrites once they are parsed."""
        found = []
        for match in re.finditer(r"(?m)^[ \t]*training_args\.(\w+)\s*[*/+-]*=(?!=)", self.text):
            position = Position(
                self.source.path if self.source else "", self.text.count("\n", 0, match.start()) + 1
            )
            unknown = Unknown(f"the train script assigns {match[1]} itself", position)
            found += [StatedArgument(match[1], unknown, position)] if match[1] in _DECISIVE else []
        return found

    @cached_property
    def defaults(self) -> dict[str, StatedArgument]:
        """The defaults that a subclass of TrainingArguments puts in place of the library's."""
        found = {}
        for name in _TRLS_OWN if self.uses_trl else ():
            found[name] = StatedArgument(name, Unknown(f"TRL has its own default for {name}"), None)
        if self.source is None or not re.search(r"class \w+\([\w.]*TrainingArguments", self.text):
            return found
        for owner in parse_python_or_empty(self.text).body:
            if isinstance(owner, ast.ClassDef) and "TrainingArguments" in "".join(
                map(ast.unparse, owner.bases)
            ):
                for node in owner.body:
                    if isinstance(node, ast.AnnAssign) and node.value is not None:
                        name, position = ast.unparse(node.target), Position(self.source.path, node.lineno)
                        found[name] = StatedArgument(name, _default(node.value, position), position)
        return found


def _default(value: ast.expr, position: Position) -> object:
    if isinstance(value, ast.Call):
        value = next((each.value for each in value.keywords if each.arg == "default"), value)
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return Unknown("the script computes its default", position)
