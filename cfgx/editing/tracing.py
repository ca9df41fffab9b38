"""From where a value is used back to the text that it comes from, and the edits that might change it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cfgx.base.edits import TextEdit
from cfgx.editing import shell_text
from cfgx.editing.literals import NUMBER, number, same, spell
from cfgx.editing.spans import Span, line_of
from cfgx.editing.texts import Texts

_MAX_SOURCES = 300
_MAX_DEPTH = 6
_MAX_ANCHORS = 6
_NAME = re.compile(r"(?<![\w])[A-Za-z_]\w*|(?<=\$)\d|(?<=\$\{)\d+")
_WORD = re.compile(r"(?<![\w./$-])(?<!\$\{)[A-Za-z_][\w.-]*|(?<=:-)[A-Za-z_][\w.-]*")
_ALIAS = re.compile(r"""\\?["']?(?:\$?\{?[\w.]+(?::?[-=][\w.${}]*)?\}?|[\w.]+\[["']\w+["']\])\\?["']?""")


class ValueSource(NamedTuple):
    """A place that a value may come from."""

    span: Span
    name: str
    """The name that it is given to; empty where the value is used."""
    depth: int
    is_alias: bool
    """The value is handed on from here unchanged, if it comes from here at all."""


class Proposal(NamedTuple):
    """Edits that may carry out a change, to be tried by reading the job again."""

    edits: list[TextEdit]
    given: tuple[str, str] | None = None
    """A `--set` name and its new value, where the value comes from outside the files."""
    is_source: bool = False
    """The edit is to the value itself at its source, and not to something that it is computed from."""


def sources(texts: Texts, uses: Iterable[Span]) -> list[ValueSource]:
    """The uses, and then all that may flow into them, the nearest first."""
    found = [ValueSource(span, "", 0, True) for span in dict.fromkeys(uses)]
    seen = {source.span for source in found}
    followed: set[tuple[str, bool]] = set()
    for source in found:
        if len(found) > _MAX_SOURCES or source.depth == _MAX_DEPTH:
            break
        is_alias = source.is_alias and bool(_ALIAS.fullmatch(texts.of(source.span)))
        for name in reversed(names(texts, source.span)):
            if (name, source.span.syntax == "python") not in followed:
                followed.add((name, source.span.syntax == "python"))
                fresh = [span for span in texts.definitions(name, source.span) if span not in seen]
                seen.update(fresh)
                found += [
                    ValueSource(span, name, source.depth + 1, is_alias) for span in dict.fromkeys(fresh)
                ]
    return found


def names(texts: Texts, span: Span) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(texts.of(span))))[:40]


def proposals(texts: Texts, uses: Iterable[Span], old: Any, new: Any) -> Iterator[Proposal]:
    """Edits that may turn `old` into `new`, the most natural first.

    That is the value where it is written, then a factor of it, and last a constant in place of a formula.
    """
    found = sources(texts, uses)
    given = texts.reading.job.given
    used = dict.fromkeys(name for source in found for name in names(texts, source.span))
    outside = {name: given[name] for name in used if name in given}
    for name, value in outside.items():
        if same(value, old):
            yield Proposal([], (name, spell(new, "shell")), True)
    for source in sorted(found, key=lambda source: not source.is_alias):
        yield from _as_written(texts, source, old, new)
    before, after = number(old), number(new)
    if before and after:
        factors = [(source, match) for source in found for match in NUMBER.finditer(texts.of(source.span))]
        # A factor with a name of its own is there to be changed.
        factors.sort(key=lambda pair: is_formula(texts.of(pair[0].span)))
        for ratio in ((after, before), (before, after)):
            for name, value in outside.items():
                if (scaled := _scaled(value, *ratio)) is not None:
                    yield Proposal([], (name, spell(scaled, "shell")))
            for source, match in factors:
                if (scaled := _scaled(match[0], *ratio)) is not None:
                    yield from _at(texts, source, match, scaled, False)
    # Other lines trust a WORLD_SIZE to be one, so a constant goes where it is used instead.
    found.sort(key=lambda source: source.name.lower() != "world_size")
    for source in reversed(found):
        span, written = source.span, texts.of(source.span)
        if source.is_alias and not NUMBER.fullmatch(written) and (not source.name or is_formula(written)):
            yield Proposal([span.replaced_by(_in_place(span, written, new))])


def is_formula(written: str) -> bool:
    return not _ALIAS.fullmatch(written)


def _in_place(span: Span, written: str, value: Any) -> str:
    new = spell(value, span.syntax, written)
    if written.startswith('\\"'):
        return new.replace('"', '\\"')
    return f" {new}" if span.syntax == "yaml" and not written else new


def _as_written(texts: Texts, source: ValueSource, old: Any, new: Any) -> Iterator[Proposal]:
    span, written = source.span, texts.of(source.span)
    if isinstance(old, str | bool) and same(written.strip("\\\"'"), old) and span.syntax != "shell":
        yield from _by_flag(texts, source, new)
        yield Proposal([span.replaced_by(_in_place(span, written, new))], None, True)
        return
    for match in (NUMBER if number(old) is not None else _WORD).finditer(written):
        if same(match[0], old):
            yield from _at(texts, source, match, new, source.is_alias)


def _at(
    texts: Texts, source: ValueSource, match: re.Match[str], value: Any, is_source: bool
) -> Iterator[Proposal]:
    span = source.span
    if match[0] == match.string:
        yield from (each._replace(is_source=is_source) for each in _by_flag(texts, source, value))
    new = spell(
        value, "shell" if isinstance(value, str) and match[0] != match.string else span.syntax, match[0]
    )
    yield Proposal(
        [TextEdit(span.path, span.start + match.start(), span.start + match.end(), new)], None, is_source
    )


def _by_flag(texts: Texts, source: ValueSource, value: Any) -> Iterator[Proposal]:
    """Other launches may share a train script, so a flag for this one is better than another default."""
    options = texts.options(source.name) if source.span.syntax == "python" else []
    if options and not isinstance(value, bool) and not any(map(texts.flags, options)):
        for edit in flag_insertions(texts, options[0], value)[:1]:
            yield Proposal([edit], None, True)


def _scaled(text: str, times: float, over: float) -> int | float | None:
    value = number(text)
    if not value:
        return None
    if isinstance(value, float):
        return value * times / over
    exact = value * times / over
    return round(exact) if round(exact) and same(float(round(exact)), exact) else None


def flag_insertions(texts: Texts, name: str, value: Any) -> list[TextEdit]:
    """Ways to add a flag to the train script's, the first beside the flag that is most like it."""
    reading, launch = texts.reading, texts.reading.job.chosen
    words = name if value is True else f"{name} {spell(value, 'shell')}"
    if launch is not None:
        stated = [(w.prefix.partition("=")[0], w.position) for w in launch.arguments if w.condition is None]
    else:
        stated = [(setting.name, setting.position) for setting in reading.settings if setting.position]
    parts = re.split("[-_]+", name.lstrip("-"))
    stated = [pair for pair in stated if re.fullmatch(r"--?[A-Za-z][\w.-]*", pair[0])]

    def unlikeness(flag: str) -> tuple[bool, int, bool]:
        own = re.split("[-_]+", flag.lstrip("-"))
        return own[0] != parts[0], -len(set(parts) & set(own) - {"num", "size"}), "batch" not in own

    stated.sort(key=lambda pair: unlikeness(pair[0]))
    edits = [
        shell_text.insertion(texts.text[anchor.path], anchor, words)
        for flag, position in stated[:_MAX_ANCHORS]
        for anchor in texts.flags(flag, position)[:1]
    ]
    if launch is not None and launch.position.path in texts.text:
        path = launch.position.path
        script = re.escape(launch.script.shown.rpartition("/")[2])
        for match in shell_text.in_code(texts.text[path], rf"""{script}["']?(?=\s|$)"""):
            if line_of(texts.text[path], match.start()) >= launch.position.line:
                edits.append(TextEdit(path, match.end(), match.end(), f" {words}"))
    return edits
