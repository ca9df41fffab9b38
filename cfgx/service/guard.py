"""Refuses a body that is too large or too slow before any route sees it, and sets the page's policy."""

from __future__ import annotations

from http import HTTPStatus

import anyio
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfgx.base.findings import CfgxError
from cfgx.service.workers import Limits, refusal

_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
]


class RequestGuard:
    """The middleware that reads each body within the limits, before the routes run."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            with anyio.fail_after(self._limits.seconds):
                body = await self._whole_body(receive)
        except TimeoutError:
            message = f"the request did not arrive within {self._limits.seconds:g} s"
            error = CfgxError("request-timeout", message, hint="Send it in one piece.")
            return await _closing(HTTPStatus.REQUEST_TIMEOUT, error)(scope, receive, send)
        except CfgxError as error:
            return await _closing(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, error)(scope, receive, send)
        if body is None:
            return None
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        return await self._app(scope, replay, send_with_policy)

    async def _whole_body(self, receive: Receive) -> bytes | None:
        """None where the client has gone."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._limits.body_bytes:
                text = f"the request is larger than the limit of {self._limits.body_bytes:,} bytes"
                raise CfgxError("input-too-large", text, hint="Send only the job's own scripts and configs.")
            if not message.get("more_body"):
                return bytes(body)
        return None


def _closing(status: int, error: CfgxError) -> Response:
    return Response(refusal(status, error).body, status, {"connection": "close"}, "application/json")
