"""Parameters that the routes of several resources share."""

from typing import Annotated

from fastapi import Depends, Header, Query, Request

from quantbench.errors import Forbidden
from quantbench.protocol.resources import Caller, Sought
from quantbench.server.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _require_admin(request: Request) -> None:
    if request.state.caller.role != "admin":
        raise Forbidden("Only an admin may do this.", "Ask one.")


# No route declares its body to FastAPI, so this refuses before any is read.
FOR_ADMINS = [Depends(_require_admin)]
TheCaller = Annotated[Caller, Depends(_caller)]
TheService = Annotated[Service, Depends(_service)]
Cursor = Annotated[int | None, Query(description="The `next` of the page before.")]
IdempotencyKey = Annotated[str | None, Header(max_length=255)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to list.")]
Search = Annotated[Sought, Query(description="Words that must all be there, in any letter case.")]
