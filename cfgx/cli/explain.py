"""The explain command."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from cfgx.base.findings import CfgxError
from cfgx.cli import options
from cfgx.cli.options import Format
from cfgx.cli.screen import Screen
from cfgx.cli.terminal import FINE

if TYPE_CHECKING:
    from cfgx.reference.entries import ReferenceEntry

SETTINGS = {"ignore_unknown_options": True}
"""The key may be a flag of another program."""
_MOST_IN_FULL = 4


def explain(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY", help="Such as --clip-grad, NUM_MICRO_BATCHES, stage, or a rule's code."
        ),
    ],
    dialect: Annotated[
        str | None,
        typer.Option("--from", metavar="DIALECT", help=f"Search only this dialect. {options.DIALECT_HELP}"),
    ] = None,
    verbose: options.Verbose = False,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Explain a setting and its equivalents, or a rule.

    \b
    Examples:
      cfgx explain --clip-grad
      cfgx explain batch-not-divisible
    """
    from cfgx.api.explaining import explain as look_up

    # A flag may come with its value.
    if len(words) > 1 and not (words[0].startswith("-") and not any(w.startswith("--") for w in words[1:])):
        raise CfgxError(
            "usage", "explain takes one key", hint="To narrow it to a dialect, give --from DIALECT."
        )
    result = look_up(words[0], dialect)
    context.obj.result(result.to_json(), lambda screen: _print(screen, result.matches, verbose))
    return FINE


def _print(screen: Screen, matches: "list[ReferenceEntry]", verbose: bool) -> None:
    count = len(matches) if verbose or len(matches) <= _MOST_IN_FULL else _MOST_IN_FULL - 1
    for at, entry in enumerate(matches[:count]):
        if at:
            screen.line()
        _print_entry(screen, entry)
    if rest := matches[count:]:
        screen.line()
        screen.line((f"{len(rest)} more", "bold"), "; name one, give --from DIALECT, or give --verbose:")
        screen.table(["", ""], [[entry.name, (_kind(entry), "dim")] for entry in rest])


def _print_entry(screen: Screen, entry: "ReferenceEntry") -> None:
    screen.line((entry.name, "bold"), (f"  {_kind(entry)}", "dim"))
    for paragraph in entry.description.split("\n\n"):
        is_prose = not any(line.startswith(("- ", "|", "```", " ")) for line in paragraph.split("\n"))
        for text in [paragraph] if is_prose else paragraph.split("\n"):
            for line in textwrap.wrap(text, max(20, screen.width - 2), break_on_hyphens=False):
                screen.line(f"  {line}")
        screen.line()
    screen.table(
        ["", ""],
        [
            [(fact.label if at == 0 else "", "dim"), line.replace("`", "")]
            for fact in entry.facts
            for at, line in enumerate(fact.lines)
        ],
    )
    if example := entry.data.get("example"):
        from cfgx.reference.markdown import changed_lines

        screen.line()
        screen.line((f"  {example['name']}, before and after:", "dim"))
        for line in changed_lines(example["bad"], example["good"]):
            screen.line((f"  {line}", {"-": "red", "+": "green"}.get(line[:1], "")))


def _kind(entry: "ReferenceEntry") -> str:
    return {"plan": "Plan key", "key": entry.dialect or ""}.get(entry.kind, entry.kind)
