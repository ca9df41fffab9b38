"""Runs each request in a worker process, which can be stopped and whose memory is capped."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import anyio
from anyio import to_process

from cfgx.base.findings import CfgxError

Request = TypeVar("Request")
_WORKER_BYTES = 1 << 30


class Limits(NamedTuple):
    """What one request, and all of them together, may take of the server."""

    body_bytes: int = 2_000_000
    seconds: float = 10
    """For receiving a request, and again for working on it."""
    workers: int = min(8, (os.cpu_count() or 1) + 2)
    """More than the cores, so that a few slow inputs do not hold up the rest."""
    waiting: int = 200


class Reply(NamedTuple):
    """An answer as a worker process hands it back: the HTTP status, and the JSON."""

    status: int
    body: bytes


def refusal(status: int, error: CfgxError) -> Reply:
    return Reply(status, json.dumps(error.to_json()).encode())


class Workers:
    """The pool of processes, and the queue in front of it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._turns = anyio.Semaphore(limits.workers)
        self._processes = anyio.CapacityLimiter(limits.workers)

    async def run(self, operation: Callable[[Request], dict[str, Any]], request: Request) -> Reply:
        if self._turns.statistics().tasks_waiting >= self._limits.waiting:
            busy = CfgxError("busy", "too many requests are waiting", hint="Try again in a moment.")
            return refusal(HTTPStatus.TOO_MANY_REQUESTS, busy)
        async with self._turns:
            try:
                with anyio.fail_after(self._limits.seconds):
                    return await to_process.run_sync(
                        _answer, operation, request, cancellable=True, limiter=self._processes
                    )
            except TimeoutError:
                return _too_much(f"more than {self._limits.seconds:g} s")
            except anyio.BrokenWorkerProcess:
                return _too_much("more memory than a request may have")


def _too_much(what: str) -> Reply:
    error = CfgxError("too-much-work", f"this input takes {what}", hint="Use the command line for it.")
    return refusal(HTTPStatus.UNPROCESSABLE_ENTITY, error)


def _answer(operation: Callable[[Request], dict[str, Any]], request: Request) -> Reply:
    _confine()
    try:
        return Reply(HTTPStatus.OK, _strict_json(operation(request)))
    except CfgxError as error:
        too_large = error.finding.code == "input-too-large"
        return refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE if too_large else HTTPStatus.UNPROCESSABLE_ENTITY, error
        )
    except (MemoryError, RecursionError):
        return _too_much("more memory than a request may have")
    except Exception as error:
        logging.getLogger(__name__).exception("a request failed")
        message = f"cfgx itself failed: {type(error).__name__}"
        hint = "Run the same job on the command line with --debug, and report the traceback."
        return refusal(HTTPStatus.INTERNAL_SERVER_ERROR, CfgxError("internal-error", message, hint=hint))


@cache
def _confine() -> None:
    """Readers are given no disk and no environment. This also keeps the server's folder out of `__file__`."""
    sys.path[:] = map(os.path.abspath, sys.path)
    os.chdir(os.sep)
    os.environ.clear()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_WORKER_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def _strict_json(data: dict[str, Any]) -> bytes:
    try:
        return json.dumps(data, default=str, allow_nan=False).encode()
    except ValueError:  # browsers refuse a bare Infinity
        return json.dumps(json.loads(json.dumps(data, default=str), parse_constant=str)).encode()
