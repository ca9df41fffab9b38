"""The check command."""

import os
from collections import Counter
from enum import StrEnum
from itertools import filterfalse
from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.cli import options, reports
from cfgx.cli.screen import Screen, counted
from cfgx.cli.terminal import COULD_NOT_RUN, DIFFERS, FINE, Terminal

if TYPE_CHECKING:
    from cfgx.api.checking import Check
    from cfgx.base.findings import Finding

_LONGEST_LINE = 160
_MOST_SKIPPED = 5
_MOST_PROCESSES = 8
_SEVERITIES = ("error", "warning", "info")


class CheckFormat(StrEnum):
    TEXT = "text"
    CONCISE = "concise"
    JSON = "json"
    GITHUB = "github"


def _selectors(name: str, what: str) -> object:
    return typer.Option(name, metavar="RULES", help=f"{what}: codes, patterns with *, or dialects.")


def check(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH...", help="Files or folders. Default: the current folder."),
    ] = None,
    fix: Annotated[bool, typer.Option("--fix", help="Apply the safe fixes.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print the safe fixes, and write nothing.")] = False,
    select: Annotated[list[str] | None, _selectors("--select", "Report only these rules")] = None,
    ignore: Annotated[list[str] | None, _selectors("--ignore", "Do not report these rules")] = None,
    exclude: options.Exclude = None,
    changed: Annotated[
        bool,
        typer.Option(
            "--changed",
            help="Check only the jobs that use the named files, or a file whose deletion is staged in git.",
        ),
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    source: options.From = None,
    world_size: options.WorldSize = None,
    values: options.Set = None,
    dataset_size: options.DatasetSize = None,
    model: options.Model = None,
    parameters: options.Parameters = None,
    gpu: options.Gpu = None,
    host_memory: options.HostMemory = None,
    verbose: options.Verbose = False,
    output_format: Annotated[
        CheckFormat, typer.Option("--format", help="How to print the result.")
    ] = CheckFormat.TEXT,
    debug: options.Debug = False,
) -> int:
    """Find crashes and silent misconfigurations before a job starts.

    \b
    Examples:
      cfgx check run.sh --world-size 8
      cfgx check . --fix
    """
    from cfgx.api.checking import check as run_rules

    terminal: Terminal = context.obj
    paths, changed_files = paths or [], None
    if changed:
        from cfgx.cli.deleted_files import deleted_files

        changed_files = [*filterfalse(os.path.isdir, paths), *deleted_files()]
        paths = list(filter(os.path.isdir, paths))
    result = run_rules(
        *paths,
        dialect=source,
        world_size=world_size,
        values=options.parse_values(values),
        dataset_size=dataset_size,
        model=model,
        gpu=gpu,
        host_memory=host_memory,
        parameters=parameters,
        select=select or (),
        ignore=ignore or (),
        exclude=exclude or (),
        changed=changed_files,
        strict=strict,
        fix=fix,
        diff=diff,
        keep_going=not terminal.debug,
        processes=1 if terminal.debug else min(os.cpu_count() or 1, _MOST_PROCESSES),
    )
    terminal.result(
        result.to_json() if terminal.as_json else {},
        lambda screen: _print(screen, result, output_format, verbose, diff, changed),
    )
    if result.unread:
        return COULD_NOT_RUN
    return FINE if result.ok and not (diff and result.rewritten) else DIFFERS


def _print(
    screen: Screen, result: "Check", style: CheckFormat, verbose: bool, diff: bool, changed: bool
) -> None:
    if diff:
        reports.print_patch(screen, result.patch)
        screen = Screen(stderr=True)
    findings = [
        finding
        for finding in result.findings
        if (finding.severity != "info" or verbose) and not (diff and finding in result.fixed)
    ]
    if style is CheckFormat.TEXT:
        screen.line(_summary(result, changed))
        if worst := min(findings, key=lambda each: _SEVERITIES.index(each.severity), default=None):
            screen.line(f"To read about a finding, run `cfgx explain {worst.code}`.")
            screen.line()
    for finding in findings:
        if style is CheckFormat.GITHUB:
            screen.line(_annotation(finding))
        elif style is CheckFormat.CONCISE:
            screen.line(
                f"{finding.position or 'cfgx'}: {finding.severity}[{finding.code}]: {finding.message}"
            )
        else:
            _print_in_full(screen, finding, result)
    shown = result.skipped if verbose else result.skipped[:_MOST_SKIPPED]
    for path, reason in shown:
        screen.line(f"Not checked: {path}: {reason}")
    if len(shown) < len(result.skipped):
        screen.line(f"Not checked: {len(result.skipped) - len(shown)} more, which --verbose lists")
    if style is not CheckFormat.TEXT:
        screen.line(_summary(result, changed))


def _print_in_full(screen: Screen, finding: "Finding", result: "Check") -> None:
    colour = {"error": "bold red", "warning": "bold yellow", "info": "bold"}[finding.severity]
    mark = " [*]" if finding in result.fixable else ""
    screen.line((f"{finding.severity}[{finding.code}]", colour), mark, ": ", (finding.message, "bold"))
    where = finding.position
    margin = " " * len(str(where.line) if where else "")
    if where is not None:
        screen.line((f"{margin}--> ", "blue"), str(where))
    if where in result.source_lines and where is not None:
        text = result.source_lines[where].expandtabs(4)
        text = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}..."
        screen.line((f"{where.line} | ", "blue"), text)
    if finding.hint:
        screen.line((f"{margin} = ", "blue"), finding.hint)
    screen.line()


def _annotation(finding: "Finding") -> str:
    def escaped(text: str, special: str = "%\r\n") -> str:
        return "".join(f"%{ord(each):02X}" if each in special else each for each in text)

    where = finding.position
    fields = {"title": f"cfgx ({finding.code})", "file": where and where.path, "line": where and where.line}
    named = ",".join(name + "=" + escaped(str(value), "%\r\n:,") for name, value in fields.items() if value)
    level = "notice" if finding.severity == "info" else finding.severity
    return f"::{level} {named}::" + escaped(f"{finding.message}\n{finding.hint}".strip())


def _summary(result: "Check", changed: bool) -> str:
    severities = Counter(finding.severity for finding in result.findings)
    found = [counted(severities[name], name) for name in ("error", "warning") if severities[name]]
    left = len({*result.unread, *(each.path for each in result.skipped)})
    clean = "no errors or warnings in what was read" if left else "nothing found"
    parts = [f"Checked {counted(len(result.jobs), 'job')}: {' and '.join(found) or clean}."]
    if not result.jobs and not found:
        advice = (
            "None was found that uses a changed file." if changed else "Name a launch script or a config."
        )
        parts = [f"No job was checked. {advice}"]
    if left:
        parts.append(f"{counted(left, 'file')} could not be checked in full.")
    if result.fixed:
        verb = "Fixed" if result.written else "--fix would fix"
        parts.append(f"{verb} {counted(len(result.fixed), 'finding')} in {', '.join(result.files)}.")
    elif fixable := len(result.fixable.intersection(result.findings)):
        parts.append(f"[*] {fixable} can be fixed with --fix.")
    return " ".join(parts)
