"""Streams downloads, and serves templates and an import's files."""

import asyncio
import re
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from hery_pipelines.admin.view_models import requested_import, stem_of
from hery_pipelines.admin.web import Context, route
from hery_pipelines.exporting import api
from hery_pipelines.formats.base import Format
from hery_pipelines.formats.registry import choose_format, get_format
from hery_pipelines.messages import printable


class Download(StreamingResponse):
    """Streams chunks as they are made. It has its own thread, since a database connection may be bound to one."""

    def __init__(self, chunks: Generator[bytes, None, None], file_format: Format, stem: str) -> None:
        self._chunks, self._thread = chunks, ThreadPoolExecutor(1, "hery-export")
        try:
            # The first chunk may be only the header. By the second the query has begun, so its failure can still
            # become an error response.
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
        finally:  # Also when the client has disconnected, or the export would keep its connection.
            self._close()

    def _close(self) -> None:
        self._thread.submit(self._chunks.close)
        self._thread.shutdown(wait=False)


def _attachment(name: str) -> dict[str, str]:
    """Returns the header that names a download. The name is escaped, so it cannot end the header or its quotes."""
    ascii_name = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    utf8_parameter = "" if ascii_name == name else f"; filename*=UTF-8''{quote(printable(name), safe='')}"
    return {"Content-Disposition": f'attachment; filename="{ascii_name}"{utf8_parameter}'}


def template(ctx: Context) -> Response:
    declaration, file_format = ctx.importable(), choose_format(ctx.query("format"), None)
    return Download(api.template(declaration, file_format), file_format, f"{declaration.name}-template")


def import_file(ctx: Context) -> Response:
    view, kind = requested_import(ctx), ctx.path("kind")
    if (path := view.files.get(kind)) is None:
        raise HTTPException(404, "This import has no such file for you, or it is no longer kept.")
    headers = _attachment(f"{stem_of(view.entry)}-{kind}{path.suffix}")
    # Without a charset, which the rejected rows take from their upload.
    return FileResponse(view.folder.fetch(path), headers=headers | {"Content-Type": get_format(path.suffix).media_type})


ROUTES = [
    route("GET", "/api/resources/{name}/template", template),
    route("GET", "/api/imports/{id}/files/{kind}", import_file),
]
