"""What a server does about clients that leave or only wait, and about a full disk."""

import socket
from contextlib import ExitStack

import httpx
import psutil
import pytest

from benchmarks.harness.stacks import is_alive, wait_for, working
from quantbench.errors import BadModel
from quantbench.server.api.checks import CHECKS_AT_ONCE
from quantbench_cli.service.startup import open_installation
from quantbench_workers.jobs import inspector
from tests.backend.server.bench import Bench, TrustingInspector
from tests.e2e.service.in_process import serving
from tests.workers import doubles


@pytest.fixture(scope="module")
def bench(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        yield Bench(installation, shared_embedded.folder)


@pytest.fixture
def api(bench):
    with (
        serving(bench.service) as url,
        httpx.Client(base_url=f"{url}/api/v1", timeout=30, trust_env=False) as api,
    ):
        yield api


def test_checks_end_or_never_start_once_their_clients_have_left(api, bench, monkeypatch):
    def for_ever(*_):
        started.append(True)
        with inspector._under_limits(BadModel, "net.onnx") as child:
            child.call(doubles.sleep)

    def children():
        return set(working(psutil.Process())) - others

    started, others = [], set(working(psutil.Process()))
    request = b"POST /api/v1/models HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n."
    with monkeypatch.context() as patch, ExitStack() as clients:
        patch.setattr(TrustingInspector, "model", for_ever)
        for count in (1, 2):
            clients.enter_context(socket.create_connection(address_of(api))).sendall(request)
            checking = wait_for(lambda count=count: len(found := children()) == count and found)
        with socket.create_connection(address_of(api)) as third:
            third.sendall(request)
            wait_for(lambda: CHECKS_AT_ONCE.statistics().tasks_waiting)
        wait_for(lambda: not CHECKS_AT_ONCE.statistics().tasks_waiting, seconds=20)

    wait_for(lambda: not any(map(is_alive, checking)), seconds=20)
    assert api.post("/models", content=b".").status_code == 201
    assert len(started) == 2
    wait_for(lambda: not list(bench.installation.settings.home.parent.glob("tmp*")), seconds=20)


def address_of(api):
    return api.base_url.host, api.base_url.port
