"""/login and /account."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from quantbench.server.accounts import PASSWORD_LENGTHS
from quantbench.server.api.parameters import TheCaller, TheService
from quantbench_frontend.pages.response import page

router = APIRouter()

_MOST_LISTED = 1000
_ON_THIS_SERVER = re.compile(r"/(?!/)[\w/.?=&%+*:,~-]*", re.ASCII)


@router.get("/login")
def sign_in(request: Request, wanted: Annotated[str, Query(alias="next")] = "/") -> Response:
    wanted = wanted if _ON_THIS_SERVER.fullmatch(wanted) else "/"
    if request.state.caller:  # this server asks for no login
        return RedirectResponse(wanted)
    return page(request, "login.html", wanted=wanted)


@router.get("/account")
def show_account(request: Request, service: TheService, caller: TheCaller) -> HTMLResponse:
    tokens = service.accounts.tokens(caller, None, _MOST_LISTED)
    users = service.accounts.users(None, _MOST_LISTED) if caller.role == "admin" else None
    return page(
        request, "account.html", tokens=tokens, users=users, shortest_password=PASSWORD_LENGTHS[0]
    )
