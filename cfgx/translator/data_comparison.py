"""Where two jobs' data differs. Paths are compared as text, and other text may name the same files."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Iterator

from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.schemas.plan_keys import weight
from cfgx.translator.data import MASKS, TOKENIZER_FILES, is_megatron_data, needs_end_token, weights_and_paths
from cfgx.translator.difference import Difference
from cfgx.translator.reading import Reading

_AS_TEXT = "the paths are compared as text"


def compare_data(left: Reading, right: Reading) -> Iterator[Difference]:
    """Data that one job alone states is no difference."""
    yield from _compare_masks(left, right)
    a, b = left.plan.data, right.plan.data
    if not all("data.kind" in side.origins for side in (left, right)):
        return
    if not (is_megatron_data(left.plan) and is_megatron_data(right.plan)):
        if a.kind != b.kind:
            yield Difference(
                "data.kind",
                a.kind,
                b.kind,
                "training",
                False,
                "cfgx does not read the code that loads the data",
            )
        return
    if a.kind != b.kind:
        yield Difference("data.kind", a.kind, b.kind, "training")
        return
    yield from _compare_blends(left, right)
    yield from _compare_splits(left, right)
    yield from _compare_planned_samples(left.plan, right.plan)
    keys: list[PlanKey] = ["data.seed", "data.order", "data.order_cut", "data.tokenizer"]
    if not all(side.blend and weights_and_paths(side.blend)[0] is None for side in (a, b)):
        keys.append("data.surplus")
    if any(needs_end_token(side.plan) or _pads(side.plan) for side in (left, right)):
        keys.append("data.tokenizer_options")
    for key in keys:
        yield from _compare_key(left, right, key)
    for key in TOKENIZER_FILES:
        ours, theirs = left.plan.get(key), right.plan.get(key)
        if None not in (ours, theirs) and not _same_paths([ours], [theirs]):
            yield Difference(key, ours, theirs, "training", False, _AS_TEXT)


def _pads(plan: Plan) -> bool:
    return "null_tokenizer_pad_id" in dict(plan.data.tokenizer_options or ())


def _compare_key(left: Reading, right: Reading, key: PlanKey) -> Iterator[Difference]:
    a, b = left.plan.get(key), right.plan.get(key)
    if key in left.origins and key in right.origins and a != b:
        is_certain = None not in (a, b) and key != "data.tokenizer_options"
        if key == "data.tokenizer_options" and None not in (a, b):
            is_certain = _end_tokens_differ(left.plan, right.plan)
        note = (
            "a cyclic data loader draws different samples when the parallel layout changes"
            if key == "data.order_cut"
            else ""
        )
        yield Difference(key, a, b, weight(key), is_certain, note)


def _end_tokens_differ(left: Plan, right: Plan) -> bool:
    """Only a null tokenizer's are known without its files."""
    tokens = []
    for plan in (left, right):
        options = dict(plan.data.tokenizer_options or ())
        size = options.get("vocab_size")
        if plan.data.tokenizer != "NullTokenizer" or not isinstance(size, int):
            return False
        end = options.get("null_tokenizer_eod_id", size - 1)
        tokens.append((end if needs_end_token(plan) else None, options.get("null_tokenizer_pad_id", -1)))
    return tokens[0] != tokens[1]


def _compare_masks(left: Reading, right: Reading) -> Iterator[Difference]:
    for key, flag in MASKS.items():
        a, b = left.plan.get(key), right.plan.get(key)
        yield from _compare_key(left, right, key)
        silent = [side for side in (left, right) if key not in side.origins]
        if (a or b) and any(side.plan.objective.kind is not None for side in silent):
            yield Difference(key, a, b, "training", False, "the other job leaves this to its own code")
        stated = [any(each.name == flag for each in side.settings) for side in (left, right)]
        if (
            a is False
            and b is False
            and left.dialect == right.dialect == "megatron"
            and stated[0] != stated[1]
        ):
            note = "one job enables it, but its attention kernel is assumed to ignore it"
            yield Difference(key, stated[0], stated[1], "training", False, note)


def _compare_blends(left: Reading, right: Reading) -> Iterator[Difference]:
    a, b = left.plan.data, right.plan.data
    if a.blend is None or b.blend is None:
        places = [side.blend_file or side.blend for side in (a, b)]
        if places[0] != places[1]:
            yield Difference("data.blend", places[0], places[1], "training", False, _AS_TEXT)
        return
    if a.blend == b.blend:
        return
    (our_weights, our_paths), (their_weights, their_paths) = map(weights_and_paths, (a.blend, b.blend))
    has_variables = any("${" in word for word in (*a.blend, *b.blend))
    is_alike = len(our_paths) == len(their_paths) and _same_shares(our_weights, their_weights)
    if not is_alike:
        yield Difference("data.blend", a.blend, b.blend, "training", not has_variables)
    elif not _same_paths(our_paths, their_paths):
        # The same files in another order have other weights, or are drawn in another order.
        is_reordered = _same_paths(sorted(our_paths), sorted(their_paths))
        yield Difference(
            "data.blend", a.blend, b.blend, "training", is_reordered, "" if is_reordered else _AS_TEXT
        )


def _same_paths(ours: list[str], theirs: list[str]) -> bool:
    return list(map(posixpath.normpath, ours)) == list(map(posixpath.normpath, theirs))


def _same_shares(ours: list[float] | None, theirs: list[float] | None) -> bool:
    if ours is None or theirs is None:
        return (ours or [1.0]) == (theirs or [1.0])
    return all(map(math.isclose, ours, theirs))


def _compare_splits(left: Reading, right: Reading) -> Iterator[Difference]:
    """Only the training share decides what is trained. Without a split, it is all of the blend."""
    a, b = left.plan.data.split, right.plan.data.split
    unknown = [side.is_unknown("data.split") for side in (left, right)]
    if any(unknown):
        if not all(unknown):
            yield Difference("data.split", a, b, "training", False)
        return
    ours, theirs = ([share / (sum(each) or 1) for share in each] for each in (a or (1, 0, 0), b or (1, 0, 0)))
    if not _same_shares(ours, theirs):
        yield Difference("data.split", a, b, "reporting" if math.isclose(ours[0], theirs[0]) else "training")


def _compare_planned_samples(left: Plan, right: Plan) -> Iterator[Difference]:
    consumed = left.consumed_samples()
    a, b = (plan.data.samples or consumed for plan in (left, right))
    if a is None or b is None or a == b or consumed != right.consumed_samples():
        return  # another length is a difference of its own
    is_near = abs(a - b) < (left.batch.global_ or 0)
    note = "the order differs only if this adds an epoch, or changes how the last epoch is shuffled"
    yield Difference("data.samples", a, b, "rounding" if is_near else "training", is_near, note)
