"""Steps and checks that tests of the HTTP interface share."""

import socket
from contextlib import contextmanager

import httpx


def upload(api, route, path, **params):
    response = api.post(route, params={"filename": path.name} | params, content=path.read_bytes())
    assert response.status_code == 201, response.text
    return response.json()


def problem(response, status):
    """Check that the response is a problem document, and give its cause and remedy."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    assert document["detail"] == f"{document['cause']} {document['remedy']}".strip()
    return document["detail"]


def files_in(stack, folder):
    return {path for path in (stack.settings.home / folder).rglob("*") if path.is_file()}


@contextmanager
def unfinished_upload(server):
    """Announce 200 kB, send half, and keep the connection open."""
    url = httpx.URL(server.url)
    head = f"POST /api/v1/models HTTP/1.1\r\nHost: {url.host}\r\nContent-Length: 200000\r\n\r\n"
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        connection.sendall(head.encode() + bytes(100_000))
        yield connection
