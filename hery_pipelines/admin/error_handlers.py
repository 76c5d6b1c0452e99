"""Turns an exception into a response: a page for a person, JSON for a program."""

import logging
from typing import Any

import sqlalchemy as sa
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from hery_pipelines import errors
from hery_pipelines.admin.labels import option_error, reword_remedy
from hery_pipelines.admin.pending_uploads import UnknownUploadError
from hery_pipelines.admin.web import OWN_SCRIPT, relative_path, render, wants_html
from hery_pipelines.database.errors import first_line

log = logging.getLogger("hery_pipelines")


def error_response(request: Request, error: Exception) -> Response:
    status, message = _status_and_message(error)
    # A client of the API knows the options by name.
    if OWN_SCRIPT in request.headers or not relative_path(request).startswith("/api/"):
        message = option_error(error) if isinstance(error, errors.OptionsError) else reword_remedy(message)
    response: Response
    if wants_html(request):
        response = render(request, "error.html", status, status=status, message=message)
    else:
        formats = {"formats": error.formats} if isinstance(error, errors.UnknownFormatError) else {}
        response = JSONResponse({"error": message, **formats}, status)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _status_and_message(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "There is nothing at this address."
        case HTTPException():
            return error.status_code, str(error.detail)
        case errors.UnknownImportError() | errors.UnknownResourceError() | UnknownUploadError():
            return 404, str(error)
        case errors.OptionsError() | errors.UnknownFormatError():
            return 400, str(error)
        case errors.FormatLimitError():
            return 422, str(error)
        case ClientDisconnect():
            return 400, "The request broke off. Send it again."
    # Only the operator can fix any other error, and its message may name hosts, paths and tables.
    log.error("The admin could not answer: %s", error if isinstance(error, errors.HeryError) else first_line(error))
    match error:
        case errors.DatabaseUnavailableError() | sa.exc.SQLAlchemyError():
            return 503, "The database did not answer. Try again in a moment; the server's log has the cause."
        case errors.DeclarationError():
            return 500, "This resource does not fit the database. Ask whoever runs it to try `hery check`."
        case errors.ExportError():
            return 500, "The export could not be made. The server's log has the cause."
    return 500, "The server could not read or store a file. Its disk may be full; its log has the cause."


HANDLERS: dict[Any, Any] = dict.fromkeys(
    (HTTPException, ClientDisconnect, errors.HeryError, sa.exc.SQLAlchemyError, OSError), error_response
)
