"""How a run's tuning is dealt out to workers, and what is kept of it. Tests play the workers."""

import json
import uuid

import pytest

from quantbench.errors import NotFound
from quantbench.planning.dag import Outcome, tuning_slice
from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.assets import Manifest
from quantbench.schema.kernel_tuning import (
    BUCKETS,
    Activity,
    ExtractedTasks,
    KernelTask,
    KernelTrial,
)
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.queue import registry
from quantbench.server.queue.matching import offers_of

TUNED = "Measure on tvm-cpu (tuned: on)"


def survey_on(machine):
    tasks = tuple(
        KernelTask(key=x, name=x, flops=1e6, untuned_ms=ms, some_outputs=(), calls={"fp32": 1})
        for x, ms in (("heavy", 9), ("light", 1))
    )
    kernels = Manifest(entry="heavy", files={"heavy": "0" * 64})
    return ExtractedTasks(
        machine=machine, threads=2, subjects={"fp32": 1}, tasks=tasks, kernels=kernels
    )


def surveyed(bench, machine="Xeon", **tune):
    run = bench.service.runs.start(
        parse_spec({"variants": [], "tune": tune}), bench.add_model().id
    ).id
    survey = survey_on(machine)
    found = Outcome(output=survey, adds=(tuning_slice("tvm-cpu", survey, 1),))
    bench.leases.finish(bench.claim(run, "Find the tasks for tvm-cpu"), found)
    return run


def worker(bench, name, machine="Xeon"):
    """Gives what claims its next job that needs this kind of machine."""
    runtimes = {"tvm-cpu": RuntimeReport(available=True, machine=machine)}
    registry.check_in(bench.installation.database, name, "cpu", runtimes)
    return lambda: bench.leases.claim_next(name, offers_of("cpu", runtimes)[1:])


def trials(count, ms=5.0, task="heavy"):
    return [
        KernelTrial(task=task, key=uuid.uuid4().hex, sketch="s", decisions=(), ms=ms)
        for _ in range(count)
    ]


def finish(bench, lease, made, **activity):
    assert bench.leases.finish(lease, Outcome(output=Activity(**activity)), trials=made)


def test_workers_of_one_kind_share_the_budget_and_then_one_of_them_measures(bench):
    a, b, other = worker(bench, "a"), worker(bench, "b"), worker(bench, "c", machine="EPYC")
    run = surveyed(bench, trials=9)

    assert other() is None
    first, second = a(), b()
    shares = [each.job.assignment for each in (first, second)]
    assert [each.trials for each in shares] == [5, 4]
    assert sorted(shares[0].buckets + shares[1].buckets) == list(range(BUCKETS))
    finish(bench, first, trials(5))
    assert (a(), bench.statuses(run)[TUNED]) == (None, "waiting")
    finish(bench, second, trials(3, ms=2.0))  # out of time
    finish(bench, last := a(), trials(last.job.assignment.trials))

    assert other() is None
    measuring = b()
    status = measuring.history.status
    assert (measuring.job.title, status.trials, status.estimates[0].best_ms) == (TUNED, 9, 3.0)
    assert [(each.name, each.trials) for each in status.workers] == [("a", 6), ("b", 3)]


def test_a_lost_worker_leaves_its_trials_and_can_add_none_later(bench):
    a, run = worker(bench, "a"), surveyed(bench, trials=10)
    lost, stored = a(), trials(4)
    for _ in range(2):  # as when the answer to the first did not arrive
        assert bench.leases.renew(lost, None, trials=stored)
    bench.let_time_pass(lost.job_id)
    bench.leases.revoke_expired()
    again = a()

    assert not bench.leases.renew(lost, None, trials=trials(1))
    assert (again.job.assignment.trials, list(again.history.own)) == (6, stored)
    assert bench.service.runs.get(run).tuning[0].trials == 4


def test_records_outlast_a_cancel_and_their_run_and_serve_only_their_machine(bench):
    a, run = worker(bench, "a"), surveyed(bench, minutes=5)
    bench.leases.renew(a(), None, trials=(stored := trials(3)))
    bench.service.runs.cancel(run)
    lines = bench.service.runs.tuning_records(run).splitlines()
    assert [json.loads(line)["key"] for line in lines] == [each.key for each in stored]
    bench.service.runs.retry(run)
    assert list(a().history.own) == stored
    bench.service.runs.cancel(run)
    bench.service.runs.delete(run)

    surveyed(bench, trials=5), surveyed(bench, "EPYC", trials=5)

    assert list(a().history.earlier) == stored
    assert worker(bench, "b", "EPYC")().history.earlier == ()
    with pytest.raises(NotFound, match="no tuning records"):
        bench.service.runs.tuning_records(bench.start_run())


def test_runs_that_tune_take_turns(bench):
    a, runs = worker(bench, "a"), [surveyed(bench, minutes=5) for _ in range(2)]
    order = []
    for _ in range(4):
        finish(bench, lease := a(), trials(1))
        order.append(lease.run_id)

    assert order == runs * 2


def test_tuning_ends_early_once_no_task_improves_or_has_candidates(bench):
    a, _ = worker(bench, "a"), surveyed(bench, trials=100, patience=3)
    finish(bench, a(), trials(3), exhausted=("light",))  # the first is a gain
    finish(bench, lease := a(), trials(1))

    assert (lease.history.exhausted, a().job.title) == (("light",), TUNED)


def test_slices_that_find_nothing_to_try_do_not_go_on_for_ever(bench):
    a, _ = worker(bench, "a"), surveyed(bench, trials=100)
    for _ in range(3):
        finish(bench, a(), [], drained=("heavy", "light"))

    assert a().job.title == TUNED


def test_a_slice_that_fails_ends_the_tuning_and_not_the_run(bench):
    a, run = worker(bench, "a"), surveyed(bench, trials=100)
    bench.leases.finish(a(), Outcome(failure="No."), trials=trials(2))

    assert (a().job.title, bench.service.runs.get(run).tuning[0].trials) == (TUNED, 2)
