"""Libraries that fill a function's parameters from the command line."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.attributes import literal
from cfgx.syntax.python.library.argument_parsing import is_flag, launch_words
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall
from cfgx.syntax.python.values import Function

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def _fire(ev: Evaluator, call: LibraryCall) -> Any:
    """`fire.Fire(function)`, on a command line that has only long flags."""
    words = None if ev.inputs.argv is None else launch_words(ev)
    if len(call.args) != 1 or call.kwargs or not isinstance(call.args[0], Function) or words is None:
        return NOT_HANDLED
    function, keywords = call.args[0], ev.table()
    names = [each.arg for each in (*function.node.args.args, *function.node.args.kwonlyargs)]
    while words:
        word = words.pop(0)
        if not isinstance(word, str) or not word.startswith("--") or word == "--":
            return NOT_HANDLED
        flag, equals, text = word[2:].partition("=")
        name = flag.replace("-", "_")
        if equals or (words and not is_flag(words[0])):
            keywords.put(name, _parsed(ev, text if equals else words.pop(0)), function.position)
        elif name not in names and name.startswith("no"):
            keywords.put(name[2:], False, function.position)
        else:
            keywords.put(name, True, function.position)
    for name in names:
        if name in ev.inputs.launcher_options:
            keywords.put(name, ev.inputs.launcher_options[name], function.position)
        if name in ev.inputs.given:
            ev.claim(name)
            keywords.put(name, literal(ev.inputs.given[name]), function.position)
    return ev.invoke(function, (), keywords)


def _parsed(ev: Evaluator, word: str | Unknown) -> Any:
    if isinstance(word, Unknown):
        return word
    if word.startswith(("[", "(", "{", "'", '"')) or "," in word:
        return Unknown(f"cannot determine how Fire parses {word!r:.40}", ev.here())
    try:
        return ast.literal_eval(word)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return word


def unsure_parameters(ev: Evaluator, function: Function) -> Table:
    """For a function that was handed to code that is not followed: those whose defaults may not hold."""
    calls = [c for c in ev.calls if any(each is function for each in (*c.args, *c.kwargs.values()))]
    keywords = Table(function.position)
    if not calls:
        return keywords
    words = [word for word in launch_words(ev) or () if isinstance(word, str)]
    flags = {word.partition("=")[0].lstrip("-").replace("-", "_") for word in words if is_flag(word)}
    has_more = any(len(call.args) > 1 or {"args", "kwargs"} & call.kwargs.keys() for call in calls)
    for name in function.defaults:
        if name in ev.inputs.given:
            ev.claim(name)
            keywords[name] = literal(ev.inputs.given[name])
        elif has_more or any(name.startswith(flag) or flag in (f"no{name}", f"no_{name}") for flag in flags):
            reason = f"`{calls[0].method}` may pass `{name}`, and cfgx does not follow that code"
            keywords[name] = Unknown(reason, calls[0].position, (name,))
    return keywords


FUNCTIONS: FunctionModels = {"fire.Fire": _fire}
