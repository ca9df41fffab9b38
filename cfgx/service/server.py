"""Listens, and serves until interrupted."""

from __future__ import annotations

import socket
from collections.abc import Callable

import uvicorn

from cfgx.base.findings import CfgxError
from cfgx.service.app import create_app
from cfgx.service.workers import Limits


def serve(host: str, port: int, seconds: float, announce: Callable[[str], None]) -> None:
    """`announce` is given the address once requests can be made. Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        message = f"cannot listen on {host}, port {port}: {error.strerror}"
        raise CfgxError("cannot-listen", message, hint="Choose another --port or --host.") from error
    with listener:
        # Connections inherit it. Without it, each answer waits some 40 ms for the client's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(Limits(seconds=seconds))
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])
