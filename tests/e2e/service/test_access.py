"""Who may use a server: this machine's user when it has no token, and the token's holders."""

import httpx
import pytest

from quantbench import Client
from quantbench.errors import NotFound, Unauthorized
from tests.e2e.service.calls import problem, unfinished_upload

TOKEN = "sésame: open"


@pytest.fixture(scope="module")
def server(shared_embedded):
    return shared_embedded.start_server("--workers=0")


@pytest.fixture(scope="module")
def locked_server(shared_embedded):
    return shared_embedded.start_server("--workers=0", token=TOKEN)


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_this_machines_names_are_accepted(api, host):
    assert api.get("/runs", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "127.0.0.1.other.example", "[::1"])
def test_a_foreign_host_name_is_refused(api, host):
    assert "Host header" in problem(api.get("/runs", headers={"Host": host}), 400)


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_sites_page_can_link_here_but_change_nothing(api, headers):
    assert "another site" in problem(api.post("/runs/1/cancel", headers=headers), 403)
    assert api.get("/runs", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "name", ["Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP"]
)
def test_a_proxys_header_is_refused_unless_there_is_a_login(server, locked_server, name):
    def get(url):
        return httpx.get(url, headers={name: "192.0.2.1"}, auth=("", TOKEN), trust_env=False)

    assert "QUANTBENCH_LOGIN=required" in problem(get(f"{server.url}/api/v1/runs"), 403)
    assert get(f"{server.url}/healthz").status_code == 200
    assert get(f"{locked_server.url}/api/v1/runs").status_code == 200


def test_only_a_server_without_a_login_says_that_a_proxy_needs_one(server, locked_server):
    for each in (server, locked_server):
        httpx.get(f"{each.url}/healthz", trust_env=False)  # it has said all by now

    assert ["Behind a proxy" in each.log for each in (server, locked_server)] == [True, False]


def test_the_servers_own_pages_get_through(api, server):
    for headers in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": server.url}):
        assert "no run" in problem(api.post("/runs/1/cancel", headers=headers), 404)


def test_answers_and_refusals_carry_the_content_security_policy(api):
    for response in (api.get("/runs"), api.get("/runs", headers={"Host": "other.example"})):
        assert response.headers["content-security-policy"].startswith("default-src 'self';")


def test_with_a_token_only_the_health_check_is_open(locked_server):
    with httpx.Client(base_url=locked_server.url, trust_env=False, timeout=60) as http:
        assert http.get("/healthz").json() == {"status": "ok"}
        for path in ("/", "/openapi.json", "/api/v1/runs", "/api/v1/runs/1/events"):
            assert "QUANTBENCH_TOKEN" in problem(http.get(path), 401)
        for wrong in ("Bearer wrong", "Bearer", "Basic %%%", "Basic a", "Digest x"):
            problem(http.get("/api/v1/runs", headers={"Authorization": wrong}), 401)


def test_a_browser_is_asked_for_the_token_as_a_password(locked_server):
    with httpx.Client(base_url=locked_server.url, trust_env=False, timeout=60) as http:
        assert http.get("/").headers["www-authenticate"].startswith("Basic ")
        assert http.get("/", auth=("anyone", TOKEN), headers={"Host": "lab"}).status_code == 200


def test_the_client_sends_the_token_from_the_environment(locked_server, monkeypatch):
    monkeypatch.setenv("QUANTBENCH_TOKEN", TOKEN)

    with Client(locked_server.url) as client, pytest.raises(NotFound):
        client.run(1)
    with Client(locked_server.url, token="wrong") as client, pytest.raises(Unauthorized):
        client.run(1)


def test_an_upload_without_the_token_is_refused_before_its_body_has_arrived(locked_server):
    with unfinished_upload(locked_server) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 401")
