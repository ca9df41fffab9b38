"""What the train script's own arguments and code do to the model that the Trainer is given."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.objective import is_off, read_task_arguments
from cfgx.translator.own_code import OwnCode, callee
from cfgx.translator.reading import Setting
from cfgx.translator.unread import SCRIPT, mark_loop_code

_MODEL = lazy_pattern(
    r"(?:^|_)(?:q?lora|peft|quant\w*|(?:[48])?bits?|int[48]|rope|dropout|pdrop|drop_path|neftune|mm|tune|unfreeze"
    r"|shift_attn|sliding_window|resize_vocab|config_overrides)(?:_|$)"
)
_LOSS = lazy_pattern(
    r"(?:^|_)(?:loss|smoothing|pref|dpo|kto|ppo|kl|train_on|mask_history|completion_only)(?:_|$)|^beta$"
)
_ONLY_REPORTS = lazy_pattern(r"plot|log|print|eval|fused|liger")
_QUANTISES = lazy_pattern(r"(?:load_in_|use_)?(?:[48]bit|int[48])\w*|(?:quantization_)?bits?")
_RECOMPUTES = lazy_pattern(
    r"(?:^|_)(?:(?:grad|gradient|act|activation)s?_?(?:checkpoint|ckpt|chkpt)\w*|recompute?\w*|checkpoint_activations?"
    r"|use_(?:checkpoint|checkpointing|gc)|checkpointing)$"
)
_TURNS_ON_RECOMPUTE = ("gradient_checkpointing_enable", "apply_activation_checkpointing")
_NOT_TRAINED = lazy_pattern(r"teacher|judge|frozen|(?:^|[._])ref(?:erence)?(?:_|$)")
_DTYPES = ("torch_dtype", "dtype", "model_dtype")
_HALVES = {"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "fp16": "fp16", "half": "fp16"}


def read_own_arguments(args: TrainerArguments, *, but: Collection[str] = ()) -> None:
    """`but` are the arguments that a front end reads."""
    draft = args.draft
    named = {name: draft.settings[each.spelling] for name, each in args.foreign.items() if name not in but}
    on = {
        name for name, each in named.items() if not is_off(each.value) and str(each.value) not in ("16", "32")
    }
    switches = [name for name in named if _QUANTISES.fullmatch(name)]
    for name, setting in named.items():
        is_idle = "quant" in name and bool(switches) and on.isdisjoint(switches)
        is_on = name in on if name in switches else not is_off(setting.value)
        if setting.role != "outside" or not is_on or is_idle or _ONLY_REPORTS.search(name):
            continue
        if _MODEL.search(name):
            draft.mark(setting, "model", topic="model")
        elif _LOSS.search(name):
            draft.mark(setting, "training", "the train script's own loss is not carried over", topic="loss")
    is_factory = named.keys() >= {"stage", "template"} or args.program.launcher == "llamafactory-cli"
    read_task_arguments(draft, named, lora_by_default=is_factory and args.hidden is None)


def read_own_recompute(args: TrainerArguments) -> None:
    """A script may turn on activation checkpointing itself, whatever the Trainer's argument says."""
    draft, program = args.draft, args.program
    if draft.get("recompute.mode") != "none" or args.front_end is not None:
        return
    flags = {name: each for name, each in args.foreign.items() if _RECOMPUTES.search(name)}
    switches = {name: each for name, each in flags.items() if not name.endswith(("_kwargs", "_reentrant"))}
    for name, each in switches.items():
        if is_off(each.value) == bool(re.match(r"no_|disable_", name)):
            reason = (
                f"{each.spelling} is the train script's own argument, and may turn on gradient checkpointing"
            )
            draft.put("recompute.mode", Unknown(reason, each.position), draft.settings[each.spelling])
            return
    if not any(name in program.text for name in (*_TURNS_ON_RECOMPUTE, "kbit_training")):
        return
    code = program.code
    off = {"gradient_checkpointing", *switches}
    skipped = {
        part
        for node in code.nodes
        if isinstance(node, ast.If) and _needs_one_of(node.test, off)
        for statement in node.body
        for part in ast.walk(statement)
    }
    for node in code.nodes:
        if isinstance(node, ast.Call) and node not in skipped and _turns_on_recompute(node, off):
            setting = draft.state(f"{callee(node)}()", True, code.position(node))
            is_sure = callee(node) == _TURNS_ON_RECOMPUTE[0] and node in code.sure_nodes
            is_sure = is_sure and "gradient_checkpointing_disable" not in program.text
            unknown = Unknown("the train script may turn on gradient checkpointing", setting.position)
            draft.put("recompute.mode", "full" if is_sure else unknown, setting)
            return


def _needs_one_of(test: ast.expr, names: set[str]) -> bool:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(_needs_one_of(part, names) for part in test.values)
    return isinstance(test, ast.Attribute) and test.attr in names


def _turns_on_recompute(call: ast.Call, off: set[str]) -> bool:
    if callee(call) != "prepare_model_for_kbit_training":
        return callee(call) in _TURNS_ON_RECOMPUTE
    given = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "use_gradient_checkpointing")]
    return not any(getattr(each, "value", None) is False or _needs_one_of(each, off) for each in given)


def read_early_stopping(args: TrainerArguments) -> None:
    if "Stop" not in args.program.text:
        return
    from cfgx.translator.script_hooks import callbacks

    code = args.program.code
    stopping = [each for each in callbacks(code) if "Stop" in ast.unparse(each)]
    if stopping and isinstance(first := stopping[0], ast.expr):
        note = "a callback of the train script may end training early"
        text = "; ".join(ast.unparse(each) for each in stopping)
        mark_loop_code(args.draft, f"{SCRIPT}callbacks", text, code.position(first), note)


def read_loaded_dtype(args: TrainerArguments) -> None:
    """On plain DDP nothing copies the weights, so a model that is loaded in 16 bits is updated in 16 bits."""
    draft, source = args.draft, args.program.source
    # PEFT keeps adapters in fp32.
    if draft.plan.objective.trained == "adapters" or re.search(
        r"get_peft_model|peft_config=\w+[,)]", args.program.text
    ):
        return
    stated = [draft.settings[args.foreign[name].spelling] for name in _DTYPES if name in args.foreign]
    setting = stated[0] if stated else None
    if setting is None and source is not None and "dtype" in source.text and ".float()" not in source.text:
        setting = _in_the_code(args, OwnCode(source))
    half = _HALVES.get(str(setting.value).removeprefix("torch.")) if setting else None
    if setting is None or half is None:
        return
    if half == draft.plan.precision.dtype:
        draft.put("precision.weights", "half", setting, how=f"the model is loaded in {half}")
    else:
        draft.mark(setting, "own", f"the model is loaded and updated in {half}", topic="precision")


def trained_model_loads(code: OwnCode) -> list[ast.Call]:
    """The calls that surely load a model, other than a teacher or another one that is not trained."""
    frozen = {
        part
        for node in code.sure_nodes
        if isinstance(node, ast.Assign) and _NOT_TRAINED.search(ast.unparse(node.targets[0]))
        for part in ast.walk(node.value)
    }
    return [
        node
        for node in code.sure_nodes
        if isinstance(node, ast.Call)
        and node not in frozen
        and callee(node) in ("from_pretrained", "from_config")
        and re.search(r"Model|For[A-Z]", ast.unparse(node.func))
    ]


def _in_the_code(args: TrainerArguments, code: OwnCode) -> Setting | None:
    loads = trained_model_loads(code)
    stated = [each for call in loads for each in call.keywords if each.arg in _DTYPES]
    values = {ast.unparse(each.value).strip("'").removeprefix("torch.") for each in stated}
    if len(stated) != len(loads) or len(values) != 1 or not values <= _HALVES.keys():
        return None
    return args.draft.state(f"from_pretrained({stated[0].arg}=)", values.pop(), code.position(loads[0]))
