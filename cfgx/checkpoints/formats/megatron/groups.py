"""Which of the optimizer's groups Megatron puts a parameter in."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import names
from .saved import Args

Group = Mapping[str, Any]


def group_of(name: str, axes: int, groups: Sequence[Group], args: Args) -> int:
    """By Megatron's own rules. Of a program that has others, the groups' sizes then disagree."""
    is_decayed_norm = args.get("apply_wd_to_qk_layernorm") and (
        "q_layernorm" in name or "k_layernorm" in name
    )
    is_decayed = axes > 1 or bool(is_decayed_norm)
    is_decoupled = name in (names.EMBEDDING, names.HEAD) and args.get("decoupled_lr") is not None

    def fit(number: int) -> tuple[bool, ...]:
        group = groups[number]
        has_own_rate = bool(group.get("is_decoupled_lr")) or not group.get("default_config", True)
        return has_own_rate == is_decoupled, bool(group.get("wd_mult", 1)) == is_decayed

    return max(range(len(groups)), key=fit)
