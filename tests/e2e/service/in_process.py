"""The real web server on a thread of the test's own process, which spares it the start."""

import socket
from contextlib import contextmanager
from threading import Event, Thread

import uvicorn

from quantbench.server.api.app import create_app
from quantbench_frontend.pages import mount_pages


@contextmanager
def serving(service, *, needs_login=False, example=None):
    """Gives its URL. Given the state of the `example`, it serves the pages too."""
    app = create_app(service, stopping := Event(), needs_login=needs_login)
    if example:
        mount_pages(app, service, example)
    config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            stopping.set()
            thread.join()
