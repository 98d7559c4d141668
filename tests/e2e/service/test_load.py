"""Short forms of `soak` and benchmarks/service_load.py. They count, and time nothing."""

import re

import pytest
from sqlalchemy import Engine, event

from benchmarks.harness.load import upload_watched
from tests.e2e.service.load import add_finished_runs, busy_shares, fuzz


def test_more_runs_take_no_more_queries_and_a_list_reads_no_result(bench):
    def queries():
        def note(_connection, _cursor, statement, *_):
            statements.append(re.sub(r" IN \(.*?\)(?= ORDER)", " IN (the page's ids)", statement))

        statements = []
        event.listen(Engine, "before_cursor_execute", note)
        (
            bench.service.runs.listed(),
            bench.service.runs.get(1),
            bench.service.fleet.workers(),
            bench.service.fleet.queue(),
        )
        event.remove(Engine, "before_cursor_execute", note)
        return statements

    add_finished_runs(bench, 2)
    few = queries()
    add_finished_runs(bench, 60)

    assert any("FROM runs" in each for each in few)
    assert queries() == few
    assert not any("runs.result" in each or "jobs.outcome" in each for each in few)
    assert sum(len(each.measurements) for each in bench.service.runs.result(62).variants) == 100


@pytest.mark.parametrize("stack", ["fleet"], indirect=True)
def test_every_worker_gets_jobs_with_no_server_to_remind_it(stack, bench):
    assert len(busy_shares(stack, bench, workers=3, seconds=0.3, each=5)) == 3


def test_an_upload_does_not_pass_through_memory(embedded):
    upload = upload_watched(embedded.start_server("--workers=0"), megabytes=300)

    assert upload.samples == 300
    assert upload.added_mb < 100


@pytest.mark.parametrize("stack", ["fleet"], indirect=True)  # Postgres refuses more than SQLite
def test_schemathesis_finds_no_server_error(stack, bench):
    add_finished_runs(bench, 3)

    found = fuzz(stack, stack.folder, "--phases=fuzzing", "--max-examples=4")

    assert found.returncode == 0, found.stdout
