"""A browser that asked for a page gets its error as a page. All others get the API's answer."""

from fastapi import FastAPI, Request, Response

from quantbench.server.api.problems import Problem, answer_error
from quantbench_frontend.pages.response import page


def install(app: FastAPI) -> None:
    for kind, handler in list(app.exception_handlers.items()):
        if handler is answer_error:
            app.add_exception_handler(kind, _answer_error)


async def _answer_error(request: Request, error: Exception) -> Response:
    response = await answer_error(request, error)
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return response
    problem = Problem.model_validate_json(bytes(response.body))
    return page(request, "error.html", problem.status, problem=problem)
