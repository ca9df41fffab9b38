"""The routes."""

import io
import json
import os
import zipfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cfgx.base.findings import CfgxError
from cfgx.base.writing import new_file_bytes
from cfgx.service import models, opening, operations
from cfgx.service.catalog import Catalog, build_catalog
from cfgx.service.guard import RequestGuard
from cfgx.service.workers import Limits, Reply, Workers, refusal

_PAGE = os.path.join(os.path.dirname(__file__), "page")
_MOST_COMPLAINTS = 5
_REFUSALS: dict[int | str, dict[str, Any]] = {
    408: {"model": models.Refusal, "description": "The request arrived too slowly."},
    413: {"model": models.Refusal, "description": "The request, or a file in it, is too large."},
    422: {"model": models.Refusal, "description": "Unreadable input, a missing fact, or too much work."},
    429: {"model": models.Refusal, "description": "Too many requests are waiting."},
}


def create_app(limits: Limits) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.workers = Workers(limits)
        yield

    app = FastAPI(
        title="cfgx",
        summary="Reads, checks and translates training jobs, from the text of the request alone.",
        version=version("cfgx-train"),
        lifespan=lifespan,
        responses=_REFUSALS,
        docs_url=None,  # both viewers load their scripts from the internet
        redoc_url=None,
        exception_handlers={RequestValidationError: _malformed, HTTPException: _unroutable},
    )
    _add_routes(app)
    app.mount("/", StaticFiles(directory=_PAGE, html=True))
    app.add_middleware(RequestGuard, limits=limits)
    return app


def _add_routes(app: FastAPI) -> None:
    @app.post("/api/open", response_model=models.Opened)
    async def open_job(request: models.OpenRequest) -> Response:
        """Find the job among loose files, and say which of them it uses."""
        return _response(await app.state.workers.run(opening.open_job, request))

    @app.post("/api/convert", response_model=models.Converted)
    async def convert(request: models.ConvertRequest) -> Response:
        """Translate a job. There is no smoke run."""
        return _response(await app.state.workers.run(operations.convert, request))

    @app.post(
        "/api/convert.zip", response_class=Response, responses={200: {"content": {"application/zip": {}}}}
    )
    async def convert_to_archive(request: models.ConvertRequest) -> Response:
        """The translated files as one archive."""
        reply = await app.state.workers.run(operations.convert, request)
        if reply.status != HTTPStatus.OK:
            return _response(reply)
        answer = json.loads(reply.body)
        if not (contents := answer["contents"]):
            findings = sorted(answer["findings"], key=lambda each: each["severity"] != "error")
            return JSONResponse({"findings": findings, "needs": []}, HTTPStatus.UNPROCESSABLE_ENTITY)
        headers = {"content-disposition": 'attachment; filename="cfgx-out.zip"'}
        return Response(_archive(contents), headers=headers, media_type="application/zip")

    @app.post("/api/show", response_model=models.Shown)
    async def show(request: models.ShowRequest) -> Response:
        """The job as it will really run, with each value's origin."""
        return _response(await app.state.workers.run(operations.show, request))

    @app.post("/api/diff", response_model=models.Compared)
    async def diff(request: models.DiffRequest) -> Response:
        """Where two jobs differ."""
        return _response(await app.state.workers.run(operations.diff, request))

    @app.post("/api/compare", response_model=models.ComparedInWords)
    async def compare(request: models.DiffRequest) -> Response:
        """As `/api/diff`, with both jobs in words and their learning rates as a chart."""
        return _response(await app.state.workers.run(operations.compare, request))

    @app.post("/api/check", response_model=models.Checked)
    async def check(request: models.CheckRequest) -> Response:
        """Find errors and silent misconfigurations."""
        return _response(await app.state.workers.run(operations.check, request))

    @app.post("/api/fix", response_model=models.Edited)
    async def fix(request: models.CheckRequest) -> Response:
        """As `/api/check`, with the files as the safe fixes would leave them."""
        return _response(await app.state.workers.run(operations.fix, request))

    @app.post("/api/rescale", response_model=models.Edited)
    async def rescale(request: models.RescaleRequest) -> Response:
        """The job's files, edited for another number of ranks with the same global batch."""
        return _response(await app.state.workers.run(operations.rescale, request))

    @app.post("/api/memory", response_model=models.Estimated)
    async def memory(request: models.MemoryRequest) -> Response:
        """The bytes that a job needs on each GPU and each node."""
        return _response(await app.state.workers.run(operations.memory, request))

    @app.get("/api/explain", response_model=models.Explained)
    async def explain(key: str, dialect: str | None = None) -> Response:
        """What a key, a code or a codemod's direction means."""
        return _response(await app.state.workers.run(operations.explain, (key, dialect)))

    @app.get("/api/keys", response_model=models.Keys)
    async def keys() -> Response:
        """Every key of every dialect, with its counterparts in the others."""
        return _response(await app.state.workers.run(operations.keys, None))

    @app.get("/api/catalog")
    def catalog() -> Catalog:
        """The dialects, the GPUs, example jobs, and the values that each fact may have."""
        return build_catalog()


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json")


def _archive(contents: dict[str, str]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, text in contents.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (0o100755 if text.startswith("#!") else 0o100644) << 16
            archive.writestr(member, new_file_bytes(path, text))
    return stream.getvalue()


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    complaints = (
        f"{'.'.join(map(str, each['loc']))[:80]}: {each['msg']}" for each in error.errors()[:_MOST_COMPLAINTS]
    )
    usage = CfgxError("usage", "; ".join(complaints), hint="/openapi.json describes the requests.")
    return _response(refusal(HTTPStatus.UNPROCESSABLE_ENTITY, usage))


async def _unroutable(request: Request, error: HTTPException) -> Response:
    usage = CfgxError("usage", str(error.detail), hint="/openapi.json describes the routes.")
    return _response(refusal(error.status_code, usage))
