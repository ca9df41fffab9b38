"""The two ways in: a script, or bare flags."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TypeVar

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position
from cfgx.syntax.shell.control import Jump
from cfgx.syntax.shell.interpreter import Shell
from cfgx.syntax.shell.limits import ShellBudget
from cfgx.syntax.shell.nodes import Node
from cfgx.syntax.shell.pasted import clean
from cfgx.syntax.shell.results import ShellRun, StartingFolder, Word, locate, starting_folder
from cfgx.syntax.shell.scanner import Scanner
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import Indexed, Text, from_source, joined, literal

AnyShell = TypeVar("AnyShell", bound=Shell)

MAX_POSITIONALS = 999
_FILLED_BY_OPTION = lazy_pattern(r'\b(\w{1,80})="?\$\{?(?:[12]|OPTARG)')
_READ_BY_LAUNCHERS = ("CUDA_VISIBLE_DEVICES", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_GPUS_ON_NODE")


def evaluate(
    source: Source, files: Files, given: Mapping[str, str], launchers: Collection[str] = ()
) -> ShellRun:
    """Follow a script. `given` sets variables, over the script's own assignments; digits are positionals.

    In a pasted terminal session, a line that starts with one of `launchers` was typed, even with no prompt.
    """
    shell = follow(Shell, source, files, given, launchers)
    _note_stray_flags(shell)
    return result_of(shell)


def bare_words(source: Source, files: Files, given: Mapping[str, str]) -> list[Word]:
    """The words of a text of flags that has no command."""
    return [word for command in follow(Shell, source, files, given).commands for word in command.words]


def follow(
    kind: type[AnyShell],
    source: Source,
    files: Files,
    given: Mapping[str, str],
    launchers: Collection[str] = (),
) -> AnyShell:
    """The starting folder shows only at the launch. If it leads to other files, the script is read again."""
    shell = _follow(kind, source, files, given, launchers, None)
    start = starting_folder(files, source, shell.commands)
    if start is not None and any(
        locate(files, source.path, name, folder, start) not in (path, None)
        for (name, folder), path in shell.located.items()
    ):
        shell = _follow(kind, source, files, given, launchers, start)
    shell.start = start
    return shell


def _follow(
    kind: type[AnyShell],
    source: Source,
    files: Files,
    given: Mapping[str, str],
    launchers: Collection[str],
    start: StartingFolder | None,
) -> AnyShell:
    shell = kind(source.path, files, given)
    shell.budget.check_size(len(source.text))
    shell.budget.spend(source.text.count("\n") // 2)
    source, repairs = clean(source, launchers)
    text = from_source(source) or shell.say("")
    script, fault = _parse(shell, text)
    if _stops_early(shell, text, script, start):
        message = "with its current values, the script exits here, before it launches anything"
        hint = "Use --set to give the values that the script checks."
        repairs.append(Finding("script-exits", "warning", message, shell.position, hint))
        budget, shell = shell.budget, kind(source.path, files, given)
        shell.budget, shell.required = budget, frozenset(_FILLED_BY_OPTION.findall(source.text))
        _stops_early(shell, text, script, start)
    if fault is not None:
        if not shell.has_started_python(0):
            raise fault
        message = f"bash stops here, so cfgx reads no further: {fault.finding.message}"
        repairs.append(
            Finding("shell-syntax", "warning", message, fault.finding.position, fault.finding.hint)
        )
    shell.findings = dict.fromkeys(repairs) | shell.findings
    return shell


def _stops_early(shell: Shell, text: Text, script: Node, start: StartingFolder | None) -> bool:
    """Run the script, and tell whether it gave up before it started a Python program."""
    shell.state.files.written.start = start
    _set_given(shell)
    shell.submit(text)
    try:
        shell.land("return", lambda: shell.run_script(script))
    except Jump as jump:
        return isinstance(jump.status, int) and jump.status != 0 and not shell.has_started_python(0)
    return False


def _parse(shell: Shell, text: Text) -> tuple[Node, CfgxError | None]:
    """Like bash, keep the whole commands that come before a syntax error."""
    script, steps, fault = _scan(text)
    shell.budget.spend(steps)
    return script, fault


@lru_cache(maxsize=8)
def _scan(text: Text) -> tuple[Node, int, CfgxError | None]:
    """An edit is proved by reading one text with many inputs."""
    budget = ShellBudget(Position(text[0].position.path))
    scanner = Scanner(text, budget)
    try:
        return scanner.script(), budget.steps, None
    except CfgxError as fault:
        if fault.finding.code != "shell-syntax":
            raise
        whole = Indexed(text).cut(0, scanner.complete) or literal("", budget.position)
        return Scanner(whole, budget).script(), budget.steps, fault


def _set_given(shell: Shell) -> None:
    state, position = shell.state, Position(shell.path)
    numbered = {int(name): name for name in shell.given if name.isdecimal() and len(name) < 10}
    count = max(numbered, default=0)
    if count > MAX_POSITIONALS:
        raise shell.budget.exceeded("the script is given", MAX_POSITIONALS, "arguments")
    state.arguments = tuple(
        literal(shell.given[numbered[n]], position) if n in numbered else shell.unset(str(n), position)
        for n in range(1, count + 1)
    )
    state.next_argument = count + 1
    shell.used.update(numbered.values(), shell.given.keys() & _READ_BY_LAUNCHERS)
    names = [name for name in shell.given if name.isidentifier()]
    state.variables.update({name: literal(shell.given[name], position) for name in names})
    state.exported = dict.fromkeys(names)


def _note_stray_flags(shell: Shell) -> None:
    """A lost backslash turns the remaining flags into a command of their own."""
    for previous, command in zip(shell.commands, shell.commands[1:], strict=False):
        flag = command.words[0]
        if flag.prefix.startswith("--") and not previous.words[0].prefix.startswith("--"):
            message = f"{flag.shown} and the flags after it do not reach the command above"
            hint = (
                "End the previous line with a backslash, and remove any comment or blank line between them."
            )
            about = (flag.shown.partition("=")[0],)
            shell.findings[Finding("flags-cut-off", "warning", message, flag.position, hint, about=about)] = (
                None
            )


def result_of(shell: Shell) -> ShellRun:
    findings = list(shell.findings)
    if shell.defaulted:
        names = [f"${name}" for name in shell.defaulted]
        listed = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
        message = f"read with {listed} unset, so the script's own defaults apply"
        position = next(iter(shell.defaulted.values()))
        findings.append(
            Finding("assumed-unset", "info", message, position, "To set one, use --set NAME=VALUE.")
        )
    space = shell.say(" ")[0]
    variables = {}
    for name, value in shell.state.variables.items():
        text = joined(value.values(), space) if isinstance(value, Array) else value
        shell.budget.spend(len(text) // 20)
        variables[name] = shell.word(text)
    return ShellRun(
        shell.path,
        shell.files,
        shell.commands,
        shell.state.files.written,
        shell.sbatch,
        findings,
        frozenset(shell.used),
        variables,
        tuple(shell.defaulted),
        shell.start,
    )
