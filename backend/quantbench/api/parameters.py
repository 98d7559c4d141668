"""Parameters that the routes of several resources share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from quantbench.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Cursor = Annotated[int | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to list.")]
