"""The program's outermost layer: every failure ends as a message and an exit status."""

from __future__ import annotations

import sys
from itertools import pairwise, takewhile

import typer
from typer.models import CommandInfo

from cfgx.base.findings import FULL_DISK, CfgxError, internal_error, unwritable
from cfgx.cli.commands import CONTEXT_SETTINGS, app, whole_app
from cfgx.cli.terminal import COULD_NOT_RUN, Terminal

_INTERRUPTED = 130


def run(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    own = list(takewhile(lambda word: word != "--", arguments))
    terminal = Terminal(as_json=_wants_json(own))
    terminal.debug = "--debug" in own
    try:
        status = _invoke(arguments, terminal)
        return status if isinstance(status, int) else 0
    except (KeyboardInterrupt, typer.Abort):
        terminal.fail(CfgxError("interrupted", "interrupted"))
        return _INTERRUPTED
    except Exception as error:
        if terminal.debug and not _is_usage(error):
            raise
        try:
            terminal.fail(_as_cfgx_error(error))
        except CfgxError as second:  # the JSON could not be written either
            terminal.fail(second)
        return (
            _INTERRUPTED
            if isinstance(error, CfgxError) and error.finding.code == "interrupted"
            else COULD_NOT_RUN
        )


def _invoke(arguments: list[str], terminal: Terminal) -> object:
    """A command that is named first runs as an app of its own, since typer builds all options that it has."""
    named = _named(app, arguments) or _named(whole_app(), arguments)
    if named is None or named.callback is None or named.name:
        return whole_app()(arguments, prog_name="cfgx", standalone_mode=False, obj=terminal)
    alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    alone.command(context_settings=CONTEXT_SETTINGS | (named.context_settings or {}))(named.callback)
    return alone(arguments[1:], prog_name=f"cfgx {arguments[0]}", standalone_mode=False, obj=terminal)


def _named(among: typer.Typer, arguments: list[str]) -> CommandInfo | None:
    commands = among.registered_commands
    return next(
        (each for each in commands if [getattr(each.callback, "__name__", "")] == arguments[:1]), None
    )


def _wants_json(arguments: list[str]) -> bool:
    # Decided before parsing, so that a usage error is JSON too.
    return "--format=json" in arguments or ("--format", "json") in pairwise(arguments)


def _is_usage(error: Exception) -> bool:
    return hasattr(error, "format_message")


def _as_cfgx_error(error: Exception) -> CfgxError:
    if isinstance(error, CfgxError):
        return error
    if _is_usage(error):
        context = getattr(error, "ctx", None)
        hint = f"See `{context.command_path if context else 'cfgx'} --help`."
        return CfgxError("usage", error.format_message(), hint=hint)  # type: ignore[attr-defined]
    if isinstance(error, OSError) and error.errno in FULL_DISK:
        return unwritable(str(error.filename or "the output"), error)
    return internal_error(error)
