"""What Megatron's flags say of the architecture beyond the Plan's keys."""

from __future__ import annotations

import re

from cfgx.models.architecture import MOST_LAYERS, Architecture, ExpertLayers, LatentAttention
from cfgx.schemas.keys import schema
from cfgx.translator.megatron.arguments import MegatronArguments

_REPEATED_LIST = r"[\[(]([^\[\]()]*)[\])]\s*\*\s*(\d{1,4})"
_LONGEST_LIST = 4 * MOST_LAYERS


def read_traits(args: MegatronArguments) -> Architecture:
    """A flag whose value is not known counts as not stated."""
    is_unpadded = args.flag("--padded-vocab-size") or args.flag("--no-pad-vocab-size")
    return Architecture(
        vocab_multiple=0 if is_unpadded else max(1, _size(args, "--make-vocab-size-divisible-by", 128)),
        qk_norm="each head" if _stated(args, "--qk-layernorm") is True else "none",
        latent=_latent_attention(args) if _stated(args, "--multi-latent-attention") is True else None,
        expert_ffn=_size(args, "--moe-ffn-hidden-size"),
        expert_layers=_expert_layers(args),
        shared_ffn=_size(args, "--moe-shared-expert-intermediate-size"),
        encoder_decoder=args.draft.plan.model.family == "t5",
        decoder_layers=_size(args, "--decoder-num-layers"),
    )


def _stated(args: MegatronArguments, name: str) -> object:
    flag = args.flag(name)
    return flag.value if flag else None


def _size(args: MegatronArguments, name: str, default: int = 0) -> int:
    value = _stated(args, name)
    return value if isinstance(value, int) and value >= 0 else default


def _latent_attention(args: MegatronArguments) -> LatentAttention:
    return LatentAttention(
        query_rank=_size(args, "--q-lora-rank"),
        kv_rank=_size(args, "--kv-lora-rank", 32),
        plain_size=_size(args, "--qk-head-dim", 128),
        rotary_size=_size(args, "--qk-pos-emb-head-dim", 64),
        value_size=_size(args, "--v-head-dim", 128),
    )


def _expert_layers(args: MegatronArguments) -> ExpertLayers:
    key = schema("megatron").get("--expert-interval")
    if key is not None and key.exists_in(args.release):
        interval = _size(args, "--expert-interval", 2) or 1
        return ExpertLayers(first=interval - 1, every=interval)
    frequency = _stated(args, "--moe-layer-freq")
    if not frequency or not isinstance(frequency, str | int):
        return ExpertLayers()
    if re.fullmatch(r"[1-9]\d{0,5}", str(frequency)):
        return ExpertLayers(every=int(frequency))
    return ExpertLayers(without=_zeros_of(str(frequency)))


def _zeros_of(text: str) -> frozenset[int]:
    """The places of the zeros in a Python list such as ([0]*3+[1]*58)."""

    def repeated(run: re.Match[str]) -> str:
        items = f"{run[1]},"
        return items * min(int(run[2]), _LONGEST_LIST // len(items) + 1)

    for _ in range(3):
        text = re.sub(r"\[([^\[\]]*)\](?!\s*\*)", r"\1", text)
        text = re.sub(_REPEATED_LIST, repeated, text)[:_LONGEST_LIST]
    return frozenset(index for index, kind in enumerate(re.findall("[01]", text)) if kind == "0")
