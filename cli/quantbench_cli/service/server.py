"""All in one: the API, the pages, the reconciler, the schedules and some workers."""

import errno
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Event, Thread
from types import FrameType

import uvicorn
from fastapi import FastAPI

from quantbench.errors import BadInput
from quantbench.loopback import is_loopback
from quantbench.server.api.app import create_app
from quantbench.server.background import duties, repeat_until
from quantbench.server.reconciler import reconcile_until
from quantbench.server.service import Service
from quantbench.settings import Settings
from quantbench_cli.service.example import offer_example
from quantbench_cli.service.startup import open_installation
from quantbench_cli.service.worker_pool import worker_pool
from quantbench_frontend.pages import mount_pages
from quantbench_frontend.pages.home import Example
from quantbench_workers.jobs import PRELOAD
from quantbench_workers.jobs.inspector import ChildInspector
from quantbench_workers.process import fork_server
from quantbench_workers.workspace import scratch_folder

log = logging.getLogger(__name__)


def run_server(settings: Settings, host: str, port: int, workers: int, example: bool) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    needs_login = settings.login == "required" or not is_loopback(host)
    stopping = Event()
    with ExitStack() as stack:
        installation = stack.enter_context(open_installation(settings))
        if needs_login and settings.token is None and not installation.accounts.has_an_admin():
            raise BadInput(
                f"On {host} this server needs a login, and there is no account to sign in to.",
                "Run 'quantbench user add NAME --admin' first, or set QUANTBENCH_TOKEN to a long "
                "random secret.",
            )
        listener = stack.enter_context(_listen(host, port))
        fork_server.start_when_needed(PRELOAD)
        scratch = stack.enter_context(scratch_folder(settings))
        inspector = ChildInspector(with_stats=True, downloads=installation.downloads)
        service = Service(installation, inspector, scratch)
        app = create_app(service, stopping, needs_login=needs_login)
        mount_pages(app, service, shown := Example())

        stack.enter_context(worker_pool(workers, settings.home))
        stack.enter_context(_beside(partial(reconcile_until, stopping, installation), stopping))
        for duty in duties(service):
            stack.enter_context(_beside(partial(repeat_until, stopping, duty), stopping))
        url = _url_of(listener)
        log.info("quantbench is at %s (Ctrl-C stops it)", url)
        if not (needs_login or settings.token):
            log.info("It has no login. Behind a proxy it needs one: set QUANTBENCH_LOGIN=required.")
        if example:
            offer = partial(offer_example, service, url, stopping, shown)
            stack.enter_context(_beside(offer, stopping))
        _WebServer(app, stopping).run(sockets=[listener])


class _WebServer(uvicorn.Server):
    """Sets `stopping` on a signal, and then returns, where uvicorn would raise the signal again."""

    def __init__(self, app: FastAPI, stopping: Event) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                ws="none",
                lifespan="off",
                timeout_graceful_shutdown=5,
            )
        )
        self._stopping = stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Not in the handler: a second signal, as make sends, could find the event's lock taken.
        self._stopping.set()
        await super().shutdown(sockets)


@contextmanager
def _beside(work: Callable[[], None], stopping: Event) -> Iterator[None]:
    thread = Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(timeout=5)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BadInput(
                f"Port {port} is already in use.", "Stop what uses it, or choose one with --port."
            ) from error
        raise BadInput(
            f"Cannot listen on {host}, port {port}: {error.strerror}.", "Check --host and --port."
        ) from error
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
