"""The serve command."""

import contextlib
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from cfgx.base.findings import CfgxError
from cfgx.cli import options
from cfgx.cli.options import Format
from cfgx.cli.terminal import FINE


def serve(
    context: typer.Context,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port. Use 0 for any free port.")
    ] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The service has no login, so keep it on localhost.")
    ] = "127.0.0.1",
    timeout: Annotated[
        float,
        typer.Option(
            min=0.1, metavar="SECONDS", help="The time limit to receive a request, and again to answer it."
        ),
    ] = 10,
    output_format: options.FormatOption = Format.TEXT,
    debug: options.Debug = False,
) -> int:
    """Start a local web page and HTTP API.

    \b
    Example:
      cfgx serve --port 8000
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        hint = "Install cfgx again with that extra: in its checkout, `pip install '.[serve]'`."
        raise CfgxError("missing-extra", "serving needs the extra `serve`", hint=hint)
    from cfgx.service import server

    def announce(url: str) -> None:
        context.obj.result(
            {"url": url, "findings": []}, lambda screen: screen.line(f"Serving on {url} (Ctrl+C stops it)")
        )
        sys.stdout.flush()

    with contextlib.suppress(KeyboardInterrupt):
        server.serve(host, port, timeout, announce)
    return FINE
