"""HTTP to a server's API, with its refusals raised as the errors that they were."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from quantbench.errors import BadInput, QuantbenchError, TooLarge, Unreachable, revive
from quantbench.loopback import is_loopback

_TIMEOUT = httpx.Timeout(2000, connect=10)  # an upload is answered only once it has been checked
_NOT_BEHIND_IT = "Check that the server behind the proxy is running."
# What a proxy answers by itself.
_OF_A_PROXY: dict[int, tuple[type[QuantbenchError], str]] = {
    413: (
        TooLarge,
        "A proxy in front of the server limits the size of uploads. Raise that limit: in nginx, "
        "client_max_body_size.",
    ),
    502: (Unreachable, _NOT_BEHIND_IT),
    503: (Unreachable, _NOT_BEHIND_IT),
    504: (
        Unreachable,
        "A proxy in front of the server stopped waiting, and checking an upload may take 30 "
        "minutes. Let it wait longer: in nginx, proxy_read_timeout.",
    ),
}


class Connection:
    def __init__(self, url: str, token: str | None = None) -> None:
        address = _parse_url(url)
        token = token or os.environ.get("QUANTBENCH_TOKEN")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(address.host),  # a proxy cannot reach this machine's server
        )

    def close(self) -> None:
        self._http.close()

    def items(self, route: str, params: Mapping[str, object]) -> Iterator[Any]:
        """Of all the pages of a list, each fetched when it is reached."""
        yield from (page := self.ask("GET", route, params=params))["items"]
        while page["next"] is not None:
            page = self.ask("GET", route, params={**params, "cursor": page["next"]})
            yield from page["items"]

    def ask(self, method: str, route: str, **options: Any) -> Any:
        with self.request(method, route, **options) as response:
            response.read()
            try:
                return None if response.status_code == httpx.codes.NO_CONTENT else response.json()
            except ValueError:
                raise self._unexpected(response) from None

    @contextmanager
    def request(self, method: str, route: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, route, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(
                f"No server answers at {self.url} ({str(error) or type(error).__name__}).",
                "Check the address, or start one with 'quantbench serve'.",
            ) from error

    def _refusal(self, response: httpx.Response) -> QuantbenchError:
        response.read()
        try:
            problem = response.json()
            return revive(problem["code"], problem["cause"], problem["remedy"])
        except (ValueError, KeyError, TypeError):
            return self._unexpected(response)

    def _unexpected(self, response: httpx.Response) -> QuantbenchError:
        kind, remedy = _OF_A_PROXY.get(
            response.status_code, (QuantbenchError, "Check the address.")
        )
        return kind(
            f"{self.url} answered {response.status_code} {response.reason_phrase}, "
            "and not as quantbench does.",
            remedy,
        )


def _parse_url(url: str) -> httpx.URL:
    wrong = BadInput(f"'{url}' is not a server's URL.", "Give one such as http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise wrong from error
    if address.scheme not in ("http", "https") or not address.host:
        raise wrong
    return address
