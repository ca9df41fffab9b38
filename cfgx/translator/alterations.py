"""The code in a train script that changes its model, or the labels of its batches, before training.

Whatever touches the model, its config or its parameters counts, unless it is known to be harmless.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.translator.own_code import OwnCode, callee

AlterationKind = Literal["trained", "model", "loss"]

_BUILDERS = ("from_pretrained", "from_config", "_from_config")
_MODEL_CLASS = lazy_pattern(r"(?i:model)|For[A-Z]")
_CONFIG_CLASS = lazy_pattern(r"(?<!Generation)(?<!Peft)(?<!Lora)Config\b|config_class|CONFIG_MAPPING")
_OTHER_MODEL = lazy_pattern(r"teacher|(?:^|_)(?:ref|reference|ema)(?:_|$)")
_GIVES_PARTS = lazy_pattern(r"(?:named_)?(?:parameters|modules|children|buffers)|get_\w+|to|cuda|cpu")
_PASSES_ON = ("enumerate", "list", "reversed", "getattr")
_HARMLESS_FIELD = lazy_pattern(
    r"use_cache|\w+_token_id|_?attn_implementation|_?use_flash\w*|(?:torch_)?dtype|is_parallelizable"
    r"|model_parallel|label2id|id2label|num_labels|finetuning_task|problem_type|pretraining_tp|tokenizer\w*"
    r"|gradient_checkpointing\w*|_?name_or_path|generation_config|return_dict|output_(?:hidden_states|attentions)"
    r"|grad|(?:pretrained_model_name_or_)?path|config|cache_dir|(?:code_)?revision|(?:use_auth_)?token|subfolder"
    r"|trust_remote_code|low_cpu_mem_usage|from_(?:tf|flax)|device_map|max_memory|offload_\w+|use_safetensors"
    r"|local_files_only|(?:force|resume)_download|ignore_mismatched_sizes|keys_to_ignore\w*"
)
_HARMLESS_METHOD = lazy_pattern(
    r"(?:get|num|named|is|has|to|can|save|print|push|gradient_checkpointing)(?:_\w*[a-z])?|parameters|modules"
    r"|children|buffers|cuda|cpu|train|eval|float|half|bfloat16|enable_input_require_grads|state_dict|generate"
    r"|forward|tie_weights|zero_grad|backward|step|no_sync|numel|nelement|element_size|size|dim|data_ptr|item|detach"
    r"|clone|norm|mean|std|sum|abs|min|max|tolist|numpy|keys|values|items"
    r"|floating_point_ops|(?:un)?fuse_lora"
)
_HARMLESS_CALL = lazy_pattern(
    r"len|str|repr|type|id|sum|next|iter|list|set|dict|filter|zip|enumerate|reversed|isinstance|getattr|hasattr"
    r"|append|format|info|debug|warning|watch|compile|prepare|unwrap\w*|deepcopy|from_(?:config|pretrained)|DDP|FSDP"
    r"|\w*(?:Trainer|Callback|Parallel|Collator\w*|Adam\w*|SGD|Adafactor|GatheredParameters)"
    r"|(?:\w+_)?(?:print|log|save|count|eval|evaluate|summary|numel|optimizer|norm)(?:_\w*)?"
)
_CHOOSES_WEIGHTS = lazy_pattern(r"requires_grad|peft|lora|adapter|freeze", re.I)
_PLAIN_COLLATOR = lazy_pattern(
    r"None|(?:torch_)?default_(?:data_collator|collate)|DefaultDataCollator"
    r"|DataCollator(?:ForLanguageModeling|WithPadding|ForSeq2Seq|ForTokenClassification|ForMultipleChoice)"
)
_MASKS_LABELS = lazy_pattern(r"-100|ignore_|completion|response|assistant", re.I)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Alteration(NamedTuple):
    name: str
    """The field or the function."""
    kind: AlterationKind
    code: str
    """As it is written, after the conditions that it stands under."""
    node: ast.stmt | ast.expr
    is_sure: bool
    """Whether it alters the model whatever the script's arguments are."""


class AlterationFinder:
    """Follows a script in the order in which it runs, with the names that hold a model or a part of one."""

    def __init__(self, code: OwnCode) -> None:
        self._body = code.tree.body
        self._defined = {node.name: node for node in code.nodes if isinstance(node, _Function | ast.ClassDef)}
        self._entered: set[tuple[str, bool, frozenset[str]]] = set()
        given = (node.value for node in code.nodes if isinstance(node, ast.keyword) and node.arg == "model")
        self._held = {"model", *(node.id for node in given if isinstance(node, ast.Name))}
        self._values: dict[str, list[ast.expr]] = {}
        self._guards: list[str] = []
        self._found: list[Alteration] = []
        self._before_training: int | None = None

    def find(self) -> list[Alteration]:
        self._visit_all(self._body)
        return self._found[: self._before_training]

    def _visit_all(self, nodes: Iterable[ast.AST], guard: str | None = None) -> None:
        guards = self._guards
        self._guards = guards if guard is None else [*guards, guard]
        for node in nodes:
            self._visit(node)
        self._guards = guards

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                pass
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                self._visit_all(node.body)
            case ast.If():
                self._visit_all(node.body, f"if {ast.unparse(node.test)}: ")
                self._visit_all(node.orelse, f"unless {ast.unparse(node.test)}: ")
            case ast.IfExp() | ast.Match() | ast.ExceptHandler() | ast.Lambda():
                self._visit_all(ast.iter_child_nodes(node), "")
            case ast.For() | ast.comprehension():
                self._visit(node.iter)
                self._bind(node.target, node.iter)
                self._visit_all(getattr(node, "body", ()), "" if getattr(node, "ifs", ()) else None)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                self._visit_all([*node.generators, node.elt])
            case ast.Assign(targets=[*_, target], value=value) | ast.AugAssign(target=target, value=value):
                self._assign(node, target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(node, target, value)
            case ast.Delete(targets=[ast.Attribute() | ast.Subscript() as target]) if self._holds(target):
                self._add(_field(target), node)
            case ast.Call():
                self._call(node)
            case ast.Name(id=name) if name in self._defined:  # it is handed on, as to `fire.Fire`
                self._enter(self._defined[name], None)
            case _:
                self._visit_all(ast.iter_child_nodes(node))

    def _assign(self, node: ast.stmt, target: ast.expr, value: ast.expr) -> None:
        self._visit(value)
        if isinstance(target, ast.Name):
            self._values.setdefault(target.id, []).append(value)
        if not isinstance(target, ast.Attribute | ast.Subscript):
            self._bind(target, value)
        elif self._holds(target.value) and "generation_config" not in ast.unparse(target):
            is_thawed = _field(target) == "requires_grad" and getattr(value, "value", None) is True
            if not is_thawed and not _HARMLESS_FIELD.fullmatch(_field(target)):
                self._add(_field(target), node)

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        while isinstance(target, ast.Tuple) and target.elts:  # the name comes first, and then the part
            target = target.elts[-1]
        is_held = self._holds(value) or (isinstance(value, ast.Call) and _builds(value))
        if isinstance(target, ast.Name) and is_held and not _OTHER_MODEL.search(target.id):
            self._held.add(target.id)

    def _holds(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self._held
            case ast.Attribute(value=ast.Name(id="trainer" | "self"), attr="model"):
                return True
            case ast.Attribute(value=owner, attr=name):
                return self._holds(owner) and not re.search(r"shape|size|dtype|device|name|^num_|_id$", name)
            case ast.Subscript(value=owner):
                return self._holds(owner)
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                return bool(_GIVES_PARTS.fullmatch(name)) and self._holds(owner)
            case ast.Call(func=ast.Name(id=name), args=[first, *_]):
                return name in _PASSES_ON and self._holds(first)
        return False

    def _call(self, call: ast.Call) -> None:
        name, owner = callee(call), getattr(call.func, "value", None)
        arguments = [*call.args, *(each.value for each in call.keywords)]
        self._visit_all([*([owner] if owner else []), *arguments])
        for keyword in call.keywords:
            if keyword.arg == "data_collator":
                self._collator(keyword.value)
        if _builds(call):
            self._overrides(call)
        elif isinstance(call.func, ast.Name) and name in self._defined:
            self._enter(self._defined[name], call)
        elif owner is not None and self._holds(owner):
            if not _HARMLESS_METHOD.fullmatch(name):
                self._method(call)
        elif name == "train" and "trainer" in ast.unparse(call.func).lower():
            self._before_training = len(self._found)
        elif any(map(self._holds, arguments)) and not self._holds(call.func):
            is_in_place = name == "setattr" or name.endswith("_") or bool(_CHOOSES_WEIGHTS.search(name))
            field = "".join(str(each.value) for each in call.args[1:2] if isinstance(each, ast.Constant))
            is_harmless = _HARMLESS_CALL.fullmatch(name) or (
                name == "setattr" and _HARMLESS_FIELD.fullmatch(field)
            )
            if not is_harmless:
                self._add(name, call, is_sure=is_in_place)

    def _method(self, call: ast.Call) -> None:
        name, code = callee(call), ast.unparse(call)
        if name == "resize_token_embeddings" and re.search(r"len\(\w*tok", code):
            # Grown only where the tokenizer needs it, the table is that of the job's data.
            if not any(re.search(r"len\(\w*tok", guard) for guard in self._guards):
                self._add(name, call, is_sure=False)
        elif "config_overrides" not in code and not re.search(r"requires_grad_\((?:True)?\)$", code):
            self._add(name, call)

    def _overrides(self, call: ast.Call) -> None:
        for name, value in self._keywords(call):
            is_constant = isinstance(value, ast.Constant)
            is_off = name.startswith(("load_in", "quant")) and not getattr(value, "value", True)
            if not _HARMLESS_FIELD.fullmatch(name) and not is_off:
                self._add(name, value, is_sure=is_constant, code=f"{name}={ast.unparse(value)}")

    def _keywords(self, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
        for keyword in call.keywords:
            if keyword.arg is not None:
                yield keyword.arg, keyword.value
                continue
            for table in self._values.get(getattr(keyword.value, "id", ""), [keyword.value]):
                if isinstance(table, ast.Dict):
                    pairs = zip(table.keys, table.values, strict=True)
                    yield from ((str(key.value), v) for key, v in pairs if isinstance(key, ast.Constant))
                elif isinstance(table, ast.Call) and callee(table) == "dict":
                    yield from ((each.arg, each.value) for each in table.keywords if each.arg)

    def _collator(self, given: ast.expr) -> None:
        choices = self._values.get(getattr(given, "id", ""), [given])
        if isinstance(choice := choices[0], ast.IfExp):
            choices = [choice.body, choice.orelse, *choices[1:]]
        for choice in choices:
            code = ast.unparse(choice)
            name = code.partition("(")[0].rpartition(".")[2]
            if not _PLAIN_COLLATOR.fullmatch(name):
                # One that is in sight and masks no label may only pad and stack.
                own = self._defined.get(name, choice if isinstance(choice, ast.Lambda) else None)
                masks = own is None or bool(_MASKS_LABELS.search(ast.unparse(own)))
                is_sure = masks and len(choices) == 1 and not self._guards
                self._found.append(Alteration("data_collator", "loss", code, choice, is_sure))

    def _enter(self, definition: ast.stmt, call: ast.Call | None) -> None:
        if isinstance(definition, ast.ClassDef):
            hooks = (each for each in definition.body if getattr(each, "name", "").startswith("on_"))
            for hook in hooks:  # of a callback
                self._enter(hook, None)
        elif isinstance(definition, _Function):
            names = [each.arg for each in definition.args.args]
            given = dict(zip(names, call.args, strict=False)) if call else {}
            given |= {each.arg: each.value for each in call.keywords if each.arg} if call else {}
            held = frozenset(name for name, value in given.items() if self._holds(value))
            entry = (definition.name, bool(self._guards), held)
            if entry not in self._entered:
                self._entered.add(entry)
                outside, self._held = self._held, (self._held - given.keys()) | held
                is_run = call is not None or definition.name in ("main", "train")
                self._visit_all(definition.body, None if is_run else "")
                self._held = outside

    def _add(self, name: str, node: ast.stmt | ast.expr, *, is_sure: bool = True, code: str = "") -> None:
        kind: AlterationKind = "trained" if _CHOOSES_WEIGHTS.search(name) else "model"
        code = "".join(self._guards) + (code or ast.unparse(node))
        self._found.append(Alteration(name, kind, code, node, is_sure and not self._guards))


def loads_weights(call: ast.Call) -> bool:
    return callee(call) == "from_pretrained" and bool(_MODEL_CLASS.search(ast.unparse(call.func)))


def _builds(call: ast.Call) -> bool:
    """Whether it makes a model or its config from a name or a folder."""
    if callee(call) not in _BUILDERS:
        return isinstance(call.func, ast.Subscript) and "CONFIG_MAPPING" in ast.unparse(call.func)
    owner = ast.unparse(call.func)
    return "Peft" not in owner and bool(_MODEL_CLASS.search(owner) or _CONFIG_CLASS.search(owner))


def _field(target: ast.expr) -> str:
    while isinstance(target, ast.Subscript):
        target = target.value
    return getattr(target, "attr", None) or getattr(target, "id", "model")
