"""Read request bodies in a stream, up to a limit."""

import hashlib
import os
import unicodedata
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from anyio import CancelScope, to_thread
from fastapi import Request
from pydantic import BaseModel, ValidationError

from quantbench.errors import BadInput, TooLarge, suggest
from quantbench.schema.spec_reader import MAX_SPEC_BYTES
from quantbench.server.api.checks import run_check
from quantbench.server.service import Service
from quantbench.server.uploads import Received

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)

MAX_NAME_LENGTH = 200
FILE_BODY = {
    "requestBody": {
        "required": True,
        "description": "The file itself, or a zip or tar of several.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
# In place of Pydantic's words, for the mistakes that are made in the dashboard's forms.
_REMEDIES = {
    "float_parsing": "Give a number.",
    "int_parsing": "Give a whole number.",
    "greater_than": "Give a number above {gt:g}.",
    "less_than_equal": "Give a number up to {le:g}.",
    "string_too_long": "Shorten it to {max_length} characters.",
    "too_long": "Give at most {max_length}.",
}


async def chunks(request: Request, limit: int, remedy: str) -> AsyncIterator[bytes]:
    too_large = TooLarge(f"The body is larger than the limit of {limit:,} bytes.", remedy)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise too_large
        yield chunk


def json_body(kind: type[BaseModel]) -> dict[str, Any]:
    """How the OpenAPI schema describes what `read_json` takes."""
    content = {"application/json": {"schema": kind.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


async def read_json(request: Request, kind: type[ModelT]) -> ModelT:
    # Not left to FastAPI, whose size limit does not answer with a problem document.
    body = chunks(request, MAX_SPEC_BYTES, "Upload files to /models and /datasets.")
    try:
        return kind.model_validate_json(b"".join([chunk async for chunk in body]))
    except ValidationError as error:
        raise _explain(error, kind) from error


def _explain(error: ValidationError, kind: type[BaseModel]) -> BadInput:
    # A misspelt key is also a missing one, and the spelling is the more useful to hear about.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    if not first["loc"]:
        required = (name for name, field in kind.model_fields.items() if field.is_required())
        return BadInput(
            f"The body is not a JSON object ({first['msg']}).",
            f"Send one with {' and '.join(required) or 'what should change'}.",
        )
    key = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        return BadInput(f"The body has no key '{key:.60}'.", suggest(key, kind.model_fields))
    if first["type"] == "missing":
        remedy = "Give the id that the upload answered with." if key.endswith("_id") else "Add it."
        return BadInput(f"The body lacks '{key}'.", remedy)
    plainly = _REMEDIES.get(first["type"], "").format_map(first.get("ctx", {}))
    return BadInput(f"'{key}' cannot be {first['input']!r:.60}.", plainly or f"{first['msg']}.")


async def receive_upload(
    request: Request, service: Service, name: str, filename: str, keep: Callable[[Received], T]
) -> T:
    """Save the body to a temporary file, and hand that to `keep`."""
    # Only the last part counts: some clients send the whole path.
    filename = checked("filename", filename.replace("\\", "/").rpartition("/")[2])
    name = checked("name", name.strip() or PurePosixPath(filename).stem)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise BadInput(
            "The body is a form, but it must be the file itself.",
            "With curl, use --data-binary @FILE in place of -F.",
        )
    limit = int(service.settings.max_upload_gb * 1e9)
    body = chunks(request, limit, "QUANTBENCH_MAX_UPLOAD_GB sets it on the server.")
    cleanup = ExitStack()
    try:
        path = cleanup.enter_context(service.uploads.temporary_folder()) / "upload"
        file = Received(path, name, filename, await _save(body, path), request.state.caller.name)
        return await run_check(request, lambda: keep(file))
    finally:
        with CancelScope(shield=True):
            await to_thread.run_sync(cleanup.close)  # deleting gigabytes takes a while


async def _save(body: AsyncIterator[bytes], path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        async for chunk in body:
            await to_thread.run_sync(write, chunk)
        file.flush()
        await to_thread.run_sync(os.fsync, file.fileno())
    return digest.hexdigest()


def checked(parameter: str, text: str) -> str:
    if not text.strip(". "):
        raise BadInput(f"The {parameter} cannot be '{text:.60}'.", "Put a letter or digit in it.")
    if len(text.encode()) > MAX_NAME_LENGTH:
        raise BadInput(
            f"The {parameter} is {len(text.encode())} bytes long.",
            f"Shorten it to {MAX_NAME_LENGTH}.",
        )
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise BadInput(f"The {parameter} {text!r} holds a control character.", "Remove it.")
    return text
