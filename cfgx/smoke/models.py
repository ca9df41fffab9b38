"""Comparing the two sides' own models: at full size, by their logits, and by what random streams hide."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cfgx.runtime.drivers.protocol import ATTENTION_WEIGHTS, ModelReport, Observed, unpack
from cfgx.schemas.key_types import PlanKey
from cfgx.smoke import tolerances
from cfgx.smoke.blaming import NOT_IN_LOGITS
from cfgx.smoke.results import FULL_SIZE, RunDifference

SMALL = "small model"
_WIDTHS = ("model.hidden", "model.heads", "model.kv_heads", "model.head_size", "model.experts")
# By the first pattern that a tensor's role matches: the key to blame if one side lacks it, and for its shape.
_BY_ROLE: tuple[tuple[str, PlanKey, PlanKey], ...] = (
    (r"^head\.weight", "model.tied", "model.hidden"),
    (r"^positions", "model.positions", "model.max_positions"),
    (r"^token_types", "model.token_types", "model.token_types"),
    (r"^(pooler|next_sentence)", "objective.sentence_order", "model.hidden"),
    (r"^head_(dense|norm|bias)", "objective.kind", "model.hidden"),
    (r"query_(down|up)", "model.query_rank", "model.query_rank"),
    (r"kv_(down|up)", "model.kv_rank", "model.kv_rank"),
    (r"(query|key)_norm", "model.qk_norm", "model.qk_norm"),
    (r"norm\.bias", "model.norm", "model.hidden"),
    (r"norm\.", "model.norm_position", "model.hidden"),
    (r"(query|key|value)\.bias", "model.qkv_bias", "model.head_size"),
    (r"output\.bias", "model.output_bias", "model.hidden"),
    (r"mlp\.down\.bias|expert\.down\.bias", "model.bias", "model.hidden"),
    (r"shared_gate", "model.shared_gate", "model.hidden"),
    (r"shared_expert", "model.shared_ffn", "model.shared_ffn"),
    (r"router", "model.dense_layers", "model.experts"),
    (r"expert\.", "model.dense_layers", "model.expert_ffn"),
    (r"mlp\.(gate|up|in)\.", "model.activation", "model.ffn"),
    (r"mlp\.", "model.dense_layers", "model.ffn"),
    (r"attention\.", "model.kv_rank", "model.head_size"),
)


def compare_models(source: ModelReport, target: ModelReport) -> list[RunDifference]:
    """The first difference for each setting."""
    found = list(_compare_traits(source, target))
    widths_agree = all(each.setting not in _WIDTHS for each in found)
    found += _compare_shapes(source, target, widths_agree=widths_agree)
    found += _compare_frequencies(source, target)
    firsts: dict[str, RunDifference] = {}
    for each in found:
        firsts.setdefault(each.setting, each)
    found = list(firsts.values())
    if not same_logits(source, target):
        differing = (*(each.setting for each in found), *hinted(source, target))
        suspects = [*(key for key in differing if key not in NOT_IN_LOGITS), "model"]
        ours, theirs = _farthest(source, target)
        detail = "on the same weights and samples"
        found.append(RunDifference(SMALL, "logits", None, ours, theirs, suspects[0], detail=detail))
    return found


def same_logits(source: ModelReport, target: ModelReport) -> bool:
    return source.tensors == target.tensors and logits_gap(source, target) <= tolerances.LOGITS


def logits_gap(source: ModelReport, target: ModelReport) -> float:
    ours, theirs = _farthest(source, target)
    return abs(ours - theirs)


def _farthest(source: ModelReport, target: ModelReport) -> tuple[float, float]:
    pairs = zip(unpack(source.logits), unpack(target.logits), strict=False)
    return max(pairs, key=lambda pair: math.inf if math.isnan(gap := abs(pair[0] - pair[1])) else gap)


def hinted(source: ModelReport, target: ModelReport) -> list[str]:
    """The settings that the frameworks' configs state differently, and that prove nothing by themselves."""
    routed = source.traits.get("model.experts")
    keys = [key for key in source.hints if routed or not key.startswith("model.router")]
    return [key for key in keys if _differ(source.hints[key], target.hints.get(key))]


def _differ(ours: object, theirs: object) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return not math.isclose(ours, theirs, rel_tol=tolerances.SETTING)
    return ours is not None and theirs is not None and ours != theirs


def _compare_traits(source: ModelReport, target: ModelReport) -> Iterator[RunDifference]:
    traits = source.traits, target.traits
    # These follow another size unless they are set, and then differ only because it does.
    followed = {"model.kv_heads": all(each["model.kv_heads"] == each["model.heads"] for each in traits)}
    followed["model.head_size"] = all(
        (each["model.head_size"] or 0) * each["model.heads"] == each["model.hidden"] for each in traits
    )
    followed["model.unwindowed_layers"] = traits[0]["model.layers"] != traits[1]["model.layers"]
    for key, ours in source.traits.items():
        if _differ(ours, target.traits.get(key)) and not followed.get(key):
            quantity = key.partition(".")[2].replace("_", " ") if key != "objective.kind" else "objective"
            difference = RunDifference(FULL_SIZE, quantity, None, ours, target.traits[key], key)
            by_layout = key == "model.vocab" and source.padding and source.padding == target.padding
            yield difference._replace(effect="layout", detail="padded") if by_layout else difference


def _compare_shapes(
    source: ModelReport, target: ModelReport, *, widths_agree: bool
) -> Iterator[RunDifference]:
    """In the layers that both have. The vocabulary's rows are compared as a trait."""
    layers = min(side.traits["model.layers"] for side in (source, target))
    names = [name for name in source.shapes | target.shapes if _layer(name) < layers]
    # Where the experts differ, the MLPs' other tensors differ only because of that.
    apart = {name for name in names if (name in source.shapes) != (name in target.shapes)}
    other_experts = _differ(*(side.traits["model.experts"] for side in (source, target)))
    rerouted = {_layer(name) for name in apart if name.endswith("router.weight")}
    for name in names:
        ours, theirs = source.shapes.get(name), target.shapes.get(name)
        if re.search(r"\.(mlp|expert|shared_expert)\.", name) and (other_experts or _layer(name) in rerouted):
            continue
        if name in apart and not (other_experts and "router" in name):
            yield RunDifference(FULL_SIZE, name, None, _shape(ours), _shape(theirs), _blame(name, apart))
        elif ours and theirs and widths_agree and _sized(name, ours) != _sized(name, theirs):
            yield RunDifference(FULL_SIZE, name, None, _shape(ours), _shape(theirs), _keys(name)[1])


def _layer(name: str) -> int:
    number = re.search(r"(?:^|\.)(\d+)\.", name)
    return int(number[1]) if number else -1


def _sized(name: str, shape: list[int]) -> list[int]:
    return shape[1:] if name in ("embedding.weight", "head.weight", "head_bias.bias") else shape


def _shape(shape: list[int] | None) -> str:
    return " x ".join(map(str, shape)) if shape else "none"


def _keys(name: str) -> tuple[str, str]:
    matches = ((absent, resized) for pattern, absent, resized in _BY_ROLE if re.search(pattern, name))
    return next(matches, ("model", "model"))


def _blame(name: str, apart: set[str]) -> str:
    """For a tensor that one side lacks. If the MLP's last bias differs too, one setting gives all biases."""
    is_linear_bias = name.endswith(".bias") and _layer(name) >= 0 and "norm" not in name
    if is_linear_bias and any(each.endswith("down.bias") for each in apart):
        return "model.bias"
    return _keys(name)[0]


def _compare_frequencies(source: ModelReport, target: ModelReport) -> Iterator[RunDifference]:
    ours, theirs = source.frequencies, target.frequencies
    if len(ours) != len(theirs):
        if not ours or not theirs:
            yield RunDifference(
                FULL_SIZE, "RoPE frequencies", None, len(ours), len(theirs), "model.positions"
            )
        elif source.traits["model.head_size"] == target.traits["model.head_size"]:
            setting: PlanKey = (
                "model.rope_fraction" if source.traits["model.head_size"] else "model.rotary_size"
            )
            yield RunDifference(FULL_SIZE, "RoPE frequencies", None, len(ours), len(theirs), setting)
        return
    pairs = list(zip(ours, theirs, strict=True))
    apart = [pair for pair in pairs if not math.isclose(*pair, rel_tol=tolerances.FREQUENCY)]
    if apart:
        setting = _blame_frequencies(ours, theirs)
        detail = f"{len(apart)} of {len(pairs)} differ"
        yield RunDifference(FULL_SIZE, "RoPE frequency", None, *apart[-1], setting, detail=detail)


def _blame_frequencies(ours: Sequence[float], theirs: Sequence[float]) -> PlanKey:
    """No scaling changes the ratio of the two fastest frequencies, and unscaled, the rest follow from it."""
    ratios = [each[1] / each[0] if len(each) > 1 else 1.0 for each in (ours, theirs)]
    if not math.isclose(ratios[0], ratios[1], rel_tol=tolerances.FREQUENCY):
        return "model.rope_base"
    plain = ratios[0] ** (len(ours) - 1)
    both_scaled = not any(math.isclose(each[-1], plain, rel_tol=1e-3) for each in (ours, theirs))
    same_factor = math.isclose(ours[-1], theirs[-1], rel_tol=1e-3)
    return "model.rope_factor" if both_scaled and not same_factor else "model.rope_scaling"


def compare_observed(source: Observed, target: Observed) -> list[RunDifference]:
    return [
        *_compare_dropout(source.dropout, target.dropout),
        *_compare_spreads(source.spreads, target.spreads),
    ]


def _compare_dropout(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Iterator[RunDifference]:
    apart: dict[PlanKey, list[str]] = defaultdict(list)
    for site in sorted({*ours, *theirs}):
        if not math.isclose(ours.get(site, 0.0), theirs.get(site, 0.0), rel_tol=tolerances.SETTING):
            is_attention = site.endswith(ATTENTION_WEIGHTS)
            apart["model.attention_dropout" if is_attention else "model.hidden_dropout"].append(site)
    if apart.get("model.hidden_dropout") == ["the embedding"]:
        apart["model.embedding_dropout"] = apart.pop("model.hidden_dropout")
    for setting, (site, *others) in apart.items():
        detail = f"on {site}" + (f", and at {len(others)} more sites" if others else "")
        yield RunDifference(
            SMALL, "dropout", None, ours.get(site, 0.0), theirs.get(site, 0.0), setting, detail=detail
        )


def _compare_spreads(
    ours: Mapping[str, list[float]], theirs: Mapping[str, list[float]]
) -> Iterator[RunDifference]:
    """Each tensor by itself, and then all that one setting governs together, which shows a smaller error."""
    groups: dict[PlanKey, list[str]] = {
        "model.init_std": [],
        "model.output_init": [],
        "model.embedding_init_std": [],
    }
    for name in (name for name in ours if name in theirs):
        groups[_governs(name)].append(name)
    for setting, names in groups.items():
        drawn = [name for name in names if name.endswith(".weight") and "norm" not in name]
        for chosen in (*([name] for name in names), drawn):
            if chosen and _spreads_differ([(ours[name], theirs[name]) for name in chosen]):
                values = ours[chosen[0]][1], theirs[chosen[0]][1]
                yield RunDifference(SMALL, "initial spread", None, *values, setting, detail=f"in {chosen[0]}")
                if setting == "model.init_std":  # the other two follow it
                    return
                break


def _governs(name: str) -> PlanKey:
    if name in ("embedding.weight", "positions.weight"):
        return "model.embedding_init_std"
    is_last = name.endswith((".output.weight", ".down.weight"))
    return "model.output_init" if is_last else "model.init_std"


def _spreads_differ(pairs: Sequence[tuple[list[float], list[float]]]) -> bool:
    """The logarithm of the root mean square of n normal draws has a variance of 1 / 2n."""
    total = precision = 0.0
    for (our_count, ours), (their_count, theirs) in pairs:
        if not (ours > 0 and theirs > 0):
            if ours != theirs:
                return True
            continue
        weight = 1 / (0.5 / our_count + 0.5 / their_count)
        total += weight * math.log(ours / theirs)
        precision += weight
    return abs(total) > tolerances.SPREAD * math.sqrt(precision)
