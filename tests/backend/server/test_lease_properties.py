"""Claims, heartbeats, faults and cancels in any order, checked against a simple account of them."""

from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from quantbench.errors import Conflict
from quantbench.planning.dag import Job, Outcome
from quantbench.protocol.resources import ENDED
from quantbench.server.queue.leases import MAX_LOST_ATTEMPTS

EXTRA = Job(kind="build", subject="extra")
OUTCOMES = st.sampled_from([Outcome(), Outcome(failure="It broke."), Outcome(adds=(EXTRA,))])
ANY = st.integers(0, 7)


class OneRun(RuleBasedStateMachine):
    def __init__(self, bench):
        super().__init__()
        self.bench = bench
        self.run_id = bench.start_run("int8", "sparse")
        self.issued = []  # every lease ever given out, stale ones too, newest first
        self.held = {}  # by job id: the one lease that should count
        self.losses = Counter()
        self.ended = {}  # by job id: the job as it was first seen ended

    @property
    def run(self):
        return self.bench.service.runs.get(self.run_id)

    def some_lease(self, pick):
        lease = self.issued[pick % len(self.issued)]
        return lease, self.held.get(lease.job_id) is lease

    @rule(pick=ANY)
    def a_message_arrives(self, pick):
        jobs = self.run.jobs
        job = jobs[pick % len(jobs)]
        lease = self.bench.leases.claim(job.id, "worker")
        assert (lease is not None) == (job.status == "queued")
        if lease:
            assert job.id not in self.held
            assert lease.attempt == job.attempt + 1
            self.held[job.id] = lease
            self.issued.insert(0, lease)

    @precondition(lambda self: self.issued)
    @rule(pick=ANY)
    def a_heartbeat_arrives(self, pick):
        lease, counts = self.some_lease(pick)
        assert self.bench.leases.renew(lease, None) == counts

    @precondition(lambda self: self.issued)
    @rule(pick=ANY, outcome=OUTCOMES)
    def a_worker_finishes(self, pick, outcome):
        lease, counts = self.some_lease(pick)
        assert self.bench.leases.finish(lease, outcome) == counts
        if counts:
            del self.held[lease.job_id]

    @precondition(lambda self: self.issued)
    @rule(pick=ANY)
    def a_worker_hands_back(self, pick):
        lease, counts = self.some_lease(pick)
        self.bench.leases.hand_back(lease)
        if counts:
            del self.held[lease.job_id]

    @precondition(lambda self: self.issued)
    @rule(pick=ANY)
    def a_worker_falls_silent(self, pick):
        job_id = self.some_lease(pick)[0].job_id
        self.bench.let_time_pass(job_id)
        self.bench.leases.revoke_expired()
        if self.held.pop(job_id, None):
            self.losses[job_id] += 1
            status = next(job.status for job in self.run.jobs if job.id == job_id)
            assert status == ("failed" if self.losses[job_id] == MAX_LOST_ATTEMPTS else "queued")

    @precondition(lambda self: len(self.issued) > 3)  # or few runs would get anywhere
    @rule()
    def the_user_cancels(self):
        with suppress(Conflict):
            self.bench.service.runs.cancel(self.run_id)
        assert self.run.has_ended
        self.held.clear()

    @invariant()
    def the_database_agrees(self):
        run = self.run
        assert {job.id for job in run.jobs if job.status == "running"} == set(self.held)
        assert run.has_ended == all(job.status in ENDED for job in run.jobs)
        assert run.has_ended or any(job.status in ("queued", "running") for job in run.jobs)
        for job in run.jobs:
            if job.status in ENDED or job.id in self.ended:
                assert self.ended.setdefault(job.id, job) == job, "an ended job has changed"

    def teardown(self):
        """From wherever the faults have left it, a healthy worker brings the run to its end."""
        for lease in self.held.values():
            assert self.bench.leases.finish(lease, Outcome())
        while queued := [job.id for job in self.run.jobs if job.status == "queued"]:
            assert self.bench.leases.finish(self.bench.leases.claim(queued[0], "w"), Outcome())
        assert self.run.has_ended


def test_no_job_is_lost_or_recorded_twice(bench):
    run_state_machine_as_test(
        lambda: OneRun(bench),
        settings=settings(
            derandomize=True,
            max_examples=25,
            stateful_step_count=30,
            deadline=None,
            suppress_health_check=[HealthCheck.too_slow],
        ),
    )
