"""Arguments that a script computes from an edited count, though they are no part of the layout."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from cfgx.base.edits import TextEdit
from cfgx.base.values import Position, Unknown
from cfgx.editing.editor import Editor
from cfgx.editing.literals import number, same
from cfgx.editing.spans import Span, bare_name, line_offsets
from cfgx.editing.stated import unqualified
from cfgx.editing.tracing import Proposal, is_formula, sources
from cfgx.rescaling.scripts import Argument, Script, traced
from cfgx.schemas.plan import KEYS, Plan

_COUNT = re.compile(
    r"world_?size|gpus?$|gpus?_(per|num|count)|nodes?$|machines$|nproc|processes$|(^|_)(n|num)_devices"
    r"|(^|_)(dp|tp|pp|mp)(_|$)|parallel_(size|degree)|ranks$",
    re.I,
)
_BATCH = re.compile(
    r"(?!.*(eval|val|test|gen|infer))(.*(batch|bsz|accum|micro)|(.*_)?(m?bs|gas|acc)(_|$))", re.I
)
_OUTPUT = re.compile(
    r"(?!.*(model_name|tokenizer|data|resume))"
    r"(.*(save|output|out_?dir|log|tensorboard|wandb|swanlab|mlflow|project|ckpt|checkpoint|cache|comment)"
    r"|(.*_)?(out|load|(run|job|exp|experiment)(_?(name|id|dir))?)$|name$)",
    re.I,
)
_CUT = {"batch.micro", "batch.accumulation", "batch.global", *(k for k in KEYS if k.startswith("parallel."))}
_TEST = re.compile(r"\s*(#|(if|elif|while|until|case|for|test|echo)\b|\[|\(\()")


class Follower(NamedTuple):
    """An argument that differs after an edit, or may."""

    name: str
    old: Argument | None
    new: Argument | None

    @property
    def position(self) -> Position:
        argument = self.old or self.new
        assert argument is not None
        return argument.position

    @property
    def is_known(self) -> bool:
        return not any(side and side.unknowns for side in (self.old, self.new))

    @property
    def reason(self) -> str:
        if self.old is None or self.new is None:
            return (
                f"{self.name} would be {'added' if self.new else 'dropped'}, since it depends on the layout"
            )
        if self.is_known:
            return f"{self.name} would go from {self.old.shown} to {self.new.shown}"
        inputs = next((each.inputs for each in self.old.unknowns if each.inputs), ("NAME",))
        return (
            f"{self.name} is computed from the layout, and cfgx cannot determine its value; "
            f"write the value out, or give it with --set {inputs[0]}=VALUE"
        )


def changed(
    before: tuple[Script, int], after: tuple[Script, int], outside: Collection[str] = ()
) -> list[Follower]:
    """Every argument that differs. `outside` are the unknown inputs that the count comes from."""
    old, new = before[0].arguments(before[1]), after[0].arguments(after[1])
    return [
        Follower(name, old.get(name), new.get(name))
        for name in old | new
        if name not in old
        or name not in new
        or not same(old[name].words, new[name].words)
        or any(given in outside for each in old[name].unknowns for given in each.inputs)
    ]


def changed_in(original: Editor, edited: Editor) -> list[Follower]:
    before, after = traced(original), traced(edited)
    if before is None or after is None:
        return []
    count = after[0].launches[after[1]].world
    is_moved = original.reading.plan.parallel.world != edited.reading.plan.parallel.world
    return changed(before, after, count.inputs if is_moved and isinstance(count, Unknown) else ())


def followers(original: Editor, edited: Editor, intended: Collection[str]) -> list[Follower]:
    """Those of a job that cfgx reads. `intended` are the settings that were edited on purpose."""
    found = changed_in(original, edited)
    if not found:
        return []
    stated = [*original.stated.items(), *edited.stated.items()]
    layout = {_leaf(name) for name, each in stated if not _CUT.isdisjoint(each.keys)}
    layout |= {*map(_leaf, intended), *_feeding_code(edited, intended)}
    plans = original.reading.plan, edited.reading.plan
    scripts = traced(edited)
    assert scripts is not None
    return [
        each
        for each in found
        if not (_leaf(each.name) in layout and _is_one_number(each))
        and not _is_copy(each, *plans)
        and not is_label(each, *scripts)
    ]


def unread_followers(before: tuple[Script, int], after: tuple[Script, int]) -> list[Follower]:
    """Those of a program that is no job to cfgx, so that only their names tell what they are."""
    return [
        each for each in changed(before, after) if not sounds_like_layout(each) and not is_label(each, *after)
    ]


def sounds_like_layout(follower: Follower) -> bool:
    name = bare_name(follower.name)
    return bool(_COUNT.search(name) or _BATCH.match(name))


def is_label(follower: Follower, script: Script, index: int) -> bool:
    """A name for what a run writes may hold its layout, and so may a path to what the script has written."""
    if follower.old is None or follower.new is None or not is_text(follower.new.shown):
        return False
    shown, launch = follower.new.shown, script.launches[index]
    if _OUTPUT.match(bare_name(follower.name)) or any(
        file.name.shown == shown for file in launch.written.values()
    ):
        return True
    earlier = (each for at in range(index) for each in script.arguments(at).items())
    return any(
        _OUTPUT.match(bare_name(name)) and f"{shown}/".startswith(f"{each.shown.rstrip('/')}/")
        for name, each in earlier
        if each.shown
    )


def pins(original: Editor, edited: Editor, follower: Follower) -> Iterator[Proposal]:
    """Edits that compute an argument from the old counts, written out as numbers."""
    before, after = traced(original), traced(edited)
    assert before is not None and after is not None
    moved = before[0].moved(after[0]).items()
    numbers = {
        name: values[0] for name, values in moved if len(values) == 1 and number(values[0]) is not None
    }
    texts = edited.texts
    if not numbers:
        return
    uses = edited.places(follower.name).uses()
    if follower.name.startswith("$"):
        uses = list(texts.definitions(follower.name[1:], Span(edited.reading.path, 0, 0, "shell")))
    groups: dict[str, list[Span]] = {}
    for source in sources(texts, uses):
        if texts.syntax[source.span.path] == "shell" and not _COUNT.search(source.name):
            groups.setdefault(source.name, []).append(source.span)
    # A variable's assignments go together, so that every branch is kept. A formula is the natural place.
    places = sorted(groups.values(), key=lambda spans: not any(is_formula(texts.of(span)) for span in spans))
    for path in texts.paths("shell"):
        offsets = line_offsets(texts.text[path])
        lines = (Span(path, *pair, "shell") for pair in pairwise(offsets))
        places += [[line] for line in lines if not _TEST.match(texts.of(line))]
    for spans in places:
        edits: list[TextEdit] = [
            span.replaced_by(new)
            for span in spans
            if (new := _pinned(texts.of(span), numbers)) != texts.of(span)
        ]
        if edits:
            yield Proposal(edits)


def _pinned(code: str, numbers: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        return numbers.get(match[0].strip("${}"), match[0])

    code = re.sub(r"\$\{\w+\}|\$(?:\d|[A-Za-z_]\w*)", value, code)
    return re.sub(r"\$\(\(.*\)\)", lambda sum_: re.sub(r"(?<![\w${#])[A-Za-z_]\w*", value, sum_[0]), code)


def _leaf(name: str) -> str:
    return bare_name(unqualified(name)).rpartition(".")[2]


def is_text(shown: str) -> bool:
    return number(shown) is None and re.sub(r"\$\{[^}]*\}", "", shown) != ""


def _is_one_number(follower: Follower) -> bool:
    """The Plan vouches for a setting's value, but not for an unknown one or for a stray word behind it."""
    if follower.old is None or follower.new is None:
        return True
    pairs = zip(follower.old.words, follower.new.words, strict=False)
    return follower.is_known and len({pair for pair in pairs if pair[0] != pair[1]}) <= 1


def _is_copy(follower: Follower, before: Plan, after: Plan) -> bool:
    """Whether the train script is only told a number of the layout once more."""
    name, old, new = bare_name(follower.name), follower.old, follower.new
    if old is None or new is None:
        return False
    if _COUNT.search(name) and not follower.is_known:
        return True
    pairs: list[tuple[int | None, int | None]] = []
    if _COUNT.search(name):
        pairs += zip(_counts(before), _counts(after), strict=True)
    if _BATCH.match(name):
        pairs += zip(_batches(before), _batches(after), strict=True)
    return any(same(old.shown, first) and same(new.shown, second) for first, second in pairs)


def _counts(plan: Plan) -> tuple[int | None, ...]:
    ranks = plan.parallel
    nodes = ranks.world // ranks.ranks_per_node if ranks.world and ranks.ranks_per_node else None
    return ranks.world, ranks.ranks_per_node, nodes, ranks.data, ranks.tensor, ranks.pipeline


def _batches(plan: Plan) -> tuple[int | None, ...]:
    micro, accumulation = plan.batch.micro or 0, plan.batch.accumulation or 0
    return micro, accumulation, micro * accumulation, micro * (plan.parallel.data or 0)


def _feeding_code(editor: Editor, intended: Collection[str]) -> Iterator[str]:
    """The flags from which the train script takes a setting that was edited."""
    if not editor.texts.paths("python"):
        return
    for name in intended:
        for source in sources(editor.texts, editor.places(name).uses()):
            yield from map(_leaf, editor.texts.options(source.name))
