"""Who may ask. This is middleware, so that a request is refused before its body is read."""

import base64
import secrets
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from anyio import to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quantbench.errors import BadInput, Forbidden, Unauthorized
from quantbench.loopback import is_loopback
from quantbench.protocol.resources import ANYONE_HERE, Caller
from quantbench.server.accounts import Accounts
from quantbench.server.api.problems import answer_error, problem_response
from quantbench.server.db.engine import DATABASE_AWAY

COOKIE = "quantbench_session"

_PROBES = ("/healthz", "/readyz")
_OPEN = (*_PROBES, "/login", "/api/v1/sessions")  # and the styles and scripts
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")  # how their names start
_SECURITY_HEADERS = {
    # Plotly needs inline styles, and blob: to save a chart as an image.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    """It leaves the `caller` in the request's state, or None if nobody is signed in."""

    def __init__(
        self, app: ASGIApp, accounts: Accounts, token: str | None, *, needs_login: bool
    ) -> None:
        self._app, self._accounts = app, accounts
        self._token, self._needs_login = token, needs_login

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = None
        if scope["type"] == "http":
            request = Request(scope)
            try:
                refusal = await self._refusal(request)
            except DATABASE_AWAY as error:
                refusal = await answer_error(request, error)
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        request.state.caller = None if self._needs_login else ANYONE_HERE
        if not self._needs_login:
            if path not in _PROBES and (sign := _sign_of_a_proxy(request)):
                return problem_response(_needs_login_for_a_proxy(sign))
            # A site can point its own name at 127.0.0.1, and then counts as the same origin.
            # With a login any name is safe: a browser keeps a secret to the name it was for.
            if not is_loopback(_host_name(headers)):
                return problem_response(_FOREIGN_HOST, HTTPStatus.BAD_REQUEST)
        elif path not in _OPEN and not path.startswith("/static/"):
            request.state.caller = await to_thread.run_sync(self._caller, request)
            if request.state.caller is None:
                return await to_thread.run_sync(self._ask_to_sign_in, request)
        if request.method not in ("GET", "HEAD", "OPTIONS") and _is_from_another_site(headers):
            return problem_response(_ANOTHER_SITE, HTTPStatus.FORBIDDEN)
        return None

    def _caller(self, request: Request) -> Caller | None:
        given = _credentials(request.headers)
        if self._token and secrets.compare_digest(given, self._token.encode()):
            return ANYONE_HERE
        offered = filter(None, [given.decode("latin-1"), request.cookies.get(COOKIE)])
        return next(filter(None, map(self._accounts.caller_for, offered)), None)

    def _ask_to_sign_in(self, request: Request) -> Response:
        if self._token and not self._accounts.has_an_admin():  # then the token is the password
            challenge = 'Basic realm="quantbench", charset="UTF-8"'
        elif request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            wanted = quote(request.scope["path"]) + (f"?{query}" if query else "")
            return RedirectResponse(f"/login?next={quote(wanted, safe='')}", HTTPStatus.SEE_OTHER)
        else:
            challenge = 'Bearer realm="quantbench"'
        return problem_response(_NO_TOKEN, headers={"WWW-Authenticate": challenge})


_FOREIGN_HOST = BadInput(
    "The Host header does not name this machine.",
    "Use 127.0.0.1 or localhost, or start the server with QUANTBENCH_LOGIN=required.",
)
_NO_TOKEN = Unauthorized(
    "You are not signed in, and the token is missing, wrong or revoked.",
    "Sign in. A program sets QUANTBENCH_TOKEN, or sends it as 'Authorization: Bearer'.",
)
_ANOTHER_SITE = Unauthorized(
    "This request came from another site's page.", "Use quantbench's own pages, or its client."
)


def _sign_of_a_proxy(request: Request) -> str | None:
    """A proxy connects from this machine, whoever it speaks for."""
    if name := next((x for x in request.headers if x.startswith(_PROXY_HEADERS)), None):
        return f"it has the header {name.title():.40}"
    # A bare proxy_pass adds no header, but most versions of nginx give themselves away by this.
    return "it speaks HTTP/1.0" if request.scope["http_version"] == "1.0" else None


def _needs_login_for_a_proxy(sign: str) -> Forbidden:
    return Forbidden(
        f"This request seems to come through a proxy ({sign}), and this server has no login, so "
        "anyone who reaches the proxy would be an admin.",
        "Start the server with QUANTBENCH_LOGIN=required.",
    )


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""


def _credentials(headers: Headers) -> bytes:
    """A bearer token, or the password of basic authentication. Empty if there is neither."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    given = credentials.strip().encode("latin-1")
    if scheme.lower() != "basic":
        return given if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(given).partition(b":")[2]
    except ValueError:
        return b""


def _is_from_another_site(headers: Headers) -> bool:
    # Not even "same-site" will do: a page on another local port sends that.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    if origin := headers.get("origin"):
        return origin.partition("://")[2] != headers.get("host")
    return False  # not a browser
