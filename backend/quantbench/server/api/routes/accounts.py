"""/sessions, /account, /tokens and /users."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict

from quantbench.protocol.resources import PAGE_SIZE, Caller, NewToken, Page, Role, Token, User
from quantbench.server.accounts import SESSION_LENGTH, own_name
from quantbench.server.api.bodies import checked, json_body, read_json
from quantbench.server.api.guard import COOKIE
from quantbench.server.api.parameters import FOR_ADMINS, Cursor, Limit, TheCaller, TheService

T = TypeVar("T")

router = APIRouter(tags=["accounts"])

_HASHES_AT_ONCE = CapacityLimiter(2)  # each takes 64 MiB
_NO_CONTENT, _CREATED = HTTPStatus.NO_CONTENT, HTTPStatus.CREATED


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Named(_Body):
    name: str


class SignIn(Named):
    password: str


class NewUser(SignIn):
    role: Role = "member"


class UserChange(_Body):
    password: str | None = None
    role: Role | None = None


class PasswordChange(_Body):
    password: str
    new_password: str


@router.post("/sessions", status_code=_NO_CONTENT, openapi_extra=json_body(SignIn))
async def sign_in(request: Request, response: Response, service: TheService) -> None:
    """For browsers: it sets a cookie. Programs use tokens."""
    given = await read_json(request, SignIn)
    await _start_session(request, response, service, given.name, given.password)


@router.delete("/sessions", status_code=_NO_CONTENT)
def sign_out(request: Request, response: Response, service: TheService) -> None:
    service.accounts.sign_out(request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)


@router.get("/account")
def get_account(caller: TheCaller) -> Caller:
    return caller


@router.post("/account/password", status_code=_NO_CONTENT, openapi_extra=json_body(PasswordChange))
async def change_password(
    request: Request, response: Response, service: TheService, caller: TheCaller
) -> None:
    """It ends your other sessions, and leaves your tokens."""
    name, given = own_name(caller), await read_json(request, PasswordChange)
    check = partial(service.accounts.check_password, refusal="Your current password is wrong.")
    await _hashing(partial(check, name, given.password, _address(request)))
    await _hashing(partial(service.accounts.change_user, name, given.new_password))
    await _start_session(request, response, service, name, given.new_password)


@router.post("/tokens", status_code=_CREATED, openapi_extra=json_body(Named))
async def add_token(request: Request, service: TheService, caller: TheCaller) -> NewToken:
    """Its `secret` is told only now."""
    label = checked("name", (await read_json(request, Named)).name.strip())
    return await to_thread.run_sync(service.accounts.add_token, caller, label)


@router.get("/tokens")
def list_tokens(
    service: TheService, caller: TheCaller, cursor: Cursor = None, limit: Limit = PAGE_SIZE
) -> Page[Token]:
    return service.accounts.tokens(caller, cursor, limit)


@router.delete("/tokens/{token_id}", status_code=_NO_CONTENT)
def revoke_token(service: TheService, caller: TheCaller, token_id: int) -> None:
    service.accounts.revoke_token(caller, token_id)


@router.post(
    "/users", status_code=_CREATED, dependencies=FOR_ADMINS, openapi_extra=json_body(NewUser)
)
async def add_user(request: Request, service: TheService) -> User:
    new = await read_json(request, NewUser)
    return await _hashing(partial(service.accounts.add_user, new.name, new.password, new.role))


@router.get("/users", dependencies=FOR_ADMINS)
def list_users(service: TheService, cursor: Cursor = None, limit: Limit = PAGE_SIZE) -> Page[User]:
    return service.accounts.users(cursor, limit)


@router.patch("/users/{name}", dependencies=FOR_ADMINS, openapi_extra=json_body(UserChange))
async def change_user(request: Request, service: TheService, name: str) -> User:
    change = await read_json(request, UserChange)
    return await _hashing(partial(service.accounts.change_user, name, change.password, change.role))


@router.delete("/users/{name}", status_code=_NO_CONTENT, dependencies=FOR_ADMINS)
def remove_user(service: TheService, caller: TheCaller, name: str) -> None:
    """Their sessions and tokens end, and their schedules pass to you. Uploads and runs stay."""
    service.accounts.remove_user(name, caller)


async def _start_session(
    request: Request, response: Response, service: TheService, name: str, password: str
) -> None:
    secret = await _hashing(partial(service.accounts.sign_in, name, password, _address(request)))
    # Behind a proxy that adds TLS, only the browser's own word tells.
    is_secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith(
        "https:"
    )
    seconds = int(SESSION_LENGTH.total_seconds())
    response.set_cookie(COOKIE, secret, seconds, secure=is_secure, httponly=True, samesite="lax")


async def _hashing(work: Callable[[], T]) -> T:
    return await to_thread.run_sync(work, limiter=_HASHES_AT_ONCE)


def _address(request: Request) -> str:
    return request.client.host if request.client else ""
