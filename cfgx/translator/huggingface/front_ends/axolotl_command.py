"""axolotl's command line: the config file, the flags that override its keys, and the launcher's options."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.values import Table, Unknown
from cfgx.job.launch.launchers import options_among
from cfgx.syntax.shell.results import Word
from cfgx.translator.front_end import typed

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.translator.draft import Draft
    from cfgx.translator.huggingface.stated import StatedArgument


class Command(NamedTuple):
    own: list[Word]
    """The config file, and then the flags that override it."""
    launcher: str = ""
    options: dict[str, Word] = {}  # noqa: RUF012
    """The launcher's."""
    sweep: Unknown | None = None


def split(launch: Launch, names: Collection[str]) -> Command:
    """`axolotl train` knows its keys only with dashes, and hands any other flag to the launcher."""
    words = launch.arguments
    if launch.launcher != "axolotl":
        return Command(words)
    files: list[Word] = []
    own: list[Word] = []
    others: list[Word] = []
    end = next((at for at, word in enumerate(words) if word.shown == "--"), len(words))
    takes_value = None
    for word in words[:end]:
        flag, equals, _ = word.prefix.partition("=")
        if flag.startswith("--"):
            name = flag[2:].removeprefix("no-").partition(".")[0].replace("-", "_")
            group = own if "_" not in flag and name in names else others
            group.append(word)
            takes_value = None if equals else group
        elif takes_value is not None and not (takes_value is own and _is_yaml(word) and not files):
            takes_value.append(word)
            takes_value = None
        else:
            (own if files else files).append(word)
    options = options_among([*others, *words[end + 1 :]])[0]
    launcher, sweep = options.pop("launcher", None), options.pop("sweep", None)
    swept = Unknown("the sweep gives each run other values", sweep.position) if sweep else None
    return Command([*files, *own], launcher.shown if launcher else "accelerate", options, swept)


def _is_yaml(word: Word) -> bool:
    return word.shown.endswith((".yml", ".yaml"))


def overridden(
    draft: Draft, found: Iterable[StatedArgument], names: Collection[str]
) -> dict[str, StatedArgument]:
    """The file's keys by name, with each flag in the place of the key that it overrides."""
    stated: dict[str, StatedArgument] = {}
    for each in found:
        name = each.name
        if each.words is None:
            stated[name] = each
            continue
        plain = name.removeprefix("no").removeprefix("_")
        if name not in names and name.startswith("no") and each.value is True:
            name, each = plain, each._replace(value=False)
        name, _, inner = name.replace("__", ".").partition(".")
        earlier = stated.get(name)
        if earlier is None and "strict" in stated and stated["strict"].value is True:
            ignored = draft.state(each.spelling, each.value, each.position)
            draft.mark(ignored, "inert", "with strict, a flag overrides only a key that the file has")
        elif inner:
            table = deepcopy(earlier.value) if earlier and isinstance(earlier.value, Table) else Table()
            table.put(inner, typed(each.value, None), each.position)
            stated[name] = (earlier or each._replace(spelling=name))._replace(value=table, words=None)
            draft.mark(draft.state(each.spelling, each.value, each.position), "default", f"see {name}")
        else:
            if earlier is not None and earlier.spelling != each.spelling:
                lost = draft.state(earlier.spelling, earlier.value, earlier.position)
                draft.mark(lost, "inert", f"{each.spelling} comes later and overrides it")
            is_empty = str(each.value).lower() in ("none", "null")
            stated[name] = each._replace(value=None) if is_empty else each
    return stated
