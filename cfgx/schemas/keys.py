"""Every key of each framework: its type, default, releases, and what it affects.

`data/NAME.tsv` is extracted from the frameworks; `data/NAME.labels.tsv` is model-labelled. A row is parsed
only when it is asked for, since a job uses a few dozen keys of a table that holds over a thousand.
"""

import json
import os
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, NamedTuple, cast

from cfgx.schemas import releases

DATA = releases.DATA
NAMES = tuple(sorted(n.removesuffix(".labels.tsv") for n in os.listdir(DATA) if n.endswith(".labels.tsv")))
_MAX_NESTING = 10

Affects = Literal["training", "speed", "neither"]
Topic = Literal[
    "batch", "parallel", "sharding", "offload", "recompute", "precision", "optimizer", "schedule", "length",
    "seed", "loss", "model", "moe", "data", "checkpoint", "logging", "eval", "inference", "kernel",
    "communication", "runtime", "other",
]  # fmt: skip
Mark = Literal[
    "required",  # has no default
    "deprecated",  # still accepted, and the framework says so
    "ignored",  # accepted, and never read
    "refused",  # the latest release lacks it, and raises on its mere presence
    "entry-point",  # Megatron: registered by one of its own programs, not by the common parser
    "strict",  # a section that refuses unknown keys; any other section ignores them
    "free-form",  # a section whose keys the user names, or a callable that takes any keyword
    "keyword-only",  # an argument that has no position
    "library",  # gpc.config: the library reads it
    "convention",  # gpc.config: only training scripts read it
]


class Key(NamedTuple):
    """A flag, config key or argument, as the newest release that has it defines it; see `at`."""

    schema: str
    name: str
    spellings: tuple[str, ...]
    """The name, then its aliases."""
    dest: str
    """Megatron: the attribute of `args`. Elsewhere the last part of the name."""
    type: str
    """bool, int, float, str, list, dict, section, callable or any; alternatives are joined by `|`."""
    action: str
    """Megatron: store, store_true, store_false, store_const, append or boolean (has a `--no-` alias)."""
    nargs: int | str | None
    """Megatron: as in argparse, so None is one value and 0 is a switch."""
    default: Any
    """Lists are tuples. A default that is no literal is its source text. A switch has that of `dest`."""
    const: Any
    choices: tuple[Any, ...]
    marks: tuple[Mark, ...]
    position: int | None
    """An argument's place in its signature, from 0, `self` not counted."""
    spans: str
    past: str

    @property
    def affects(self) -> Affects:
        return cast("Affects", _labels_of(self.schema, self.name)[0])

    @property
    def topic(self) -> Topic:
        return cast("Topic", _labels_of(self.schema, self.name)[1])

    @property
    def replaced_by(self) -> str | None:
        return _labels_of(self.schema, self.name)[2] or None

    @property
    def releases(self) -> tuple[str, ...]:
        """The sampled releases that have this key, oldest first; a fork comes last."""
        return releases.expand(self.schema, self.spans)

    @property
    def since(self) -> str:
        return self.releases[0]

    @property
    def until(self) -> str | None:
        """The last release that has this key; None if the latest has it."""
        if self.exists_in(None):
            return None
        forks = releases.forks(self.schema)
        return next((each for each in reversed(self.releases) if each not in forks), self.releases[-1])

    def exists_in(self, release: str | None, spelling: str | None = None) -> bool:
        """Whether that release (None: the latest) has this key, and under `spelling` if one is given."""
        if releases.resolve(self.schema, release) not in self.releases:
            return False
        return spelling is None or spelling in self.at(release).spellings

    def at(self, release: str | None) -> "Key":
        """This key as that release defined it; as the newest did where that release lacks it."""
        if not self.past:
            return self
        return _key_at(self.schema, self.name, releases.resolve(self.schema, release))

    def default_in(self, release: str | None) -> Any:
        return self.at(release).default


class Schema:
    """One table of keys. Dotted names nest: `fp16.loss_scale`, `GeminiPlugin.precision`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._rows = _read_rows(f"{name}.tsv")
        self._names = dict(zip(self._rows, self._rows, strict=True))
        for key_name, row in self._rows.items():
            if row[0] != "\t":
                self._names.update(dict.fromkeys(row[: row.index("\t")].split(), key_name))
        self._keys: dict[str, Key] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Key]:
        return (self[name] for name in self._rows)

    def __contains__(self, spelling: str) -> bool:
        return self._canonical(spelling) in self._rows

    def __getitem__(self, spelling: str) -> Key:
        name = self._canonical(spelling)
        if name not in self._keys:
            self._keys[name] = self._parse(name)
        return self._keys[name]

    def get(self, spelling: str) -> Key | None:
        """The key with this name or alias, in any release. Its section may go by an alias too."""
        if spelling in self._keys:
            return self._keys[spelling]
        name = self._canonical(spelling)
        return self[name] if name in self._rows else None

    def _canonical(self, path: str) -> str:
        if path in self._names:
            return self._names[path]
        name = ""
        for part in path.split(".", _MAX_NESTING):
            name = f"{name}.{part}" if name else part
            name = self._names.get(name, name)
        return path if path.startswith(".") else name

    def enclosing(self, path: str) -> Key | None:
        """The nearest known key above a dotted path; its marks say what becomes of an unknown key in it."""
        while path := path.rpartition(".")[0]:
            if key := self.get(path):
                return key
        return None

    def children(self, owner: str) -> list[Key]:
        """The keys directly under a section, class or function, of every release."""
        return [self[name] for name in self.child_names(owner)]

    def child_names(self, owner: str) -> list[str]:
        """The names of those keys, for which no row has to be parsed."""
        prefix = f"{self._canonical(owner)}." if owner else ""
        return list(self._by_owner.get(prefix, ()))

    @cached_property
    def _by_owner(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._rows:
            names.setdefault(name[: name.rfind(".") + 1], []).append(name)
        return names

    def arguments(self, owner: str, release: str | None = None) -> list[Key]:
        """A callable's arguments in positional order, as that release has them.

        For a release without the callable, they are those of the last release with it.
        """
        whole = self.get(owner)
        if whole is not None and not whole.exists_in(release):
            release = whole.releases[-1]
        return list(_arguments(self, owner, releases.resolve(self.name, release)))

    def suggest(self, spelling: str) -> str | None:
        """The known spelling that `spelling` most likely meant."""
        from difflib import get_close_matches

        section, _, leaf = spelling[:200].rpartition(".")
        section = self._canonical(section)
        by_section, by_leaf = self._spellings
        siblings, elsewhere = by_section.get(section, {}), by_leaf.get(leaf, [])
        leaf = _plain(leaf)
        if leaf in siblings:
            return siblings[leaf]
        # A near miss keeps its length and one of its ends; this spares most of the slow comparisons.
        near = [
            s for s in siblings if abs(len(s) - len(leaf)) <= 6 and (s[:2] == leaf[:2] or s[-3:] == leaf[-3:])
        ]
        if close := get_close_matches(leaf, near, n=1, cutoff=0.8):
            return siblings[close[0]]
        return elsewhere[0] if len(elsewhere) == 1 else None

    @cached_property
    def _spellings(self) -> tuple[dict[str, dict[str, str]], dict[str, list[str]]]:
        """Every spelling by its section and its plain last part, and by its last part alone."""
        by_section: dict[str, dict[str, str]] = {}
        by_leaf: dict[str, list[str]] = {}
        for known in self._names:
            section, _, leaf = known.rpartition(".")
            by_section.setdefault(section, {}).setdefault(_plain(leaf), known)
            by_leaf.setdefault(leaf, []).append(known)
        return by_section, by_leaf

    def _parse(self, name: str) -> Key:
        aliases, dest, kind, action, nargs, default, const, choices, marks, position, spans, past = (
            self._rows[name].split("\t")
        )
        return Key(
            schema=self.name,
            name=name,
            spellings=(name, *aliases.split()),
            dest=dest or implied_dest(name),
            type=kind,
            action=action,
            nargs=int(nargs) if nargs.isdigit() else nargs or None,
            default=_value(default),
            const=_value(const),
            choices=_value(choices) or (),
            marks=cast("tuple[Mark, ...]", tuple(marks.split())),
            position=int(position) if position else None,
            spans=spans,
            past=past.removeprefix("-"),
        )


@cache
def schema(name: str) -> Schema:
    """The table of that name, one of `NAMES`."""
    return Schema(name)


@lru_cache(maxsize=256)
def _arguments(table: Schema, owner: str, release: str) -> tuple[Key, ...]:
    keys = [key.at(release) for key in table.children(owner) if key.exists_in(release)]
    return tuple(sorted(keys, key=lambda key: (key.position is None, key.position or 0)))


def implied_dest(name: str) -> str:
    return name.rpartition(".")[2].lstrip("-").replace("-", "_")


@cache
def _labels_of(table: str, name: str) -> list[str]:
    """What a key affects, its topic, and its successor or an empty string."""
    lines = _label_lines(table)
    at = bisect_left(lines, f"{name}\t")
    if at < len(lines) and lines[at].startswith(f"{name}\t"):
        return [*lines[at].split("\t")[1:], ""]
    return ["training", "other", ""]  # a key that nobody has classified must not pass for harmless


@cache
def _label_lines(table: str) -> list[str]:
    return sorted(_read_lines(f"{table}.labels.tsv"))


def _read_lines(file_name: str) -> list[str]:
    with open(os.path.join(DATA, file_name), encoding="utf-8") as stream:
        return stream.read().split("\n")


def _read_rows(file_name: str) -> dict[str, str]:
    return dict([line.split("\t", 1) for line in _read_lines(file_name) if line and line[0] != "#"])


@lru_cache(maxsize=4096)
def _key_at(table: str, name: str, release: str) -> Key:
    key = schema(table)[name]
    for spans, fields in _value(key.past).items():
        if release in releases.expand(table, spans):
            key = key._replace(**{field: _frozen(value) for field, value in fields.items()})
    return key


@cache
def _value(cell: str) -> Any:
    return _frozen(json.loads(cell)) if cell else None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _plain(spelling: str) -> str:
    return spelling.lstrip("-").lower().replace("_", "-")
