"""Who may ask. This is middleware, so that a request is refused before its body is read."""

import base64
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quantbench.api.problems import problem_response
from quantbench.errors import BadInput, Unauthorized
from quantbench.loopback import is_loopback

_SECURITY_HEADERS = {
    # Plotly needs inline styles, and blob: to save a chart as a picture.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, token: SecretStr | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._token is None:
            # A site can point its own name at 127.0.0.1, and then counts as the same origin.
            # With a token any name is safe: a browser keeps a password to the name it was for.
            if not is_loopback(_host_name(headers)):
                return problem_response(_FOREIGN_HOST, HTTPStatus.BAD_REQUEST)
        elif scope["path"] != "/healthz" and not _has_token(headers, self._token):
            challenge = {"WWW-Authenticate": 'Basic realm="quantbench", charset="UTF-8"'}
            return problem_response(_NO_TOKEN, headers=challenge)
        if scope["method"] not in ("GET", "HEAD", "OPTIONS") and _is_from_another_site(headers):
            return problem_response(_ANOTHER_SITE, HTTPStatus.FORBIDDEN)
        return None


_FOREIGN_HOST = BadInput(
    "The Host header does not name this machine.",
    "Use 127.0.0.1 or localhost, or start the server with QUANTBENCH_TOKEN set.",
)
_NO_TOKEN = Unauthorized(
    "The server's token is missing or wrong.",
    "Set QUANTBENCH_TOKEN, send it as 'Authorization: Bearer', or type it as the password.",
)
_ANOTHER_SITE = Unauthorized(
    "This request came from another site's page.", "Use quantbench's own pages, or its client."
)


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _has_token(headers: Headers, token: SecretStr) -> bool:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    given = credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            _, _, given = base64.b64decode(given).partition(b":")
        except ValueError:
            return False
    elif scheme.lower() != "bearer":
        return False
    return secrets.compare_digest(given, token.get_secret_value().encode())


def _is_from_another_site(headers: Headers) -> bool:
    # Not even "same-site" will do: a page on another local port sends that.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    if origin := headers.get("origin"):
        return origin.partition("://")[2] != headers.get("host")
    return False  # not a browser
