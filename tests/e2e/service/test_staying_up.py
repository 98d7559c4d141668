"""What a server does about clients that leave or only wait, and about a full disk."""

import json
import os
import shutil
import socket
import time
from contextlib import ExitStack
from unittest.mock import Mock

import httpx
import psutil
import pytest
from sqlalchemy import event

from benchmarks.harness.stacks import is_alive, wait_for
from quantbench.errors import BadModel
from quantbench.planning.dag import Outcome
from quantbench.schema.options.tags import Annotations
from quantbench.server.api import events
from quantbench.server.api.checks import CHECKS_AT_ONCE
from quantbench.server.db.engine import Database
from quantbench.server.queue import registry
from quantbench_cli.service.startup import open_installation
from quantbench_workers.jobs import inspector
from tests.backend.server.bench import Bench, TrustingInspector
from tests.e2e.service.calls import problem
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
        httpx.Client(base_url=f"{url}/api/v1", timeout=90, trust_env=False) as api,
    ):
        yield api


def test_checks_end_or_never_start_once_their_clients_have_left(
    api, bench, monkeypatch, pytestconfig
):
    def for_ever(*_):
        with inspector._under_limits(BadModel, "net.onnx") as child:
            checking.append(psutil.Process(child.call(doubles.process_id)))
            while True:
                child.call(doubles.sleep)

    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    request = b"POST /api/v1/models HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n."
    checking = []
    with monkeypatch.context() as patch, ExitStack() as clients:
        patch.setattr(TrustingInspector, "model", for_ever)
        for _ in range(2):
            clients.enter_context(socket.create_connection(address_of(api))).sendall(request)
        wait_for(lambda: len(checking) == 2)
        with socket.create_connection(address_of(api)) as third:
            third.sendall(request)
            wait_for(lambda: CHECKS_AT_ONCE.statistics().tasks_waiting)
        wait_for(lambda: not CHECKS_AT_ONCE.statistics().tasks_waiting)
        assert all(map(is_alive, checking))

    wait_for(lambda: not any(map(is_alive, checking)))
    assert api.post("/models", content=b".").status_code == 201
    assert len(checking) == 2
    wait_for(lambda: not list(bench.installation.settings.home.parent.glob("tmp*")))


def address_of(api):
    return api.base_url.host, api.base_url.port


def test_a_fingerprint_changes_whenever_its_run_does(stack):
    def look():
        return runs.fingerprints([run_id]).get(run_id), runs.get(run_id)

    with open_installation(stack.settings) as installation:
        bench = Bench(installation, stack.folder)
        runs, run_id = bench.service.runs, bench.start_run("a")
        changes = [
            lambda: registry.check_in(installation.database, "a", "cpu", {}),
            lambda: runs.annotate(run_id, Annotations(note="Seen.")),
            lambda: runs.annotate(run_id, Annotations(labels={"team": "b"})),
            lambda: runs.annotate(run_id, Annotations(labels={"team": "B"})),
            lambda: bench.leases.finish(bench.claim(run_id, "Build a"), Outcome(failure="No.")),
            lambda: runs.cancel(run_id),
            lambda: runs.retry(run_id),
        ]
        for change in changes:
            assert (before := look()) == look()
            change()
            assert [new != old for new, old in zip(look(), before, strict=True)] == [True, True]
        bench.claim(run_id, "Build a")
        assert look()[0] is None


def test_idle_streams_read_no_run_and_all_hear_of_a_change(api, bench, monkeypatch):
    def wait_for_two_looks():
        wanted = looks.call_count + 2
        wait_for(lambda: looks.call_count >= wanted, pause=0.01)

    runs, run_ids = bench.service.runs, [bench.start_run("a"), bench.start_run("a")]
    monkeypatch.setattr(events, "_SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(runs, "get", reads := Mock(wraps=runs.get))
    monkeypatch.setattr(runs, "fingerprints", looks := Mock(wraps=runs.fingerprints))
    with ExitStack() as held:
        opened = (held.enter_context(api.stream("GET", f"/runs/{x}/events")) for x in run_ids * 3)
        streams = [(json.loads(x[5:]) for x in each.iter_lines() if x) for each in opened]
        assert [next(each)["status"] for each in streams] == ["queued"] * 6
        wait_for_two_looks(), wait_for_two_looks(), reads.reset_mock(), wait_for_two_looks()
        assert reads.call_count == 0

        runs.cancel(run_ids[0])

        assert [[x["status"] for x in each] for each in streams[::2]] == [["cancelled"]] * 3
        assert reads.call_count == 1

    def has_stopped_looking():
        before = looks.call_count
        time.sleep(0.2)
        return looks.call_count == before

    wait_for(has_stopped_looking)


def test_a_full_disk_is_named_to_a_client_and_shows_in_readiness(api, bench, monkeypatch, caplog):
    def no_more_pages(connection):
        connection.exec_driver_sql("PRAGMA max_page_count = 1")

    home, model = bench.installation.settings.home, bench.add_model()
    ready = api.base_url.copy_with(path="/readyz")
    assert api.get(ready).status_code == 200
    usual, database = shutil.disk_usage, Database(bench.installation.database.url)
    event.listen(database._engine, "begin", no_more_pages)
    monkeypatch.setattr(bench.service.runs, "_database", database)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda x: (10**9, 10**9, 0) if x == home else usual(x)
    )

    labels = {f"label{number}": "." * 200 for number in range(20)}
    refusal = api.post("/runs", json={"model_id": model.id, "labels": labels})
    database.close()

    assert f"The disk that holds {home} is full." in problem(refusal, 507)
    caplog.clear()
    answer = api.get(ready)
    assert (answer.status_code, answer.json()["disk"]) == (503, "full")
    assert str(home) in caplog.text
    assert str(home) not in answer.text
