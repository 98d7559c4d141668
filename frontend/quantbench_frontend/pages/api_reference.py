"""/docs: the API's reference, from its OpenAPI schema. It needs no script and no network."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from quantbench_frontend.pages.response import page

router = APIRouter()


@router.get("/docs")
def show_reference(request: Request) -> HTMLResponse:
    schema = request.app.openapi()
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            group = groups.setdefault(operation.get("tags", ["other"])[0], [])
            group.append({"method": method.upper(), "path": path, **operation})
    return page(request, "api.html", groups=groups, schemas=schema["components"]["schemas"])
