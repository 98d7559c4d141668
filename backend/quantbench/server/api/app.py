"""The web application: the API under /api/v1, with room for the pages beside it."""

from threading import Event

from fastapi import APIRouter, FastAPI
from starlette.middleware.gzip import DEFAULT_EXCLUDED_CONTENT_TYPES, GZipMiddleware

from quantbench.schema.spec_reader import spec_schema
from quantbench.server.api import problems
from quantbench.server.api.events import RunEvents
from quantbench.server.api.guard import Guard
from quantbench.server.api.head import HeadAsGet
from quantbench.server.api.metrics import Recorder, new_registry
from quantbench.server.api.routes import (
    accounts,
    alerts,
    datasets,
    imports,
    models,
    operation,
    runs,
    schedules,
    workers,
)
from quantbench.server.service import Service
from quantbench.version import __version__

# Weights hardly shrink, and a download needs its length to show progress and to resume.
_SENT_AS_THEY_ARE = (*DEFAULT_EXCLUDED_CONTENT_TYPES, "application/octet-stream")


def create_app(
    service: Service, stopping: Event | None = None, *, needs_login: bool = False
) -> FastAPI:
    """Setting `stopping` ends the event streams, which would otherwise hold up a shutdown."""
    app = FastAPI(
        title="quantbench",
        version=__version__,
        docs_url=None,  # both load their scripts from a CDN, so the pages have a /docs of their own
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.events = RunEvents(service.runs, stopping or Event())
    app.state.registry = new_registry(service.installation.database)
    token = service.settings.token.get_secret_value() if service.settings.token else None
    # A low level, since this host may be timing a model.
    app.add_middleware(
        GZipMiddleware, minimum_size=4096, compresslevel=3, exclude_content_types=_SENT_AS_THEY_ARE
    )
    app.add_middleware(Guard, service.accounts, token, needs_login=needs_login or bool(token))
    app.add_middleware(Recorder, app.state.registry)
    app.add_middleware(HeadAsGet)
    problems.install(app)

    api = APIRouter(prefix="/api/v1", responses=problems.DOCUMENTED)
    for resource in (models, datasets, runs, schedules, alerts, workers, imports, accounts):
        api.include_router(resource.router)
    api.get("/spec.schema.json", tags=["runs"])(spec_schema)
    app.include_router(api)
    app.include_router(operation.router, responses=problems.DOCUMENTED)
    return app
