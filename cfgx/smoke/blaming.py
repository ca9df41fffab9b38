"""Attributes a difference to a setting, and says whether `--allow` covers it."""

from __future__ import annotations

from collections.abc import Collection

from cfgx.schemas.key_types import PlanKey
from cfgx.smoke.results import FULL_SIZE, RunDifference

_UPDATE_SETTINGS = ("optimizer.", "schedule", "precision.")
# Both miniatures have the same global batch, and the tolerances span the precisions. So neither setting
# accounts for what a miniature shows: there these names stand for a fault in the loop.
_NEVER_IN_MINIATURE: tuple[PlanKey, ...] = ("batch.accumulation", "precision.dtype")
NOT_IN_LOGITS: tuple[PlanKey, ...] = (
    "model.layers", "model.hidden", "model.heads", "model.sequence", "model.vocab", "model.max_positions",
    "model.ffn", "model.expert_ffn", "model.init_std", "model.output_init", "model.embedding_init_std",
    "model.hidden_dropout", "model.attention_dropout", "model.embedding_dropout", "model.balance_loss",
    "model.balance_coefficient", "model.router_bias_rate",
)  # fmt: skip
"""Shrinking replaces these, or they act only in training, so they cannot account for other logits."""
# A run cannot tell which key of one of these is at fault.
_TOGETHER: tuple[tuple[PlanKey, ...], ...] = (
    ("model.balance_loss", "model.balance_coefficient"),
    (
        "model.rope_scaling", "model.rope_factor", "model.rope_original_positions", "model.rope_slow_turns",
        "model.rope_fast_turns",
    ),
)  # fmt: skip


def names(allow: Collection[str], setting: str) -> bool:
    """A section allows its keys, and any key of the schedule allows the schedule."""
    given = [name.removesuffix("_names") for name in allow]
    return any(f"{setting}.".startswith(f"{name}.") or name.startswith(f"{setting}.") for name in given)


def is_allowed(difference: RunDifference, allow: Collection[str]) -> bool:
    if difference.stage != FULL_SIZE and difference.setting in _NEVER_IN_MINIATURE:
        return False
    if difference.setting == "model":  # other logits, for a reason that is not known
        return names([name for name in allow if name not in NOT_IN_LOGITS], "model")
    related = next((keys for keys in _TOGETHER if difference.setting in keys), (difference.setting,))
    return any(names(allow, setting) for setting in related)


def explained(
    difference: RunDifference, earlier: list[RunDifference], allow: Collection[str], first_step: int
) -> RunDifference:
    """A setting that is already known to differ is a better suspect than a guess from the numbers."""
    if difference.quantity == "decay groups" or difference.setting == "batch.accumulation":
        return difference
    suspects = [each.setting for each in earlier if each.effect == "fails"]
    suspects = [each for each in suspects if each.startswith(_UPDATE_SETTINGS) and each != "precision.dtype"]
    if difference.setting == "schedule":
        suspects = [setting for setting in suspects if setting in ("schedule", "optimizer.lr")]
    if "decay" in difference.setting:  # the first update differs, which clipping cannot account for
        suspects.sort(key=lambda setting: "decay" not in setting)
    if difference.step == first_step and difference.quantity in ("loss", "gradient norm"):
        suspects = []  # no update has been made yet
    if difference.stage == "fp32":
        suspects = [setting for setting in suspects if not setting.startswith("precision.")]
    elif any(each.stage == "fp32" and each.setting == "batch.accumulation" for each in earlier):
        suspects.insert(0, "batch.accumulation")
    # An allowed option that no fact holds, such as bias correction or 16-bit weights, shows only here.
    if difference.setting.startswith("optimizer."):
        suspects += [name for name in allow if name.startswith("optimizer.params.")]
    elif difference.setting == "precision.dtype":
        suspects += [
            name for name in allow if name.split(".")[0] == "precision" and name != "precision.dtype"
        ]
    return difference._replace(setting=suspects[0]) if suspects else difference
