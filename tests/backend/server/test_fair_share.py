"""Whose job is next, what a repeated request starts, and what a retry does again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from quantbench.errors import Conflict
from quantbench.planning.dag import Concluded, Outcome
from quantbench.schema.evidence import Measured
from quantbench.schema.spec_reader import parse_spec
from tests.frontend.results import typical

OFFERS = ["onnxruntime-cpu"]
SPEC = parse_spec({"variants": []})


def work_off(bench, failing=()):
    """Do every job that there is, and give their titles."""
    titles = []
    while lease := bench.leases.claim_next("a", OFFERS):
        titles.append(lease.job.title)
        output = Concluded(result=typical()) if lease.job.kind == "conclude" else Measured()
        fails = lease.job.title in failing
        bench.leases.finish(lease, Outcome(failure="No.") if fails else Outcome(output=output))
    return titles


def test_a_short_run_does_not_wait_behind_another_users_hundred(bench):
    model_id = bench.add_model().id
    many = [bench.service.runs.start(SPEC, model_id, owner="ada").id for _ in range(100)]
    assert bench.leases.claim_next("a", OFFERS).run_id == many[0]

    short = bench.service.runs.start(SPEC, model_id, owner="bob").id

    assert [bench.leases.claim_next(x, OFFERS).run_id for x in "bc"] == [short, many[1]]


def test_workers_that_ask_at_once_each_get_another_job(bench):
    bench.start_run(*"abcdef")

    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda name: bench.leases.claim_next(name, OFFERS), "stuvwxyz"))

    assert sorted(each.job.subject for each in leases if each) == list("abcdef")


def test_one_idempotency_key_makes_one_run_for_each_user(bench):
    model_id = bench.add_model().id

    def start(owner, spec=SPEC):
        return bench.service.runs.start(spec, model_id, owner=owner, idempotency_key="key").id

    with ThreadPoolExecutor(6) as pool:
        ids = list(pool.map(start, ["ada", "bob"] * 3))

    assert ids == ids[:2] * 3
    assert len(bench.service.runs.listed().items) == 2
    with pytest.raises(Conflict, match="other settings"):
        start("ada", parse_spec({"variants": ["int8"]}))


def test_a_retry_does_what_failed_and_what_rests_on_it_and_no_more(bench):
    run = bench.start_run("good", "bad")
    with pytest.raises(Conflict, match="has not ended"):
        bench.service.runs.retry(run)
    work_off(bench, failing=["Build bad"])

    bench.service.runs.retry(run)

    assert bench.service.runs.result(run) == typical()  # the earlier one stays meanwhile
    assert work_off(bench) == ["Build bad", "Measure on onnxruntime-cpu", "Conclude"]
    assert set(bench.statuses(run).values()) == {"succeeded"}
    with pytest.raises(Conflict, match="No part"):
        bench.service.runs.retry(run)


def test_an_attempt_from_before_a_cancel_and_a_retry_cannot_write(bench):
    run = bench.start_run("a")
    stale = bench.claim(run, "Build a")
    bench.service.runs.cancel(run)
    bench.service.runs.retry(run)
    fresh = bench.claim(run, "Build a")

    assert not bench.leases.finish(stale, Outcome(failure="Late."))
    assert bench.leases.finish(fresh, Outcome(output=Measured()))
