"""Answer a request with a template."""

from datetime import UTC, datetime

from fastapi import Request
from fastapi.responses import HTMLResponse

from quantbench_frontend.rendering import render


def page(request: Request, template: str, status: int = 200, **context: object) -> HTMLResponse:
    context |= {"request": request, "viewer": request.state.caller, "now": datetime.now(UTC)}
    html = render(f"pages/{template}", **context)
    # Or the Back button would show a run as it was, and not as it is.
    return HTMLResponse(html, status, headers={"Cache-Control": "no-store"})
