"""What a job says to its Trainer, in flags, in a YAML or JSON file, or in a constructor's call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown, first_unknown
from cfgx.syntax.shell.results import Word
from cfgx.translator.huggingface import CONSTRUCTORS

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.python import PythonRun

_FLAG = lazy_pattern(r"--[A-Za-z]")
_OVERRIDE = lazy_pattern(r"([a-z]\w*)=")
_HOLE = lazy_pattern(r"\$\{(\w+)\}")


class StatedArgument(NamedTuple):
    """One argument as the job writes it, before it is typed."""

    spelling: str
    value: Any
    """For a flag, its text, or a list where it has several words."""
    position: Position | None
    words: Sequence[Word] | None = None
    """A flag's own words; None for what is no flag."""
    field: str = ""
    """The Trainer's name for it, where a front end has another."""

    @property
    def name(self) -> str:
        return self.field or self.spelling.lstrip("-").replace("-", "_")


def from_flags(words: Sequence[Word]) -> Iterator[StatedArgument]:
    """Each flag with the words up to the next. Before the first, `key=value` overrides a file's key."""
    starts = [index for index, word in enumerate(words) if _FLAG.match(word.prefix)]
    for word in words[: starts[0] if starts else len(words)]:
        if match := _OVERRIDE.match(word.prefix):
            yield _flag(match[1], word, [word.after(match.end())])
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        spelling, equals, _ = words[start].prefix.partition("=")
        joined = [words[start].after(len(spelling) + 1)] if equals else []
        yield _flag(spelling, words[start], [*joined, *words[start + 1 : end]])


def _flag(spelling: str, word: Word, values: list[Word]) -> StatedArgument:
    if word.condition is not None:
        values = [Word((word.condition,), word.position)]
    texts = [each.value if each.condition is None else each.condition for each in values]
    unknown = first_unknown(texts)
    known = texts[0] if len(texts) == 1 else texts or True
    return StatedArgument(spelling, known if unknown is None else unknown, word.position, values)


def load_document(source: Source, holes: Any = None) -> Table:
    """A YAML or JSON mapping. `holes` are the unknowns of a file that a script wrote."""
    from cfgx.syntax import hjson, yaml

    if source.text.lstrip().startswith("{"):
        pieces = enumerate(_HOLE.split(source.text) if holes else [source.text])
        parts = [holes.get(piece, f"${{{piece}}}") if at % 2 else piece for at, piece in pieces]
        return hjson.loads(parts, source.path)
    table = yaml.loads(source)
    _open_holes(table, holes or {})
    return table


def _open_holes(table: Table, holes: Any) -> None:
    for key, value in table.items():
        if isinstance(value, Table):
            _open_holes(value, holes)
        elif isinstance(value, str) and (hole := _HOLE.search(value)):
            table[key] = holes.get(hole[1], Unknown(f"`{value}` is a placeholder", table.where(key)))


def from_table(table: Table) -> Iterator[StatedArgument]:
    return (StatedArgument(str(key), value, table.where(key)) for key, value in table.items())


def from_python(
    job: Job, source: Source, launch: Launch | None
) -> tuple[list[StatedArgument], Unknown | None, PythonRun]:
    """The keywords of the constructor's call, the unknown that a `**x` there stands for, and the run."""
    from cfgx.syntax.python.values import render, settle

    run = job.python(source, launch, ("main", "train"))
    if not run.find(*CONSTRUCTORS):
        run.reach(*CONSTRUCTORS)
    calls = run.find(*CONSTRUCTORS)
    if not calls:
        reason = "the code that builds the Trainer's arguments is not reached"
        return [], Unknown(reason, Position(source.path)), run
    call = calls[0]
    hidden = Unknown(f"it may come from `{render(call.spread[0])}`", call.position) if call.spread else None
    return list(from_table(settle(call.kwargs))), hidden, run
