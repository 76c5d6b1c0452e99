"""Exports, templates and an import's files."""

import asyncio
import re
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import islice
from pathlib import PurePath
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from hery_pipelines.admin.routing import SCOPE_PREFIX, Call, prefixed, route
from hery_pipelines.admin.view_models import ImportView
from hery_pipelines.errors import OptionsError
from hery_pipelines.exporting import api
from hery_pipelines.formats.base import Format
from hery_pipelines.formats.registry import choose_format, get_format
from hery_pipelines.messages import printable
from hery_pipelines.options import ExportOptions
from hery_pipelines.resource import Export


class Download(StreamingResponse):
    """Sends chunks as they are made. It has a thread to itself, since a connection may be bound to one."""

    def __init__(self, chunks: Generator[bytes, None, None], file_format: Format, stem: str) -> None:
        self._chunks, self._thread = chunks, ThreadPoolExecutor(1, "hery-export")
        try:
            # The first chunk may be the header alone. By the second the query has begun, or has failed while
            # there can still be an answer that says so.
            start = self._thread.submit(lambda: b"".join(islice(chunks, 2))).result()
        except BaseException:
            self._close()
            raise
        headers = _attachment(f"{stem}.{file_format.name}") | {"X-Accel-Buffering": "no"}
        super().__init__(self._stream(start), headers=headers, media_type=file_format.media_type)

    async def _stream(self, start: bytes) -> AsyncIterator[bytes]:
        chunk: bytes | None = start
        while chunk is not None:
            yield chunk
            chunk = await asyncio.wrap_future(self._thread.submit(lambda: next(self._chunks, None)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:  # Also when the reader has gone away, or the export would keep its connection.
            self._close()

    def _close(self) -> None:
        self._thread.submit(self._chunks.close)
        self._thread.shutdown(wait=False)


def _attachment(name: str) -> dict[str, str]:
    """Nothing in the name can end the header or its quotes."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(printable(name), safe='')}"
    return {"Content-Disposition": f'attachment; filename="{plain}"{exact}'}


def export(call: Call) -> Response:
    source, query = call.visitor.exportable(call.path("name")), call.request.query_params
    scope = call.visitor.scope_for(source, prefixed(query, SCOPE_PREFIX))
    if isinstance(source, Export) and scope:
        raise OptionsError(f"{source.name} is a report, whose scope is declared with it. Leave scope out.")
    # No other option is taken from the request: `columns` could name a secret one.
    exporter = api.Exporter(source, call.visitor.engine, ExportOptions(format=query.get("format") or None, scope=scope))
    return Download(exporter.chunks(), exporter.format, f"{source.name}-{date.today()}")


def template(call: Call) -> Response:
    declaration, file_format = call.visitor.importable(call.path("name")), choose_format(call.query("format"), None)
    return Download(api.template(declaration, file_format), file_format, f"{declaration.name}-template")


def import_file(call: Call) -> Response:
    standing, kind = ImportView.of(call.visitor, call.visitor.entry(call.path("id"))), call.path("kind")
    if (path := standing.files.get(kind)) is None:
        raise HTTPException(404, "This import has no such file for you, or it is no longer kept.")
    stem = PurePath(standing.entry.request.file_name or standing.entry.resource).stem.removesuffix("-rejected")
    headers = _attachment(f"{stem[:100]}-{kind}{path.suffix}")
    # Without a charset, which the rejected rows take from their upload.
    return FileResponse(path, headers=headers | {"Content-Type": get_format(path.suffix).media_type})


ROUTES = [
    route("GET", "/api/resources/{name}/export", export),
    route("GET", "/api/resources/{name}/template", template),
    route("GET", "/api/imports/{id}/files/{kind}", import_file),
]
