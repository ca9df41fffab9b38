"""What a script with its own loop does once the engine is built, and no config or plugin tells."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import exclude, guards_beyond, is_under, leaves, terms
from cfgx.syntax.python.values import (
    Attribute,
    Call,
    Guard,
    Item,
    LoopItem,
    Operation,
    Parameter,
    render,
    same,
    walk,
)
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.accumulation import reads_counter
from cfgx.translator.unread import mark_loop_code

_FINDS_OVERFLOW = ("isnan", "isinf", "isfinite")
_SETS_TRAIN_MODE = ("train_batch", "fit")
_GROUP_SETTINGS = ("weight_decay", "betas", "eps", "momentum")


class Load(NamedTuple):
    call: Call
    path: Any
    is_whole: bool
    """Whether it restores the optimizer too."""


class OwnLoop(NamedTuple):
    """The calls by which a script trains, in any framework."""

    run: PythonRun
    start: Call
    """The call that builds the engine."""
    passes: Sequence[Call]
    steps: Sequence[Call]
    is_model: Callable[[Any], bool]
    loads: Sequence[Load]
    saved_paths: Sequence[Any]


def read_loop_changes(draft: Draft, loop: OwnLoop) -> None:
    _read_load(draft, loop)
    if loop.passes:
        _read_skips(draft, loop)
        _read_mode(draft, loop)
        _read_groups(draft, loop)


def code_of(call: Call) -> str:
    return ast.unparse(call.node) if call.node else call.method


def _read_load(draft: Draft, loop: OwnLoop) -> None:
    """A job that goes on from its own folder is the same job. A load after training changes nothing."""
    calls = loop.run.calls
    for call, path, is_whole in loop.loads:
        is_used = any(
            calls.index(call) < calls.index(each) and not exclude(call, each) for each in loop.passes
        )
        others = [
            leaf
            for leaf in leaves(path)
            if leaf not in (None, "") and not any(_is_within(leaf, saved) for saved in loop.saved_paths)
        ]
        if not others or (loop.passes and not is_used):
            continue
        name = f"{call.method}()"
        if is_whole and is_used and isinstance(path, str) and not guards_beyond(call, [loop.start]):
            setting = draft.state(name, path, call.position)
            draft.mark(setting, "outside", topic="state")
            setting.loads = "run"
        else:
            shown = others[0] if isinstance(others[0], str) else code_of(call)
            note = "the train script may start from a checkpoint that it did not save"
            mark_loop_code(draft, name, shown, call.position, note, topic="state")
        return


def _is_within(loaded: Any, saved: Any) -> bool:
    """Whether a path is the one saved to, or is computed from the same folder."""
    ours = _root(loaded)
    for theirs in map(_root, leaves(saved)):
        if isinstance(ours, str) and isinstance(theirs, str):
            a, b = posixpath.normpath(ours), posixpath.normpath(theirs)
            if a == b or (not isinstance(loaded, str) and (a.startswith(b) or b.startswith(f"{a}/"))):
                return True
        elif (isinstance(ours, Parameter) and ours is theirs) or (
            isinstance(ours, Unknown)
            and (ours is theirs or ours.inputs == getattr(theirs, "inputs", ()) != ())
        ):
            return True
    return any(same(loaded, each) for each in leaves(saved))


def _root(path: Any) -> Any:
    parts = (str(part) if isinstance(part, PurePosixPath) else part for part in walk(path))
    return next((part for part in parts if isinstance(part, str | Unknown | Parameter)), None)


def _read_skips(draft: Draft, loop: OwnLoop) -> None:
    """A test of the loss or the batch before an update. One of a counter resumes a run, or ends it."""
    for call in (*loop.passes, *loop.steps):
        for guard in call.guards if call.loops else ():
            is_pass = call in loop.passes
            other_side = Guard(guard.test, not guard.taken)
            if any(is_under(each, other_side) for each in (loop.passes if is_pass else loop.steps)):
                continue
            for test in _conditions(guard.test):
                if _reads_data(test, loop) or (is_pass and _is_periodic(test)):
                    note = "this condition decides whether the loop trains on a batch"
                    position = getattr(test, "position", None) or call.position
                    code = _test_on_line(call, position.line) or render(test)
                    mark_loop_code(draft, "skipped batches", code, position, note)
                    return


def _test_on_line(call: Call, line: int) -> str | None:
    tests = (node.test for node in ast.walk(call.loops[0].node) if isinstance(node, ast.If))
    return next((ast.unparse(each) for each in tests if each.lineno <= line <= (each.end_lineno or 0)), None)


def _conditions(test: Any) -> Iterator[Any]:
    if isinstance(test, Operation) and test.op in ("and", "or", "not"):
        for operand in test.operands:
            yield from _conditions(operand)
    elif not (isinstance(test, Operation) and test.op in ("is", "is not")):
        yield test


def _reads_data(test: Any, loop: OwnLoop) -> bool:
    # Passing over a loss that is not finite is what every loss scaler does.
    if any(
        str(getattr(part, "method", getattr(part, "op", ""))).endswith(_FINDS_OVERFLOW) for part in walk(test)
    ):
        return False
    fed = {
        id(part)
        for call in loop.passes
        for part in walk([*call.args, call.kwargs, call.owner])
        if isinstance(part, LoopItem) or (isinstance(part, Call) and len(part.loops) > len(loop.start.loops))
    }
    read = [
        term.operands if isinstance(term, Operation) else term
        for term in terms(test)
        if (term.op == "len" if isinstance(term, Operation) else not reads_counter(term))
    ]
    return any(id(part) in fed for part in walk(read))


def _is_periodic(test: Any) -> bool:
    sides = (test, *test.operands) if isinstance(test, Operation) and test.op in ("==", "!=") else (test,)
    return any(isinstance(each, Operation) and each.op == "%" and reads_counter(each) for each in sides)


def _read_mode(draft: Draft, loop: OwnLoop) -> None:
    calls, first = loop.run.calls, loop.passes[0]
    if first.method in _SETS_TRAIN_MODE:
        return
    switches = [
        call for call in calls if call.method in ("train", "eval") and _is_whole_model(call.owner, loop)
    ]
    trains = [call for call in switches if call.method == "train" and call.argument(0, "mode") is not False]
    for call in switches:
        if call in trains or all(exclude(call, each) for each in loop.passes):
            continue
        at, then = calls.index(call), calls.index(first)
        shared = [each for each in call.loops if each in first.loops]
        if at < then:
            is_undone = any(at < calls.index(each) < then for each in trains)
        else:  # the next turn of the loop that they share trains again
            is_undone = not shared or any(
                shared[-1] in each.loops and not then < calls.index(each) < at for each in trains
            )
        if not is_undone:
            note = "no train() follows it, so the model may train in evaluation mode, without dropout"
            mark_loop_code(draft, "eval()", code_of(call), call.position, note)
            return


def _is_whole_model(value: Any, loop: OwnLoop) -> bool:
    return any(
        loop.is_model(
            leaf.owner if isinstance(leaf, Attribute) and leaf.name in ("module", "model") else leaf
        )
        for leaf in leaves(value)
    )


def _read_groups(draft: Draft, loop: OwnLoop) -> None:
    """The learning rate is the schedule's to read."""
    last = loop.run.calls.index(loop.passes[-1])
    for store in loop.run.stores:
        key = store.target.key if isinstance(store.target, Item) else None
        if not isinstance(key, str) or key not in _GROUP_SETTINGS:
            continue
        is_in_time = store.calls_before <= last or any(each in loop.passes[-1].loops for each in store.loops)
        if is_in_time and any(
            isinstance(p, Attribute) and p.name == "param_groups" for p in walk(store.target)
        ):
            note = f"the train script sets the optimizer's {key} itself"
            mark_loop_code(draft, f"param_groups {key}", render(store.value), store.position, note)
