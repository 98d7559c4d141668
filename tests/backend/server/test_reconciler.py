"""Messages may be lost, and the broker may be away: the database still gets every job done."""

import socket
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import text, update

from quantbench.protocol.resources import RuntimeReport
from quantbench.server.db.engine import Database, clock
from quantbench.server.db.tables import WorkerRow
from quantbench.server.installation import Installation
from quantbench.server.queue import registry
from quantbench.server.reconciler import reconcile
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench

MEASURE = "Measure on onnxruntime-cpu"


def check_in(bench, name):
    offers = {"onnxruntime-cpu": RuntimeReport(available=True)}
    registry.check_in(bench.installation.database, name, "cpu", offers)


def test_only_jobs_that_can_start_are_announced_and_only_once(bench):
    run = bench.start_run("int8", "sparse")
    reconcile(bench.installation)

    builds = [bench.job_id(run, "Build int8"), bench.job_id(run, "Build sparse")]
    assert bench.take_messages() == builds


def test_a_lost_message_is_sent_again_while_a_worker_is_idle_and_only_then(bench):
    first, second = bench.start_run(), bench.start_run()
    bench.take_messages()
    check_in(bench, "box")

    reconcile(bench.installation)
    assert bench.take_messages() == [bench.job_id(first, MEASURE)]

    bench.claim(first, MEASURE, "box")
    reconcile(bench.installation)
    assert bench.take_messages() == []
    assert bench.statuses(second)[MEASURE] == "queued"


def test_a_silent_workers_job_is_announced_again_at_once(bench):
    run = bench.start_run()
    bench.take_messages()
    job = bench.claim(run, MEASURE).job_id
    reconcile(bench.installation)
    assert bench.take_messages() == []

    bench.let_time_pass(job)
    reconcile(bench.installation)

    assert bench.take_messages() == [job]


@pytest.mark.parametrize("stack", ["fleet"], indirect=True)
def test_a_run_started_while_the_broker_is_away_is_announced_when_it_is_back(bench, stack):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        away = {"broker_url": f"redis://127.0.0.1:{not_listening.getsockname()[1]}"}
        with closing(Installation(stack.settings.model_copy(update=away))) as cut_off:
            job = bench.job_id(Bench(cut_off, stack.folder).start_run(), MEASURE)
    assert bench.take_messages() == []

    check_in(bench, "box")
    reconcile(bench.installation)

    assert bench.take_messages() == [job]


def test_delivered_messages_are_deleted_from_the_sql_broker_and_waiting_ones_kept(embedded):
    with open_installation(embedded.settings) as installation:
        bench = Bench(installation, embedded.folder)
        bench.start_run("int8", "sparse")
        bench.take_messages()
        bench.start_run()

        reconcile(installation)

        url = installation.database.url.set(database=str(embedded.settings.home / "broker.db"))
        with closing(Database(url)) as broker, broker.reading() as session:
            assert session.scalars(text("SELECT visible FROM kombu_message")).all() == [True]


def test_a_silent_worker_shows_as_offline_and_is_forgotten_after_a_day(bench):
    database = bench.installation.database
    silences = {"here": timedelta(0), "away": timedelta(minutes=1), "gone": timedelta(days=2)}
    for name, silence in silences.items():
        registry.check_in(database, name, "cpu", {})
        with database.writing() as session:
            then = clock(session) - silence
            session.execute(update(WorkerRow).filter_by(name=name).values(heartbeat_at=then))
    bench.claim(bench.start_run(), MEASURE, "here")

    reconcile(bench.installation)

    listed = {
        each.name: (each.online, each.job_title) for each in bench.service.fleet.workers().items
    }
    assert listed == {"here": (True, MEASURE), "away": (False, None)}
