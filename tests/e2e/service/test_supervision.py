"""What a real worker does about a job that crashes, grows, hangs or looks around."""

import json

import psutil
import pytest

from benchmarks.harness.stacks import is_alive, wait_for, working
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.support import start_sleeper

SECRETS = {"token": "secret-1", "AWS_SECRET_ACCESS_KEY": "secret-2", "HF_TOKEN": "secret-3"}


@pytest.fixture(scope="module")
def bench(shared_fleet):
    with open_installation(shared_fleet.settings) as installation:
        yield Bench(installation, shared_fleet.folder)


@pytest.fixture(scope="module")
def worker(shared_fleet, bench):
    limits = {"job_memory_gb": "0.3", "job_hours": "0.002"}
    return start_sleeper(shared_fleet, log_format="json", **limits, **SECRETS)


@pytest.fixture
def build(bench, worker):
    """Gives the ended job and its log."""

    def build(variant):
        run = bench.start_run(variant)
        job = wait_for(lambda: (job := bench.service.runs.get(run).jobs[0]).ended_at and job)
        if not bench.service.runs.get(run).has_ended:
            bench.service.runs.cancel(run)
        return job, bench.service.runs.job_log(run, job.id)

    return build


def test_a_job_that_crashes_is_tried_three_times_and_its_last_words_are_kept(build):
    job, log = build("crash")

    assert (job.status, job.attempt) == ("failed", 3)
    assert "It crashed 3 times" in job.failure
    assert "SIGSEGV" in job.failure
    assert log.count("starts on") == 3
    assert "about to crash" in log


@pytest.mark.parametrize(
    ("variant", "setting"), [("hog", "JOB_MEMORY_GB"), ("forever", "JOB_HOURS")]
)
def test_a_job_past_a_limit_is_ended_once_and_told_the_setting(build, worker, variant, setting):
    job, _ = build(variant)

    assert (job.status, job.attempt) == ("failed", 1)
    assert f"QUANTBENCH_{setting}" in job.failure
    wait_for(lambda: not working(psutil.Process(worker.process.pid)), seconds=10)


def test_a_job_sees_none_of_the_services_secrets(build, shared_fleet):
    job, log = build("nosy")

    assert job.status == "succeeded"
    assert "'PATH'" in log
    addresses = shared_fleet.values["database_url"], shared_fleet.values["broker_url"]
    assert [each for each in (*SECRETS.values(), *addresses) if each in log] == []


def test_cancelling_ends_a_grandchild_that_has_left_the_process_group(bench, worker):
    def grandchildren():
        family = psutil.Process(worker.process.pid).children(recursive=True)
        return [each for each in family if is_alive(each) and each.name() == "sleep"]

    run = bench.start_run("forever")
    (grandchild,) = wait_for(grandchildren)

    bench.service.runs.cancel(run)

    worker.wait_to_say(rf"Run {run}, Build forever .*Stopped")  # and so not by its deadline
    wait_for(lambda: not is_alive(grandchild), seconds=5)


def test_every_line_of_the_log_is_json_and_names_the_job(build, worker):
    job, _ = build("plain")
    worker.wait_to_say("Build plain")

    lines = [json.loads(line) for line in worker.log.splitlines()]
    (line,) = (each for each in lines if each.get("job_id") == job.id)
    assert (line["level"], line["attempt"]) == ("info", 1)
