"""What a user's train script shows of its model and its loss. cfgx compares that code as text."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from copy import deepcopy
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position
from cfgx.job.job import Job
from cfgx.syntax.python_parser import parse_file_or_empty
from cfgx.translator.written_trainer import users_part

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_WRAPPER = "entry.py"
_LOSS = lazy_pattern(r"loss(?!_?scal)|criterion|entropy|kl_div|logsumexp|logsigmoid|penalty", re.I)
_REPORTS = lazy_pattern(r"log(?!it|s[iu])|print|reduce|gather|global|eval|plot|meter", re.I)
_BUILDS_MODEL = lazy_pattern(r"from_pretrained|from_config|(?!SFT|DPO|GRPO|KTO|DeepSpeed)[A-Z]\w*Config")
_MODEL_NAMES = ("model", "net")
_WRAPS_MODEL = lazy_pattern(r"dict|compile|DDP|FSDP|prepare|\w*(?:Parallel|Pipeline|Zero|Gemini|wrapper)\w*")
_ONLY_LOADS = ("torch_dtype", "dtype", "trust_remote_code", "cache_dir", "attn_implementation", "use_cache")
_CHOOSES_WEIGHTS = lazy_pattern(r"requires_grad_|get_peft_model|\w*(?:lora|freeze)\w*", re.I)
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_MAY_NOT_RUN = ast.If | ast.IfExp | ast.Match | ast.ClassDef | _Function


def own_launch(job: Job) -> Launch | None:
    """The launch of the user's program, also where a written entry.py starts it."""
    launch = job.chosen
    if launch is not None and os.path.basename(launch.script.shown) == _WRAPPER and launch.arguments:
        return launch._replace(script=launch.arguments[0], arguments=launch.arguments[1:])
    return launch


def launch_beside(job: Job) -> Launch | None:
    """A written folder is read from its setup module, which its launch script does not start directly."""
    script = job.script_beside
    if script is None:
        return None
    launches = script.launches
    job.used |= script.used
    ours = (launch for launch in launches if starts_program_beside(script, launch))
    return next(ours, launches[-1] if launches else None)


def starts_program_beside(script: Job, launch: Launch) -> bool:
    """Whether it starts the train.py that stands in the launch script's own folder."""
    path = None if launch.is_module else script.shell.locate(launch.script, launch.folder)
    ours = os.path.join(script.folder, "train.py")
    return path is not None and os.path.realpath(path) == os.path.realpath(ours)


def own_source(job: Job) -> Source | None:
    launch = own_launch(job)
    if launch is not None:
        return users_part(job.script(launch))
    return job.source if job.kind == "python" else None


def own_flags(launch: Launch) -> dict[str, str | bool]:
    """A script's flags as text, without their dashes. The words before the first are its `arguments`."""
    words = [word.shown for word in launch.arguments]
    starts = [index for index, word in enumerate(words) if re.match(r"--?[A-Za-z]", word)]
    leading = words[: min(starts, default=len(words))]
    flags: dict[str, str | bool] = {"arguments": " ".join(leading)} if leading else {}
    for start, end in zip_longest(starts, starts[1:]):
        flag, _, joined = words[start].partition("=")
        flags[flag.lstrip("-").replace("-", "_")] = (
            " ".join([joined, *words[start + 1 : end]]).strip() or True
        )
    return flags


def callee(call: ast.Call) -> str:
    """The last part of the name that is called."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


class OwnCode:
    """A train script as text. An excerpt maps code, without its variables' names, to the code as written."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tree = parse_file_or_empty(source)

    def position(self, node: ast.stmt | ast.expr) -> Position:
        return Position(self.source.path, node.lineno)

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def sure_nodes(self) -> list[ast.AST]:
        """Those that run whatever the script's arguments are: under no `if`, in a function that is called."""
        functions = {node.name: node for node in self.tree.body if isinstance(node, _Function)}
        found: list[ast.AST] = []
        pending: list[ast.AST] = list(self.tree.body)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
                pending += node.body
            elif isinstance(node, ast.Name) and node.id in functions:
                pending += functions.pop(node.id).body
            elif not isinstance(node, _MAY_NOT_RUN):
                found.append(node)
                pending += ast.iter_child_nodes(node)
        return found

    def loss(self) -> dict[str, str]:
        """Its loss functions, and the terms that it adds. Empty for a plain `model(...).loss`."""
        return self._excerpt(self._loss_nodes())

    def model(self) -> dict[str, str]:
        """The calls that build its model from constants."""
        return self._excerpt(self._model_nodes())

    def modules(self) -> dict[str, str]:
        """The code of each class with a `forward`, by name."""
        classes = (node for node in self.nodes if isinstance(node, ast.ClassDef))
        return {
            node.name: self._shape(node)
            for node in classes
            if any(getattr(member, "name", "") == "forward" for member in node.body)
        }

    def trained_weights(self) -> dict[str, str]:
        """The code that freezes weights or adds adapters."""
        return self._excerpt(
            node
            for node in self.nodes
            if freezes(node) or (isinstance(node, ast.Call) and _CHOOSES_WEIGHTS.fullmatch(callee(node)))
        )

    def _loss_nodes(self) -> Iterator[ast.AST]:
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        passed = [
            part for call in calls if callee(call) == "backward" for part in (call.func, *call.args[:1])
        ]
        losses = {
            "loss",
            *(node.id for part in passed for node in ast.walk(part) if isinstance(node, ast.Name)),
        }
        yield from filter(_adds_terms, passed)
        for node in self.nodes:
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if _computes_loss(name):
                    yield node
                case ast.Call() if _computes_loss(callee(node)) and callee(node) not in self._variables:
                    yield node
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in losses:
                    if _adds_terms(value):
                        yield value
                case ast.AugAssign(target=ast.Name(id=name), op=ast.Add() | ast.Sub()) if name in losses:
                    yield node

    def _model_nodes(self) -> Iterator[ast.AST]:
        calls = {node for node in self.nodes if isinstance(node, ast.Call)}
        calls = {call for call in calls if _BUILDS_MODEL.fullmatch(callee(call))}
        for node in self.nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if (
                    name in _MODEL_NAMES
                ):
                    while isinstance(inner := getattr(call.func, "value", None), ast.Call):
                        call = inner
                    owner = getattr(getattr(call.func, "value", None), "id", "")
                    if owner not in self._variables and not _WRAPS_MODEL.fullmatch(callee(call)):
                        calls.add(call)
        for call in sorted(calls, key=lambda each: each.lineno):
            if "Tokenizer" not in ast.unparse(call.func):
                keywords = [each for each in call.keywords if each.arg not in _ONLY_LOADS]
                yield ast.Call(call.func, call.args, keywords)

    @cached_property
    def _variables(self) -> set[str]:
        stored = (
            node for node in self.nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        return {
            *(node.id for node in stored),
            *(node.arg for node in self.nodes if isinstance(node, ast.arg)),
        }

    @cached_property
    def _constants(self) -> dict[str, str]:
        """The variables that are given one literal, or one piece of arithmetic, and nothing else."""
        values: dict[str, list[ast.expr]] = {}
        for node in self.nodes:
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                values.setdefault(target.id, []).append(node.value)
        return {
            name: ast.unparse(value)
            for name, (value, *others) in values.items()
            if not others and isinstance(value, ast.Constant | ast.BinOp)
        }

    def _excerpt(self, nodes: Iterator[ast.AST]) -> dict[str, str]:
        return {self._shape(node): ast.unparse(node).partition("\n")[0] for node in nodes}

    def _shape(self, node: ast.AST) -> str:
        copy = deepcopy(node)
        for part in ast.walk(copy):
            if isinstance(part, ast.Name) and part.id in self._variables:
                part.id = self._constants.get(part.id, "_")
            elif isinstance(part, ast.ClassDef | _Function) and ast.get_docstring(part) is not None:
                part.body = part.body[1:] or [ast.Pass()]
        return ast.unparse(copy)


def freezes(node: ast.AST) -> bool:
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")], value=ast.Constant(value=False)):
            return True
        case ast.Call(func=ast.Attribute(attr="requires_grad_"), args=[ast.Constant(value=False)]):
            return True
    return False


def _computes_loss(name: str) -> bool:
    return bool(_LOSS.search(name)) and not _REPORTS.search(name)


def _adds_terms(value: ast.expr) -> bool:
    """A quotient alone is the mean over micro-batches, which the readers follow as part of the recipe."""
    operators = (node.op for node in ast.walk(value) if isinstance(node, ast.BinOp))
    return any(isinstance(operator, ast.Add | ast.Sub | ast.Mult | ast.Pow) for operator in operators)
