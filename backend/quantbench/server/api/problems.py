"""Every error leaves as an RFC 9457 problem document, with a cause and a remedy."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from quantbench import errors
from quantbench.errors import BadInput, NotFound, QuantbenchError
from quantbench.record import Record
from quantbench.server.accounts import THROTTLE_WINDOW
from quantbench.server.db.engine import DATABASE_AWAY, gist_of
from quantbench.storage.disks import full_disk

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

# The first that matches counts.
_STATUSES = {
    errors.Throttled: HTTPStatus.TOO_MANY_REQUESTS,
    errors.Forbidden: HTTPStatus.FORBIDDEN,
    errors.Unauthorized: HTTPStatus.UNAUTHORIZED,
    errors.NotFound: HTTPStatus.NOT_FOUND,
    errors.TooLarge: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.Conflict: HTTPStatus.CONFLICT,
    errors.BadInput: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.Unsupported: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.Unreachable: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.DiskFull: HTTPStatus.INSUFFICIENT_STORAGE,
    errors.QuantbenchError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


class Problem(Record):
    type: str = "about:blank"
    title: str
    status: int
    detail: str  # the cause, then the remedy
    code: str
    cause: str
    remedy: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "A problem document.",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def problem_response(
    error: QuantbenchError, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    status = status or next(each for kind, each in _STATUSES.items() if isinstance(error, kind))
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=str(error),
        code=error.code,
        cause=error.cause,
        remedy=error.remedy,
    )
    return Response(
        json.dumps(dict(problem), ensure_ascii=False).encode(errors="replace"),
        status,
        headers,
        MEDIA_TYPE,
    )


def install(app: FastAPI) -> None:
    foreseen = (QuantbenchError, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*foreseen, *DATABASE_AWAY, OSError, Exception):
        app.add_exception_handler(kind, answer_error)


async def answer_error(request: Request, error: Exception) -> Response:
    match error:
        case errors.Throttled():
            return problem_response(error, headers={"Retry-After": str(THROTTLE_WINDOW.seconds)})
        case QuantbenchError():
            return problem_response(full_disk(error) or error)
        case RequestValidationError():
            return problem_response(_wrong_parameter(request, error))
        case HTTPException(status_code=HTTPStatus.NOT_FOUND):
            return problem_response(_no_such_address(request))
        case HTTPException():
            cause = f"{request.method} {request.url.path} was refused: {error.detail}."
            refusal = BadInput(cause, "/openapi.json lists the routes and their methods.")
            return problem_response(refusal, error.status_code, error.headers)
        case ClientDisconnect():
            return problem_response(BadInput("The body was cut short.", "Send it again."))
    log.error("%s %r failed: %s", request.method, request.url.path, gist_of(error))
    return problem_response(*_server_trouble(error))


def _wrong_parameter(request: Request, error: RequestValidationError) -> BadInput:
    first = error.errors()[0]
    if first["loc"][0] == "path":
        return _no_such_address(request)
    name = next(x for x in reversed(first["loc"]) if isinstance(x, str))  # not a list's index
    return BadInput(
        f"The parameter '{name}' cannot be {first.get('input')!r:.60}.",
        f"{first['msg'].replace('Input', 'It', 1)}.",
    )


def _no_such_address(request: Request) -> NotFound:
    return NotFound(
        f"There is nothing at {request.url.path:.200}.", "/openapi.json lists the routes."
    )


def _server_trouble(error: Exception) -> tuple[QuantbenchError, HTTPStatus]:
    if full := full_disk(error):
        return full, HTTPStatus.INSUFFICIENT_STORAGE
    if isinstance(error, DATABASE_AWAY):
        away = errors.Unreachable("The server cannot use its database.", "Try again shortly.")
        return away, HTTPStatus.SERVICE_UNAVAILABLE
    fault = QuantbenchError("The server failed unexpectedly.", "Its log has the details.")
    return fault, HTTPStatus.INTERNAL_SERVER_ERROR
