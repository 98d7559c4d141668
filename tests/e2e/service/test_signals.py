"""A signal may interrupt the handler of another, as when make passes on the one to its group."""

import signal
from threading import Event
from unittest.mock import Mock

from fastapi import FastAPI

from quantbench_cli.service.server import _WebServer


def test_the_servers_handler_takes_no_lock():
    stopping = Mock(Event)
    server = _WebServer(FastAPI(), stopping)

    server.handle_exit(signal.SIGTERM, None)

    assert server.should_exit
    stopping.set.assert_not_called()
