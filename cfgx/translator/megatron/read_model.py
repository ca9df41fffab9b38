"""The model's shape."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks import megatron
from cfgx.models.architecture import Architecture
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.read_layout import PATTERN
from cfgx.translator.megatron.read_traits import LATENT, read_traits

ARCHITECTURE = "ARCHITECTURE_FLAGS"
OUTPUT_INIT = "output layers' initialization"
ENGINE_GELU = "--use-te-activation-func"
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
_POSITIONS = {"learned_absolute": "learned", "absolute": "learned", "rotary": "rope", "yarn": "rope"}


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
    if args.flag("--kv-channels") and not args.flag(LATENT):
        args.take("model.head_size", "--kv-channels")
    _read_architecture(args, heads)
    read_traits(args)
    if draft.plan.model.family == "bert":
        _read_bert(args)
    draft.architecture = _only_counted(args)


def _only_counted(args: MegatronArguments) -> Architecture:
    """What the memory estimate needs beyond the Plan."""

    def size(name: str) -> int:
        value = args.value(name)
        return value if isinstance(value, int) and value > 0 else 0

    is_unpadded = args.flag("--padded-vocab-size") or args.flag("--no-pad-vocab-size")
    return Architecture(
        vocab_multiple=0 if is_unpadded else size("--make-vocab-size-divisible-by") or 128,
        encoder_decoder=args.draft.plan.model.family == "t5",
        decoder_layers=size("--decoder-num-layers"),
    )


def _read_bert(args: MegatronArguments) -> None:
    """Without the sentence-order head there are no token types. The prediction head's GELU is never fused."""
    draft, name = args.draft, "--bert-no-binary-head"
    types = compute(lambda without: None if without else 2, args.value(name))
    draft.put("model.token_types", types, *args.stated(name))
    if draft.plan.model.activation not in (None, "gelu") and args.value("--openai-gelu") is False:
        draft.put("model.head_activation", "gelu", draft.default("prediction head's activation", "gelu"))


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
    args.draft.put("model.family", family or "gpt", *program, how="set by the program and its flags")


def _read_architecture(args: MegatronArguments, heads: Any) -> None:
    draft, unread = args.draft, args.unread(ARCHITECTURE)
    if args.flag("--use-checkpoint-args"):
        unread = Unknown("the model's flags come from the checkpoint", args.position("--use-checkpoint-args"))

    def put(key: PlanKey, decide: Callable[..., Any], *names: str) -> Any:
        value = compute(decide, *map(args.value, names))
        unstated = unread is not None and not args.stated(*names)
        return draft.put(key, unread if unstated else value, *args.behind(*names))

    is_legacy = not megatron.CORE_MODELS_BY_DEFAULT.holds_in(args.release)
    is_fused_by_default = schema("megatron")["--no-bias-gelu-fusion"].exists_in(args.release)
    fusion = "--no-bias-gelu-fusion" if is_fused_by_default else "--bias-gelu-fusion"

    def gelu(openai: bool, switched: bool, unbiased: bool, by_engine: bool) -> str:
        """The kernel that adds the bias computes the tanh form, and so does Transformer Engine's."""
        is_fused = switched != is_fused_by_default and not unbiased
        return "gelu-tanh" if is_fused or by_engine or (openai and is_legacy) else "gelu"

    def activation(*switches: bool) -> str:
        return next(name for name, on in zip(ACTIVATION_FLAGS, switches, strict=True) if on)

    def positions(kind: str, rotary: bool, without: bool) -> str:
        if rotary:
            return "rope"
        named = _POSITIONS.get(kind, kind)
        if named == "none" and args.flag(LATENT):  # it rotates by itself
            return "rope"
        return "none" if without and named == "learned" else named

    if args.stated(*ACTIVATION_FLAGS.values()) or args.hidden is not None:
        put("model.activation", activation, *ACTIVATION_FLAGS.values())
        draft.link("model.activation", *args.stated("--openai-gelu"))
    else:
        form = compute(
            gelu, *map(args.value, ("--openai-gelu", fusion, "--disable-bias-linear", ENGINE_GELU))
        )
        settings = args.stated("--openai-gelu", fusion) or [draft.default("activation", form)]
        draft.put("model.activation", form if unread is None else unread, *settings)
    put("model.norm", str.lower, "--normalization")
    put("model.norm_eps", float, "--norm-epsilon")
    put("model.init_std", float, "--init-method-std")
    draft.put("model.output_init", "scaled", draft.default(OUTPUT_INIT, "scaled", "std / sqrt(2 x layers)"))
    put("model.tied", lambda untied: not untied, "--untie-embeddings-and-output-weights")
    put("model.bias", lambda disabled: not disabled, "--disable-bias-linear")
    put(
        "model.qkv_bias",
        lambda disabled, added: added or not disabled,
        "--disable-bias-linear",
        "--add-qkv-bias",
    )
    base = args.first("--rotary-base", "--rotary-position-embeddings-theta")
    kind = put("model.positions", positions, *POSITION_FLAGS)
    if kind not in ("learned", "none", "relative", "alibi") or args.flag(LATENT):
        put("model.rope_base", float, base)

    if args.flag("--num-key-value-heads"):
        args.take("model.kv_heads", "--num-key-value-heads")
    elif args.value("--group-query-attention") is False:
        put("model.kv_heads", lambda _: heads, "--group-query-attention")
        args.mark("inert", "does nothing without --group-query-attention", "--num-query-groups")
    else:
        put("model.kv_heads", lambda groups, _: groups, "--num-query-groups", "--group-query-attention")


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
        draft.assume(
            "cfgx assumes that --vocab-size equals the tokenizer's vocabulary size",
            args.position("--vocab-size"),
        )
    size = compute(pad, *map(args.value, VOCABULARY_FLAGS), draft.get("parallel.tensor"))
    draft.put("model.vocab", size, *args.stated(*VOCABULARY_FLAGS), how="padded as Megatron pads it")
