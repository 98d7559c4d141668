"""Jobs go only to workers that can run them, and one that waits says for what."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.db.tables import JobRow, WorkerRow
from quantbench.server.queue import registry
from tests.backend.server.bench import LONG_AGO

TITLE = "Measure on tensorrt"
ON_A_GPU = {name: RuntimeReport(available=True) for name in ("tensorrt", "torch-cuda")}
ON_A_CPU = {"tensorrt": RuntimeReport(available=False, reason="There is no NVIDIA GPU here.")}


@pytest.fixture
def start(bench):
    def start(**spec):
        spec = parse_spec({"variants": ["fp32"], "runtimes": ["tensorrt"]} | spec)
        return bench.service.runs.start(spec, bench.add_model().id).id

    return start


def first_job(bench, run_id):
    bench.leases.end_unclaimable(timedelta(hours=12))
    return bench.service.runs.get(run_id).jobs[0]


def why_skipped(bench, run_id):
    assert first_job(bench, run_id).status == "succeeded"
    [outcome] = bench.claim(run_id, "Conclude").outcomes.values()
    return outcome.output.unavailable


def test_a_job_is_announced_only_to_workers_with_its_runtime(bench, start):
    run_id = start()
    assert bench.take_messages(None, "onnxruntime-cpu") == []
    assert bench.take_messages("tensorrt") == [bench.job_id(run_id, TITLE)]


def test_what_no_known_worker_has_is_skipped_once_all_have_reported(bench, start):
    database, run_id = bench.installation.database, start()
    assert first_job(bench, run_id).waits_for == "a worker with tensorrt"

    registry.check_in(database, "first", "cpu", ON_A_CPU)
    registry.check_in(database, "second", "cpu", None)
    assert first_job(bench, run_id).status == "queued"
    assert [each.name for each in bench.service.fleet.workers().items] == ["first"]

    registry.check_in(database, "second", "cpu", ON_A_CPU)
    assert (
        why_skipped(bench, run_id) == "No known worker has tensorrt. There is no NVIDIA GPU here."
    )


def test_a_worker_that_is_away_is_waited_for_up_to_the_deadline(bench, start):
    database, run_id = bench.installation.database, start()
    registry.check_in(database, "host", "cpu", ON_A_CPU)
    registry.check_in(database, "box", "cuda:0", ON_A_GPU)
    assert first_job(bench, run_id).waits_for == "a free worker with tensorrt"

    registry.check_out(database, "box")
    for table, column in ((WorkerRow, "heartbeat_at"), (JobRow, "send_at")):
        assert first_job(bench, run_id).waits_for == "a worker with tensorrt: box is away"
        with database.writing() as session:
            session.execute(update(table).values({column: LONG_AGO}))
    assert why_skipped(bench, run_id) == "No worker with tensorrt came within 12 hours."


@pytest.mark.parametrize(
    ("device", "status"), [("cuda:0", "succeeded"), ("cuda:0,cuda:1", "queued")]
)
def test_a_shared_training_step_needs_a_worker_with_that_many_devices(bench, start, device, status):
    registry.check_in(bench.installation.database, "box", device, ON_A_GPU)
    sweep = {"options": {"torch-cuda": {"devices": 2}}}
    run_id = start(runtimes=["torch-cuda"], workload="training", sweep=sweep)
    assert first_job(bench, run_id).status == status
