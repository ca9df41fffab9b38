"""The kind of loss and the weights that it trains: how jobs state them, and what a target makes of them."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.objective import LossKind
from cfgx.translator.draft import Draft
from cfgx.translator.output import Outcome, Output
from cfgx.translator.own_code import OwnCode, callee, freezes, own_flags, own_launch, own_source
from cfgx.translator.reading import Setting

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

KIND: PlanKey = "objective.kind"
ORDER: PlanKey = "objective.sentence_order"
TRAINED: PlanKey = "objective.trained"
OWN_MODEL = "your own model"
ARCHITECTURES = "config.json: architectures"
GPT_CLASS = "GPT class"
"""The topic of a setting that names the user's own GPT, whose architecture Megatron asks for."""

_KIND_OF_WORD: dict[str, LossKind] = {
    **dict.fromkeys(("dpo", "kto", "orpo", "simpo", "cpo", "ipo", "bco"), "preference"),
    **dict.fromkeys(("rm", "reward", "prm"), "reward"),
    **dict.fromkeys(("ppo", "grpo", "rloo", "rlhf"), "reinforcement"),
    **dict.fromkeys(("glue", "classification", "ner", "squad", "swag"), "other"),
    **dict.fromkeys(("pt", "sft", "clm"), "next-token"),
    "mlm": "masked-lm",
}
_KIND_OF_HEAD: dict[str, LossKind] = {
    r"ForCausalLM|LMHeadModel": "next-token",
    r"ForMaskedLM|BertForPreTraining": "masked-lm",
    r"For(?:\w+Classification|QuestionAnswering|MultipleChoice|Seq2SeqLM|ConditionalGeneration)": "other",
}
_LOSS_NAMES = {
    "preference": "a preference loss",
    "reward": "a reward model's loss",
    "other": "this task's loss",
}
_STAGES = ("stage", "rlhf_type", "training_stage")
_METHODS = (
    "finetuning_type",
    "fine_tuning",
    "train_type",
    "sft_type",
    "tuner_type",
    "peft_type",
    "peft_method",
)
_ADAPTER_SWITCH = lazy_pattern(
    r"(?:use_|enable_|apply_|with_)?(?:q_?lora|lora|peft|peft_lora|adapters?|vera|lokr|reft|p(?:refix|rompt)_tuning)"
    r"(?:_enabled?)?"
)
_ADAPTER_RANK = ("lora_r", "lora_rank", "lora_dim", "lora_config", "peft_config")
_ADAPTER_OPTION = lazy_pattern(
    r"(?<!ga)lora|peft|dora|mora|pissa|vera_|lokr_|adapter_|^num_prefix|^prefix_path|modules_to_save"
)
_FREEZES = lazy_pattern(r"freeze|frozen|^tune_mm_mlp|^fix_(?:vit|llm)|^only_train|^trainable_")
_OFF = ("false", "no", "n", "f", "off", "0", "0.0", "none", "null", "", "[]")
_TRAINER = lazy_pattern(r"(?:Online)?([A-Za-z]+)Trainer")
_WORTH_PARSING = lazy_pattern(r"get_peft_model|peft_config|requires_grad")
_MAY_ADD_TERMS = lazy_pattern(r"(?m)^\s*loss\s*(?:[-+]=|=.*\s[-+]\s)|logsigmoid")
# Their scripts hand a model to an engine, as the written `setup` does.
ENGINES = ("deepspeed", "colossalai", "colossalai-gpc")


def is_off(value: object) -> bool:
    return not isinstance(value, Unknown) and str(value).lower() in _OFF


def kind_named_by(name: str) -> LossKind | None:
    """The loss that a stage, a subcommand or a file such as run_dpo.py is named for."""
    words = re.findall(r"[a-z]+", os.path.basename(name).lower())
    kinds = [kind for word, kind in _KIND_OF_WORD.items() if word in words]
    return kinds[0] if kinds else None


def read_task_arguments(draft: Draft, named: Mapping[str, Setting], *, lora_by_default: bool = False) -> None:
    """The arguments by which fine-tuning programs choose a loss and adapters. `named` has no dashes."""
    for stage in (named[name] for name in _STAGES if name in named):
        kind = stage.value if isinstance(stage.value, Unknown) else kind_named_by(str(stage.value))
        if kind is not None:
            draft.put(KIND, kind, stage)
        if stage.value == "sft" and is_off(getattr(named.get("train_on_prompt"), "value", None)):
            note = "only the responses are scored, and the output's batches do not mask the prompts"
            draft.mark(stage, "training", note, topic="loss")
    choices = [named[name] for name in _METHODS if name in named]
    choices += [setting for name, setting in named.items() if _ADAPTER_SWITCH.fullmatch(name)]
    if lora_by_default and not choices:
        choices = [draft.default(_METHODS[0], "lora", "LLaMA-Factory's default")]
    choices = choices or [named[name] for name in _ADAPTER_RANK if name in named]
    frozen = [setting for name, setting in named.items() if _FREEZES.search(name)]
    options = [each for name, each in named.items() if _ADAPTER_OPTION.search(name) and each not in choices]
    chosen = next((each for each in choices if not is_off(each.value) and each.value != "full"), None)
    if chosen is not None:
        how = "some" if chosen.value == "freeze" else "adapters"
        draft.put(TRAINED, chosen.value if isinstance(chosen.value, Unknown) else how, chosen)
        draft.link(TRAINED, *choices)
        for setting in (each for each in (*choices, *options, *frozen) if each.role != "unknown"):
            draft.mark(setting, "model", topic="model")
            draft.link(TRAINED, setting)
        return
    for setting in options if choices else ():
        draft.mark(setting, "inert", "no adapter is enabled")
    frozen = [setting for setting in frozen if not is_off(setting.value)]
    if frozen or choices:
        draft.put(TRAINED, "some" if frozen else "all", *(frozen or choices))
    for setting in frozen:
        draft.mark(setting, "model", topic="model")


def read_objective(job: Job, draft: Draft, *, is_written: bool) -> None:
    """What the reader left open: from the user's script, and from the class of the model's config."""
    if draft.dialect == "megatron":
        return
    source = None if is_written else own_source(job)
    if source is not None and _WORTH_PARSING.search(source.text) and not draft.has(TRAINED):
        _read_trained(draft, OwnCode(source))
    if draft.dialect in ENGINES and not is_written and (launch := own_launch(job)):
        _read_engine_launch(draft, launch)
    if draft.dialect == "huggingface":
        _read_trainer_loss(job, draft)
    elif source is not None and _MAY_ADD_TERMS.search(source.text):
        _read_loop_loss(draft, OwnCode(source))
    if job.model is None or not (is_written or draft.dialect == "huggingface"):
        return
    if not draft.has(KIND):
        by_family = {"gpt": "next-token", "bert": "masked-lm"}.get(draft.plan.model.family or "")
        draft.put(KIND, _kind_of_heads(job.model.text) or by_family, how="the loss of the model's class")
    elif not is_written:
        _read_head(job, draft)
    if draft.plan.objective.kind == "masked-lm" and not draft.has(ORDER):
        draft.put(ORDER, "ForPreTraining" in job.model.text, how="the loss of the model's class")
    if is_written and not draft.has(TRAINED):
        draft.put(TRAINED, "all", how="nothing is frozen")


def _kind_of_heads(text: str) -> LossKind | None:
    kinds = [kind for pattern, kind in _KIND_OF_HEAD.items() if re.search(pattern, text)]
    return kinds[0] if len(kinds) == 1 else None


def _read_head(job: Job, draft: Draft) -> None:
    """The script's class decides the head, whichever one the config was saved with."""
    setting, kind = draft.settings.get(ARCHITECTURES), draft.plan.objective.kind
    if setting is None or kind not in ("next-token", "other"):
        return
    source = own_source(job)
    pattern = next(pattern for pattern, each in _KIND_OF_HEAD.items() if each == kind)
    head = re.search(pattern, source.text) if source else None
    body = re.match(r"\['(\w+?)(?:For[A-Z]|LMHeadModel)", str(setting.value))
    if body is None or _kind_of_heads(str(setting.value)) in (None, kind):
        return
    if kind == "next-token":
        setting.value = [body[1] + ("LMHeadModel" if body[1] == "GPT2" else "ForCausalLM")]
        draft.mark(setting, "default", "the train script builds a language model", topic="model")
    else:
        setting.value = [body[1] + (head[0] if head else "ForSequenceClassification")]
        draft.mark(
            setting,
            "model",
            "the train script builds a model whose head is not a language-model head",
            topic="model",
        )


def _read_trained(draft: Draft, code: OwnCode) -> None:
    calls = [node for node in code.sure_nodes if isinstance(node, ast.Call)]
    gives_config = any(callee(call) == "LoraConfig" for call in calls)
    for call in calls:
        is_given = gives_config and any(keyword.arg == "peft_config" for keyword in call.keywords)
        if is_given or callee(call) == "get_peft_model":
            name = "peft_config" if is_given else "get_peft_model"
            draft.put(
                TRAINED, "adapters", _of_the_script(draft, draft.state(name, True, code.position(call)))
            )
            return
    for node in code.sure_nodes:
        if isinstance(node, ast.stmt | ast.expr) and freezes(node):
            # A teacher or a reference model is frozen whole, and is not the model that is trained.
            if not re.search(r"teacher|ref_model|reference_model|\bema", code.source.text):
                setting = draft.state("requires_grad", False, code.position(node))
                draft.put(TRAINED, "some", _of_the_script(draft, setting))
            return


def _of_the_script(draft: Draft, setting: Setting) -> Setting:
    draft.mark(setting, "own", topic="model")
    return setting


def _read_engine_launch(draft: Draft, launch: Launch) -> None:
    """A script with a loop of its own may be named for its loss, and take its adapters from a flag."""
    name = os.path.basename(launch.script.shown)
    if (kind := kind_named_by(name)) in ("preference", "reward", "reinforcement"):
        draft.put(KIND, kind, draft.state("train script", name, launch.position))
    flags = own_flags(launch)
    switches = [name for name in flags if _ADAPTER_SWITCH.fullmatch(name)]
    for name in switches or [name for name in _ADAPTER_RANK if name in flags]:
        if not is_off(flags[name]) and not draft.has(TRAINED):
            setting = draft.state(f"--{name}", flags[name], launch.position)
            draft.put(TRAINED, "adapters", _of_the_script(draft, setting))


def _read_loop_loss(draft: Draft, code: OwnCode) -> None:
    """The written step takes the model's loss as it is, so what a loop adds to it is lost."""
    for node in code.sure_nodes:
        if isinstance(node, ast.Call) and callee(node) == "logsigmoid":
            draft.put(KIND, "preference", draft.state("logsigmoid", True, code.position(node)))
        elif isinstance(node, ast.stmt) and _adds_to_loss(node):
            setting = draft.state("loss terms", True, code.position(node))
            setting.is_own = True
            draft.mark(
                setting, "training", "the loop adds a term to the loss; the output does not", topic="loss"
            )


def _adds_to_loss(node: ast.stmt) -> bool:
    match node:
        case ast.Assign(targets=[ast.Name(id="loss")], value=ast.BinOp(op=ast.Add() | ast.Sub()) as value):
            return ".item()" not in ast.unparse(value)
        case ast.AugAssign(
            target=ast.Name(id="loss"), op=ast.Add() | ast.Sub(), value=ast.BinOp(op=ast.Mult())
        ):
            return ".item()" not in ast.unparse(node)
    return False


def _read_trainer_loss(job: Job, draft: Draft) -> None:
    launch, source = own_launch(job), own_source(job)
    text = re.sub(r"(?m)^\s*(?:#.*|(?:from|import) [^;\n]*)", "", source.text) if source else ""
    if source is not None and (own := re.search(r"def compute_loss\(|compute_loss_func\s*=", text)):
        name = "compute_loss" if own[0].startswith("def") else "compute_loss_func"
        draft.mark(draft.state(name, True, None), "own", topic="loss")
    if draft.has(KIND):
        return
    trainers = {kind_named_by(name) for name in re.findall(rf"\b{_TRAINER.pattern}[()]", text)} - {None}
    kind = trainers.pop() if len(trainers) == 1 else _kind_of_heads(text)
    if source is None and launch is not None:
        kind = kind_named_by(launch.script.shown)
        if kind == "next-token" and job.model is not None and _kind_of_heads(job.model.text) == "other":
            return  # the config's head says more than the name of a script that is not in sight
    if kind is not None:
        name = os.path.basename(launch.script.shown if launch else job.source.path)
        draft.put(KIND, kind, draft.state("train script", name, launch.position if launch else None))


def keeps_own_code(output: Output, setting: Setting) -> bool:
    """Whether a part of the user's code still runs: in their script, or in the model that `setup` takes."""
    source, target = output.reading.dialect, output.target
    if setting.role not in ("own", "alters", "unread") or target == "megatron":
        return setting.topic == GPT_CLASS
    if source not in ENGINES:
        return source == target and not output.reading.is_run_by_front_end
    if setting.topic in ("loop", "state"):  # the output has a loop of its own
        return False
    if setting.topic == "loss" and output.plan.parallel.pipeline != 1:  # a pipeline's loss is written out
        return False
    return output.reading.job.model is None  # else the output names a stock class


def outcome_of_objective(output: Output, key: PlanKey) -> Outcome:
    """The fate of a key that the writer did not settle."""
    value, target, source = output.plan.get(key), output.target, output.reading.dialect
    if value in ("next-token", "all"):
        return Outcome("exact")
    if output.keeps_trainer_script:
        return Outcome("exact", "the train script")
    setting = next((each for each in output.reading.settings if key in each.keys), None)
    if setting is not None and keeps_own_code(output, setting):
        return Outcome("exact", OWN_MODEL, "it is a required input of the converted job")
    if key == "objective.base_bits":
        return Outcome("changed", None, f"the source quantizes the model, and the {target} job does not")
    if key in ("objective.lora_rank", "objective.lora_targets"):
        return Outcome("changed", None, f"the {target} job has no LoRA, and trains all weights")
    if key == TRAINED:
        what = {"adapters": "trains only adapters", "some": "freezes some weights"}
        said = what.get(value, "may train only some weights")
        return Outcome("changed", None, f"the source {said}, and the {target} job trains all of them")
    kind = output.plan.objective.kind
    # Only without a pipeline does the written step take the loss from the model.
    takes_models_loss = target != "megatron" and source != "megatron" and output.plan.parallel.pipeline == 1
    if kind in ("masked-lm", "other") and takes_models_loss:
        return Outcome("exact", "the model's own loss")
    loss = _LOSS_NAMES.get(kind or "other", f"a {kind} loss")
    return Outcome("changed", None, f"{loss} is not carried over; the {target} job trains a language model")
