"""The model's shape."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks import megatron
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.read_layout import PATTERN
from cfgx.translator.megatron.read_traits import read_traits

ARCHITECTURE = "ARCHITECTURE_FLAGS"
POSITION_FLAGS = ("--position-embedding-type", "--use-rotary-position-embeddings", "--no-position-embedding")
VOCABULARY_FLAGS = ("--vocab-size", "--make-vocab-size-divisible-by", "--no-pad-vocab-size")
ACTIVATION_FLAGS = {"swiglu": "--swiglu", "squared-relu": "--squared-relu", "quick-geglu": "--quick-geglu"}
_FAMILY_OF_NAME = (
    (r"(?<![a-z])ict(?![a-z])|orqa|retriever", "ict"),
    (r"bert|^(?:race|mnli|qqp)$", "bert"),
    (r"t5", "t5"),
    (r"retro", "retro"),
    (r"vlm|llava|multimodal|mimo|_vl\b", "vlm"),
    (r"vision|(?<![a-z])vit(?![a-z])", "vision"),
    (r"mamba|hybrid", "hybrid"),
)
_POSITIONS = {"learned_absolute": "learned", "absolute": "learned", "rotary": "rope"}


def read_model(args: MegatronArguments, script: str) -> None:
    draft = args.draft
    _read_family(args, script)
    pattern = args.first(*PATTERN)
    pattern_wins = megatron.HYBRID_PATTERN_SETS_LAYERS.holds_in(args.release)
    if args.flag(pattern) and (pattern_wins or not args.flag("--num-layers")):
        layers = compute(lambda text: len(text.partition("/")[0].replace("|", "")), args.value(pattern))
        draft.put("model.layers", layers, how=f"the length of {pattern}")
        draft.link("model.layers", *args.stated("--num-layers"))
    else:
        args.take("model.layers", "--num-layers", "--encoder-num-layers")
    hidden = args.take("model.hidden", "--hidden-size")
    heads = args.take("model.heads", "--num-attention-heads")
    args.take("model.sequence", "--seq-length", "--encoder-seq-length")
    args.take("model.max_positions", "--max-position-embeddings")
    args.take("model.hidden_dropout", "--hidden-dropout")
    args.take("model.attention_dropout", "--attention-dropout")
    if args.flag("--ffn-hidden-size"):
        args.take("model.ffn", "--ffn-hidden-size")
    else:
        width = compute(
            lambda size, gated: int(8 * size / 3 / 64) * 64 if gated else 4 * size,
            hidden,
            args.value("--swiglu"),
        )
        draft.put("model.ffn", width, draft.default("--ffn-hidden-size", width), how="from the hidden size")
    if args.flag("--kv-channels"):
        args.take("model.head_size", "--kv-channels")
    _read_architecture(args, heads)
    _read_experts(args)
    draft.architecture = read_traits(args)


def _read_family(args: MegatronArguments, script: str) -> None:
    task = args.value("--task")
    clues = [script, task if isinstance(task, str) else ""]
    family = next(
        (name for clue in clues for pattern, name in _FAMILY_OF_NAME if re.search(pattern, clue.lower())),
        None,
    )
    if family is None and "gpt" not in script:
        tokenizer = args.value("--tokenizer-type")
        if args.stated("--decoder-seq-length") and args.stated("--encoder-seq-length"):
            family = "t5"
        elif args.stated(*PATTERN):
            family = "hybrid"
        elif args.stated("--bert-no-binary-head") or (isinstance(tokenizer, str) and "Bert" in tokenizer):
            family = "bert"
    program = [args.draft.settings["program"]] if script else []
    args.draft.put("model.family", family or "gpt", *program, how="by the program and its flags")


def _read_architecture(args: MegatronArguments, heads: Any) -> None:
    draft, unread = args.draft, args.unread(ARCHITECTURE)
    if args.flag("--use-checkpoint-args"):
        unread = Unknown("the model's flags come from the checkpoint", args.position("--use-checkpoint-args"))

    def put(key: PlanKey, decide: Callable[..., Any], *names: str) -> Any:
        value = compute(decide, *map(args.value, names))
        unstated = unread is not None and not args.stated(*names)
        return draft.put(key, unread if unstated else value, *args.behind(*names))

    def activation(*switches: bool) -> str:
        *chosen, tanh = switches
        is_legacy = not megatron.CORE_MODELS_BY_DEFAULT.holds_in(args.release)
        plain = "gelu-tanh" if tanh and is_legacy else "gelu"
        return next((name for name, on in zip(ACTIVATION_FLAGS, chosen, strict=True) if on), plain)

    def positions(kind: str, rotary: bool, without: bool) -> str:
        if rotary:
            return "rope"
        named = _POSITIONS.get(kind, kind)
        return "none" if without and named == "learned" else named

    put("model.activation", activation, *ACTIVATION_FLAGS.values(), "--openai-gelu")
    put("model.norm", str.lower, "--normalization")
    put("model.norm_eps", float, "--norm-epsilon")
    put("model.init_std", float, "--init-method-std")
    put("model.tied", lambda untied: not untied, "--untie-embeddings-and-output-weights")
    put("model.bias", lambda disabled: not disabled, "--disable-bias-linear")
    put(
        "model.qkv_bias",
        lambda disabled, added: added or not disabled,
        "--disable-bias-linear",
        "--add-qkv-bias",
    )
    base = args.first("--rotary-base", "--rotary-position-embeddings-theta")
    if put("model.positions", positions, *POSITION_FLAGS) not in ("learned", "none", "relative", "alibi"):
        put("model.rope_base", float, base)

    if args.flag("--num-key-value-heads"):
        args.take("model.kv_heads", "--num-key-value-heads")
    elif args.value("--group-query-attention") is False:
        put("model.kv_heads", lambda _: heads, "--group-query-attention")
        args.mark("inert", "does nothing without --group-query-attention", "--num-query-groups")
    else:
        put("model.kv_heads", lambda groups, _: groups, "--num-query-groups", "--group-query-attention")


def _read_experts(args: MegatronArguments) -> None:
    name = args.first("--num-experts", "--num-experts-switch")
    count = args.value(name)
    if isinstance(count, list | tuple):
        # Megatron-DeepSpeed takes a count for each layer, and 1 is a dense layer.
        count = max(count) if max(count) > 1 else None
    if count in (None, 0):
        args.mark("inert", "the model has no experts", name)
        return
    args.draft.put("model.experts", count, args.setting(name))
    args.take("model.experts_per_token", *(["--topk"] if args.is_mds else []), "--moe-router-topk")


def read_vocabulary(args: MegatronArguments) -> None:
    """The rows of the embedding, padding included. Call it once the tensor size is put."""
    draft = args.draft
    if padded := args.stated("--padded-vocab-size"):
        draft.put("model.vocab", args.value("--padded-vocab-size"), *padded, *args.stated(*VOCABULARY_FLAGS))
        return
    if not args.flag("--vocab-size"):
        reason = "the size of the vocabulary is in the tokenizer's files"
        draft.put("model.vocab", Unknown(reason), *args.stated(*VOCABULARY_FLAGS))
        return
    tokenizer = args.value("--tokenizer-type")
    end_token = tokenizer == "NullTokenizer" and megatron.NULL_TOKENIZER_ADDS_END_TOKEN.holds_in(args.release)

    def pad(size: int, unit: int, unpadded: bool, tensor: int) -> int:
        multiple = 1 if unpadded else unit * tensor
        return -(-(size + end_token) // multiple) * multiple

    if isinstance(tokenizer, str) and not tokenizer.startswith("Null"):
        draft.assume("--vocab-size is taken to be the tokenizer's own size", args.position("--vocab-size"))
    size = compute(pad, *map(args.value, VOCABULARY_FLAGS), draft.get("parallel.tensor"))
    draft.put("model.vocab", size, *args.stated(*VOCABULARY_FLAGS), how="padded as Megatron pads it")
