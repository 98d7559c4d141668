"""Answer a request with a template, and an error too."""

from datetime import UTC, datetime

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from quantbench.server.api.problems import Problem, answer_error
from quantbench_frontend.rendering import render

# Or the Back button would show a run as it was, and not as it is.
NEVER_CACHED = {"Cache-Control": "no-store"}


def page(request: Request, template: str, status: int = 200, **context: object) -> HTMLResponse:
    context |= {"request": request, "viewer": request.state.caller, "now": datetime.now(UTC)}
    html = render(f"pages/{template}", **context)
    return HTMLResponse(html, status, headers=NEVER_CACHED)


def show_errors_as_pages(app: FastAPI) -> None:
    """To a browser that asked for a page. All others get the API's answer."""
    for kind, handler in list(app.exception_handlers.items()):
        if handler is answer_error:
            app.add_exception_handler(kind, _answer_error)


async def _answer_error(request: Request, error: Exception) -> Response:
    response = await answer_error(request, error)
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return response
    problem = Problem.model_validate_json(bytes(response.body))
    return page(request, "error.html", problem.status, problem=problem)
