"""The program's outermost layer: every failure ends as a message and an exit status."""

from __future__ import annotations

import os
import sys
from itertools import pairwise

import typer

from cfgx.base.findings import CfgxError, internal_error
from cfgx.cli.commands import app
from cfgx.cli.terminal import COULD_NOT_RUN, Terminal

_INTERRUPTED = 130


def run(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    terminal = Terminal(as_json=_wants_json(arguments))
    terminal.debug = "--debug" in arguments
    try:
        status = _narrowed(arguments)(arguments, prog_name="cfgx", standalone_mode=False, obj=terminal)
        return status if isinstance(status, int) else 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (KeyboardInterrupt, typer.Abort):
        terminal.fail(CfgxError("interrupted", "interrupted"))
        return _INTERRUPTED
    except Exception as error:
        if terminal.debug and not _is_usage(error):
            raise
        terminal.fail(_as_cfgx_error(error))
        return (
            _INTERRUPTED
            if isinstance(error, CfgxError) and error.finding.code == "interrupted"
            else COULD_NOT_RUN
        )


def _narrowed(arguments: list[str]) -> typer.Typer:
    """The app with only the command that is named, since typer builds the options of all that it has."""
    named = [
        each for each in app.registered_commands if [getattr(each.callback, "__name__", "")] == arguments[:1]
    ]
    if not named or named[0].name:
        return app
    narrow = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    narrow.info, narrow.registered_callback = app.info, app.registered_callback
    narrow.registered_commands = named
    return narrow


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
    return internal_error(error)
