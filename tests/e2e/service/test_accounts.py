"""A server that faces a network: who may use each route, and how people and programs prove it."""

import re
from contextlib import ExitStack

import httpx
import pytest
from sqlalchemy import select, update

from quantbench.errors import BadInput, Conflict, Throttled, Unauthorized
from quantbench.protocol.resources import Caller
from quantbench.server.db.tables import SignInRow, TokenRow, UserRow
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import LONG_AGO, Bench
from tests.e2e.service.calls import problem, unfinished_upload, upload

PASSWORD = "crème brûlée 1"
OPEN = {"GET /healthz", "GET /readyz", "POST /api/v1/sessions", "DELETE /api/v1/sessions"}
FOR_ADMINS = {
    *("GET /api/v1/users", "POST /api/v1/users", "POST /api/v1/cleanup"),
    *("PATCH /api/v1/users/{name}", "DELETE /api/v1/users/{name}"),
    *("GET /api/v1/destinations", "POST /api/v1/destinations", "GET /api/v1/deliveries"),
    "DELETE /api/v1/destinations/{destination_id}",
    "POST /api/v1/destinations/{destination_id}/test",
}


class Team:
    """Ada is its admin. Bob and Cy are members."""

    def __init__(self, stack, cleanup):
        self.stack, self._cleanup = stack, cleanup
        added = stack.command("user", "add", "Ada", "--admin", typed=f"{PASSWORD}\r\n")
        assert added.stderr == "Added the admin ada.\n"
        self.bench = Bench(cleanup.enter_context(open_installation(stack.settings)), stack.folder)
        self.accounts = self.bench.installation.accounts
        self.server = stack.start_server("--workers=0", login="required")
        self.nobody, self.ada = self.client(), self.with_token("ada")
        self.bob, self.cy = map(self.add_member, ("bob", "cy"))

    def client(self, **headers):
        url = f"{self.server.url}/api/v1"
        return self._cleanup.enter_context(
            httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)
        )

    def with_token(self, name):
        secret = self.accounts.add_token(Caller(name=name), "tests").secret
        return self.client(Authorization=f"Bearer {secret}")

    def add_member(self, name):
        self.ada.post("/users", json={"name": name, "password": PASSWORD}).raise_for_status()
        return self.with_token(name)

    def signed_in(self, name):
        browser = self.client()
        browser.post("/sessions", json={"name": name, "password": PASSWORD}).raise_for_status()
        return browser


@pytest.fixture(scope="module")
def team(shared_fleet):
    with ExitStack() as cleanup:
        yield Team(shared_fleet, cleanup)


def test_every_route_in_the_schema_lets_in_just_whom_it_should(team):
    paths = team.bob.get(f"{team.server.url}/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert routes > OPEN | FOR_ADMINS

    def refused(client):
        def status(method, path):
            url = team.server.url + re.sub(r"\{\w+\}", "999999", path)
            return client.request(method, url).status_code

        statuses = {route: status(*route.split()) for route in routes}
        assert max(statuses.values()) < 500
        return {route: status for route, status in statuses.items() if status in (401, 403)}

    assert refused(team.nobody) == dict.fromkeys(routes - OPEN, 401)
    assert refused(team.bob) == dict.fromkeys(FOR_ADMINS, 403)
    assert refused(team.ada) == {}


@pytest.mark.parametrize("path", ["/", "/models/1", "/workers", "/account", "/runs/1/report.html"])
def test_a_page_leads_a_stranger_to_the_sign_in(team, path):
    answer = team.nobody.get(team.server.url + path, headers={"Accept": "text/html"})

    assert answer.next_request.url.path == "/login"
    assert answer.next_request.url.params["next"] == path


@pytest.mark.parametrize("elsewhere", ["//other.example", "/\\other.example", "javascript:x"])
def test_signing_in_leads_to_no_other_site(team, elsewhere):
    page = team.nobody.get(f"{team.server.url}/login", params={"next": elsewhere})

    assert 'data-then="/"' in page.text


def test_a_stranger_is_refused_before_the_body_has_arrived(team):
    with unfinished_upload(team.server) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_members_see_all_and_change_only_their_own(team):
    body = {"model_id": team.bench.add_model().id}
    run = team.bob.post("/runs", json=body).json()
    path = f"/runs/{run['id']}"

    assert team.cy.get(path).json()["owner"] == "bob"
    for method, end in (("POST", "/cancel"), ("POST", "/retry"), ("DELETE", "")):
        assert "Ask bob or an admin" in problem(team.cy.request(method, path + end), 403)
    assert team.bob.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert team.ada.delete(path).status_code == 204
    problem(team.bob.delete(f"/models/{body['model_id']}"), 403)


def test_a_token_is_told_once_and_works_until_it_is_revoked(team):
    made = team.bob.post("/tokens", json={"name": "nightly"}).json()
    program = team.client(Authorization=f"Bearer {made['secret']}")
    assert program.get("/account").json() == {"name": "bob", "role": "member"}
    assert made["secret"] not in team.bob.get("/tokens").text
    assert "nightly" not in team.cy.get("/tokens").text
    problem(team.cy.delete(f"/tokens/{made['id']}"), 404)

    team.bob.delete(f"/tokens/{made['id']}").raise_for_status()

    problem(program.get("/account"), 401)


def test_the_database_holds_no_password_and_no_secret(team):
    secret = team.signed_in("bob").cookies["quantbench_session"]
    with team.bench.installation.database.reading() as session:
        users, tokens = (session.execute(select(x.__table__)).all() for x in (UserRow, TokenRow))

    assert all(each.password_hash.startswith("$argon2id$") for each in users)
    assert len({each.password_hash for each in users}) == len(users)  # though the password is one
    assert secret.removeprefix("qb_") not in str(tokens)


def test_a_session_is_hidden_from_scripts_and_useless_to_other_sites(team):
    browser, credentials = team.client(), {"name": " BOB ", "password": PASSWORD}
    assert re.search(
        "HttpOnly.*SameSite=lax", browser.post("/sessions", json=credentials).headers["set-cookie"]
    )

    elsewhere = {"Origin": "http://other.example"}
    problem(browser.post("/tokens", json={"name": "x"}, headers=elsewhere), 403)
    problem(team.nobody.post("/sessions", json=credentials, headers=elsewhere), 403)


def test_signing_out_ends_the_session_and_not_just_the_cookie(team):
    browser = team.signed_in("cy")
    copy = team.client(Cookie=f"quantbench_session={browser.cookies['quantbench_session']}")
    assert copy.get("/account").json()["name"] == "cy"

    browser.delete("/sessions")

    problem(copy.get("/account"), 401)


def test_a_new_password_ends_other_sessions_and_removal_ends_all(team):
    program, here, there = team.add_member("di"), team.signed_in("di"), team.signed_in("di")
    change = {"password": "not the old one", "new_password": "another long one"}
    problem(here.post("/account/password", json=change), 401)

    here.post("/account/password", json=change | {"password": PASSWORD}).raise_for_status()
    assert [x.get("/account").status_code for x in (program, here, there)] == [200, 200, 401]

    team.ada.delete("/users/di").raise_for_status()
    assert [x.get("/account").status_code for x in (program, here)] == [401, 401]


def test_the_command_line_gives_out_a_token(team):
    secret = team.stack.command("user", "token", "cy").stdout.strip()

    assert team.client(Authorization=f"Bearer {secret}").get("/account").json()["name"] == "cy"


def test_guessing_is_throttled_for_a_while_without_locking_the_owner_out(bench):
    accounts = bench.installation.accounts
    accounts.add_user("ada", PASSWORD, "admin")
    for _ in range(5):
        with pytest.raises(Unauthorized, match="name or the password"):
            accounts.sign_in("ada", "a guess", "there")

    with pytest.raises(Throttled, match="15 minutes"):
        accounts.sign_in("ADA", PASSWORD, "there")
    assert accounts.caller_for(accounts.sign_in("ada", PASSWORD, "here")).name == "ada"

    with bench.installation.database.writing() as session:
        session.execute(update(SignInRow).values(at=LONG_AGO))
    decomposed = "cre\u0300me bru\u0302le\u0301e 1"
    assert accounts.caller_for(accounts.sign_in("ada", decomposed, "there")).name == "ada"


def test_a_reset_password_lifts_the_lock(bench):
    accounts = bench.installation.accounts
    accounts.add_user("ada", PASSWORD, "admin")
    for _ in range(5):
        with pytest.raises(Unauthorized):
            accounts.sign_in("ada", "a guess", "there")

    accounts.change_user("ada", "another long one")

    assert accounts.caller_for(accounts.sign_in("ada", "another long one", "there")).name == "ada"


def test_an_uploader_is_told_of_someone_elses_schedule_that_follows_the_name(team, workload):
    team.bench.add_model("followed")
    body = {"name": "nightly", "cron": "@yearly", "model_name": "followed"}
    team.bob.post("/schedules", json=body).raise_for_status()

    model = upload(team.cy, "/models", workload / "model.onnx", name="followed")

    assert "The schedule 'nightly' of bob runs the newest version" in model["warnings"][0]
    run = team.cy.post("/runs", json={"model_id": model["id"]}).json()
    page = f"{team.server.url}/runs/{run['id']}"
    assert ["of bob runs" in x.get(page).text for x in (team.cy, team.bob)] == [True, False]


def test_a_session_runs_out(bench):
    accounts = bench.installation.accounts
    accounts.add_user("ada", PASSWORD, "admin")
    secret = accounts.sign_in("ada", PASSWORD, "here")
    with bench.installation.database.writing() as session:
        session.execute(update(TokenRow).values(session_until=LONG_AGO))

    assert accounts.caller_for(secret) is None


def test_the_last_admin_stays_and_bad_accounts_are_refused(team):
    assert "only admin" in problem(team.ada.delete("/users/ada"), 409)
    assert "only admin" in problem(team.ada.patch("/users/ada", json={"role": "member"}), 409)
    with pytest.raises(Conflict, match="already"):
        team.accounts.add_user("BOB", PASSWORD, "member")
    for name, password in (("<b>", PASSWORD), ("a\0", PASSWORD), ("ed", "short")):
        with pytest.raises(BadInput):
            team.accounts.add_user(name, password, "member")
