"""The served pages. They only read: a page changes things through the REST API."""

from fastapi import FastAPI

from quantbench.server.service import Service
from quantbench_frontend.pages import (
    account,
    api_reference,
    assets,
    draft,
    home,
    inventory,
    monitoring,
    response,
    run,
    runs,
)


def mount_pages(app: FastAPI, service: Service, example: home.Example) -> None:
    """Add the pages to the application that `create_app` made."""
    app.state.service, app.state.example = service, example
    for module in (home, draft, runs, run, inventory, monitoring, account, api_reference):
        app.include_router(module.router, include_in_schema=False)
    assets.install(app)
    response.show_errors_as_pages(app)
