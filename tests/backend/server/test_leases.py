"""The life of a job in the database. The tests stand in for the workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from quantbench.errors import Conflict
from quantbench.planning.dag import Job, Outcome
from quantbench.protocol.progress import Progress
from quantbench.server.queue.leases import MAX_LOST_ATTEMPTS

MEASURE = "Measure on onnxruntime-cpu"
DONE = Outcome()


def test_a_job_is_queued_once_all_before_it_have_ended_however_they_ended(bench):
    run = bench.start_run("int8", "sparse")
    assert bench.service.runs.get(run).status == "queued"
    assert bench.leases.claim(bench.job_id(run, MEASURE), "a") is None

    bench.leases.finish(bench.claim(run, "Build int8"), DONE)
    assert bench.statuses(run)[MEASURE] == "waiting"
    bench.leases.finish(bench.claim(run, "Build sparse"), Outcome(failure="It crashed."))

    assert bench.service.runs.get(run).status == "running"
    assert bench.statuses(run) == {
        "Build int8": "succeeded",
        "Build sparse": "failed",
        MEASURE: "queued",
        "Conclude": "waiting",
    }
    assert bench.claim(run, MEASURE).outcomes == {
        "build:int8": DONE,
        "build:sparse": Outcome(failure="It crashed."),
    }


def test_of_many_workers_with_the_same_message_one_gets_the_job(bench):
    job = bench.job_id(bench.start_run(), MEASURE)

    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(bench.leases.claim, [job] * 8, "abcdefgh"))

    assert [lease.attempt for lease in leases if lease] == [1]


def test_a_message_for_an_unknown_job_is_dropped(bench):
    assert bench.leases.claim(12345, "a") is None


def test_jobs_that_end_at_the_same_moment_still_release_the_next(bench):
    for _ in range(5):
        run = bench.start_run("int8", "sparse")
        leases = [bench.claim(run, "Build int8"), bench.claim(run, "Build sparse")]

        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(bench.leases.finish, leases, [DONE, DONE]))

        assert bench.statuses(run)[MEASURE] == "queued"


def test_a_heartbeat_keeps_the_lease_and_carries_the_progress(bench):
    run = bench.start_run()
    lease = bench.claim(run, MEASURE)
    halfway = Progress(stage="timing", done=5, total=10)

    bench.let_time_pass(lease.job_id)
    assert bench.leases.renew(lease, halfway)
    bench.leases.revoke_expired()

    job = bench.service.runs.get(run).jobs[0]
    assert (job.status, job.worker, job.progress) == ("running", "a", halfway)


def test_a_stale_attempt_can_change_nothing(bench):
    run = bench.start_run()
    frozen = bench.claim(run, MEASURE, "frozen")
    bench.let_time_pass(frozen.job_id)
    bench.leases.revoke_expired()
    fresh = bench.claim(run, MEASURE, "fresh")

    assert not bench.leases.renew(frozen, None)
    assert not bench.leases.finish(frozen, Outcome(failure="From the frozen worker."))
    bench.leases.hand_back(frozen)
    assert bench.leases.finish(fresh, DONE)

    job = bench.service.runs.get(run).jobs[0]
    assert (job.status, job.worker, job.attempt, job.failure) == ("succeeded", "fresh", 2, None)


def test_a_job_that_keeps_losing_its_worker_fails_and_the_run_goes_on(bench):
    run = bench.start_run("int8")
    for _ in range(MAX_LOST_ATTEMPTS):
        bench.let_time_pass(bench.claim(run, "Build int8", "box:7").job_id)
        bench.leases.revoke_expired()

    build, measure, _ = bench.service.runs.get(run).jobs
    assert (build.status, measure.status) == ("failed", "queued")
    assert "lost its worker 10 times, most recently box:7" in build.failure


def test_handing_a_job_back_does_not_count_against_it(bench):
    run = bench.start_run()
    for _ in range(MAX_LOST_ATTEMPTS):
        bench.leases.hand_back(bench.claim(run, MEASURE))
    bench.let_time_pass(bench.claim(run, MEASURE).job_id)
    bench.leases.revoke_expired()

    assert bench.statuses(run)[MEASURE] == "queued"


def test_conclude_waits_for_added_jobs_and_a_job_is_added_only_once(bench):
    run = bench.start_run()
    extra = Job(kind="measure", subject="openvino-cpu")

    bench.leases.finish(bench.claim(run, MEASURE), Outcome(adds=(extra, extra)))
    assert list(bench.statuses(run).items()) == [
        (MEASURE, "succeeded"),
        ("Measure on openvino-cpu", "queued"),
        ("Conclude", "waiting"),
    ]
    bench.leases.finish(bench.claim(run, "Measure on openvino-cpu"), Outcome(adds=(extra,)))

    assert bench.statuses(run)["Conclude"] == "queued"


def test_an_added_job_that_can_never_start_fails_and_does_not_hold_the_run(bench):
    run = bench.start_run()
    orphan = Job(kind="build", subject="orphan", after=("build:nobody",))

    bench.leases.finish(bench.claim(run, MEASURE), Outcome(adds=(orphan,)))

    assert bench.statuses(run) == {
        MEASURE: "succeeded",
        "Build orphan": "failed",
        "Conclude": "queued",
    }


def test_a_run_fails_with_the_reason_why_it_could_not_conclude(bench):
    run = bench.start_run()
    bench.leases.finish(bench.claim(run, MEASURE), DONE)
    bench.leases.finish(bench.claim(run, "Conclude"), Outcome(failure="Last output: \0"))

    ended = bench.service.runs.get(run)
    assert (ended.status, ended.failure, ended.has_result) == ("failed", "Last output: �", False)
    with pytest.raises(Conflict, match="Last output"):
        bench.service.runs.result(run)
    with pytest.raises(Conflict, match="already failed"):
        bench.service.runs.cancel(run)


def test_cancelling_stops_the_running_job_and_starts_no_other(bench):
    run = bench.start_run("int8", "sparse")
    lease = bench.claim(run, "Build int8")

    assert bench.service.runs.cancel(run) == bench.service.runs.cancel(run)

    assert not bench.leases.renew(lease, None)
    assert not bench.leases.finish(lease, DONE)
    assert bench.leases.claim(bench.job_id(run, "Build sparse"), "b") is None
    assert set(bench.statuses(run).values()) == {"cancelled"}
