"""`cp`, `mv` and `ln`. Each gives None for a use that is not evaluated."""

from __future__ import annotations

import posixpath

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.state import undecided
from cfgx.syntax.shell.text import HOLE, Indexed, Text, both, flat

_PLAIN_OPTION = lazy_pattern(r"-[afprRsvL]+|--(?:force|verbose|symbolic|recursive)?")
_TEXT = lazy_pattern(rf"(?:\.(?:json\w*|ya?ml|sh|env|template|tmpl|in)|{HOLE})$")


def copy(shell: Expander, arguments: list[Text]) -> Text | None:
    pairs = _pairs(shell, arguments)
    for origin, target in pairs or ():
        _fill(shell, target, origin, "`cp`")
    return None if pairs is None else ()


def move(shell: Expander, arguments: list[Text]) -> Text | None:
    pairs = _pairs(shell, arguments)
    for origin, target in pairs or ():
        _fill(shell, target, origin, "`mv`")
        shell.touch(origin, "`mv` moves it away")
    return None if pairs is None else ()


def link(shell: Expander, arguments: list[Text]) -> Text | None:
    pairs = _pairs(shell, [argument for argument in arguments if flat(argument) != "-n"], also="n")
    options = "".join(flat(argument) for argument in arguments if flat(argument).startswith("-"))
    for origin, target in pairs or ():
        if "s" in options and "r" not in options and not shell.is_anchored(origin):
            # A symbolic link's text is relative to the link's own folder.
            origin = _join(shell, _parent(shell, target), origin)
        if "f" not in options and shell.may_exist(target):
            shell.touch(target, "`ln` without -f links it only if it does not exist yet")
        else:
            _fill(shell, target, origin, "`ln`")
        files = shell.state.files
        keys = {shell.key_of(origin), shell.key_of(target)}
        keys |= {other for one, other in files.links if one in keys}
        shell.budget.spend(len(keys) ** 2 + len(files.links) // 10)
        shell.state.files = files._replace(links=files.links | {(a, b) for a in keys for b in keys - {a}})
    return None if pairs is None else ()


def _pairs(shell: Expander, arguments: list[Text], also: str = "") -> list[tuple[Text, Text]] | None:
    """Each file, and the name that it gets. `also` are more options that change nothing."""
    options = [flat(argument) for argument in arguments if flat(argument).startswith("-")]
    names = [argument for argument in arguments if not flat(argument).startswith("-")]
    if len(names) < 2 or not all(_PLAIN_OPTION.fullmatch(each.replace(also, "")) for each in options):
        return None
    *origins, target = names
    if len(origins) == 1 and not flat(target).endswith(("/", ".")) and not shell.is_folder(target):
        if flat(target)[-1:] == HOLE or posixpath.splitext(flat(target))[1] or shell.may_exist(target):
            return [(origins[0], target)]
        # It may be a folder that the script has made.
        return [(origins[0], target), (origins[0], _inside(shell, target, origins[0]))]
    return [(origin, _inside(shell, target, origin)) for origin in origins]


def _inside(shell: Expander, folder: Text, origin: Text) -> Text:
    name = Indexed(origin)
    return _join(shell, folder, name.cut(name.string.rstrip("/").rfind("/") + 1, len(name.string)))


def _parent(shell: Expander, path: Text) -> Text:
    return Indexed(path).cut(0, flat(path).rfind("/") + 1) if "/" in flat(path) else shell.say(".")


def _join(shell: Expander, folder: Text, name: Text) -> Text:
    return (*folder, *shell.say("/"), *name)


def _fill(shell: Expander, target: Text, origin: Text, program: str) -> None:
    reason = f"{program} replaces it with {shell.word(origin).shown}"
    if "*" in flat(target) or "?" in flat(target):
        shell.touch(target, reason)
    elif shell.is_folder(origin):
        shell.touch_folder(target, reason)
    elif _TEXT.search(flat(origin)) or shell.written_file(origin) or shell.may_exist(target):
        written, path = shell.written_file(origin), shell.find_file(origin)
        if written is not None:
            content = shell.state.files.content_of(written)
            doubt = both(written.condition, undecided(origin))
            if doubt is not None and shell.may_exist(target):
                content = shell.derived(doubt)
            shell.write_file(target, content)
        elif path is not None and _TEXT.search(flat(origin)):
            shell.write_file(target, shell.read_file(origin) or ())
        elif path is not None:
            shell.write_file(target, shell.state.files.read_disk(path))
        else:
            shell.touch(target, f"{reason}, which is not found")
    elif shell.is_folder(target):
        shell.touch_folder(target, f"{reason}, which is not found")
