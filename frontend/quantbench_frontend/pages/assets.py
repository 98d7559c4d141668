"""Styles and scripts, all from this server: the pages work with no network."""

from fastapi import FastAPI, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from quantbench_frontend.rendering import PLOTLY_JS, STATIC


class _Revalidated(StaticFiles):
    """Browsers ask before they reuse a file, so an upgrade never meets old scripts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def install(app: FastAPI) -> None:
    # Some installers link to a package's files where others copy them.
    app.mount("/static/plotly", _Revalidated(directory=PLOTLY_JS.parent, follow_symlink=True))
    app.mount("/static", _Revalidated(directory=STATIC, follow_symlink=True))
