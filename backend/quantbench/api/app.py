"""The web application: the API under /api/v1, with room for the pages beside it."""

from threading import Event

from fastapi import APIRouter, FastAPI

from quantbench.api import datasets, imports, models, problems, runs, workers
from quantbench.api.guard import Guard
from quantbench.service import Service
from quantbench.spec_schema import spec_schema
from quantbench.version import __version__


def create_app(service: Service, stopping: Event | None = None) -> FastAPI:
    """Setting `stopping` ends the event streams, which would otherwise hold up a shutdown."""
    app = FastAPI(
        title="quantbench",
        version=__version__,
        docs_url=None,  # both of these pages load their scripts from a CDN
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.stopping = stopping or Event()
    app.add_middleware(Guard, token=service.settings.token)
    problems.install(app)

    api = APIRouter(prefix="/api/v1", responses=problems.DOCUMENTED)
    for resource in (models, datasets, runs, workers, imports):
        api.include_router(resource.router)
    api.get("/spec.schema.json", tags=["runs"])(spec_schema)
    app.include_router(api)

    @app.get("/healthz", tags=["health"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app
