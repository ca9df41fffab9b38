"""Holds what cfgx reads in a script to what the launchers got in bash."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.base.values import Unknown
from cfgx.syntax.shell import Command, ShellRun, Word, evaluate, find_written
from cfgx.syntax.shell.results import is_rooted
from scripts.shell_differential.bash import SCRIPT, Started, run_in_bash
from scripts.shell_differential.grammar import FINISHED, VARIABLES, Case

Verdict = tuple[str, str]
"""What was compared, and `known`, `unknown` or a sentence that says what is wrong."""


def compare(case: Case) -> tuple[Counter[Verdict], list[str]]:
    """The count of each verdict, and the wrong values."""
    verdicts = list(_verdicts(case))
    wrong = [f"{kind}: {verdict}" for kind, verdict in verdicts if verdict not in ("known", "unknown")]
    return Counter(verdicts), wrong


def _verdicts(case: Case) -> Iterator[Verdict]:
    real = run_in_bash(case.files | case.hidden)
    files = Files(case.files, disk=False)
    source = files.read(SCRIPT)
    assert source is not None
    try:
        run = evaluate(source, files, {})
    except CfgxError:
        yield from (("launches", "unknown") for _ in real.started)
        return
    commands = [command for command in run.commands if "--tag" in (word.shown for word in command.words)]
    started = {_tag(each.arguments): each for each in real.started}
    read = {_tag([word.shown for word in command.words]): command for command in commands}
    # cfgx reads on where `set -e` or `set -u` stops bash, since the launch is what the user asks about.
    has_finished = FINISHED in real.output and "unbound variable" not in real.output
    for tag, command in read.items():
        if tag not in started and command.condition is None and has_finished:
            yield "launches", f"{tag} is read as certain, and did not start"
    for tag, each in started.items():
        if tag not in read:
            yield "launches", f"{tag} started, and is not read"
            continue
        yield "launches", "known"
        yield from _arguments(read[tag], each)
        yield from _environment(read[tag], each)
        yield from _configs(run, read[tag], each)


def _tag(words: list[str]) -> str:
    return words[words.index("--tag") + 1]


def _is_known(word: Word) -> bool:
    return word.condition is None and isinstance(word.value, str)


def _spellings(word: Word) -> str:
    """`$PWD` is `sub` to cfgx where it is `./sub` in the record."""
    return r"(?:\./)?" * is_rooted(word.position) + re.escape(word.shown + "\0")


def _arguments(command: Command, real: Started) -> Iterator[Verdict]:
    """A word that is not known stands for any words, or none. Bare flags are not counted."""
    shown = [word.shown for word in command.words]
    words = command.words[shown.index("--tag") + 2 :]
    got = real.arguments[real.arguments.index("--tag") + 2 :]
    pattern = "".join(_spellings(word) if _is_known(word) else "(?:.*\0)?" for word in words)
    if not re.fullmatch(pattern, "".join(word + "\0" for word in got), re.S):
        yield "arguments", f"read {[word.shown for word in words]}, and bash gave {got}"
    for word in words:
        if not re.fullmatch(r"--\w+", word.shown):
            yield "arguments", "known" if _is_known(word) else "unknown"


def _environment(command: Command, real: Started) -> Iterator[Verdict]:
    for name in VARIABLES:
        word, got = command.environment.get(name), real.environment.get(name)
        if (command.may_set(name) is not None) if word is None else not _is_known(word):
            yield "environment", "unknown"
        elif (value := None if word is None else word.shown) != got:
            yield "environment", f"read {name} as {value!r}, and bash gave {got!r}"
        elif got is not None:
            yield "environment", "known"


def _configs(run: ShellRun, command: Command, real: Started) -> Iterator[Verdict]:
    name = command.words[[word.shown for word in command.words].index("--config") + 1]
    got = real.configs.get(real.arguments[real.arguments.index("--config") + 1])
    if got is None:
        return
    text: str | Unknown | None = None
    if written := find_written(command.written, name, command.folder):
        text = written.text if written.unknown is None else None
    elif _is_known(name) and (path := run.locate(name, command.folder)) and (file := run.files.read(path)):
        text = file.text
    if not isinstance(text, str):
        yield "configs", "unknown"
        return
    pieces = re.split(r"\$\{\w+\}", text)
    if re.fullmatch(".*".join(map(re.escape, pieces)), got, re.S) or _same_json(text, got):
        yield "configs", "known" if len(pieces) == 1 else "unknown"
    else:
        yield "configs", f"read {text!r}, and the launcher found {got!r}"


def _same_json(first: str, second: str) -> bool:
    try:
        return bool(json.loads(first) == json.loads(second))
    except ValueError:
        return False
