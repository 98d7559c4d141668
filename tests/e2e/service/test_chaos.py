import pytest

from tests.e2e.service.chaos import run_under_faults


@pytest.mark.parametrize(("kind", "kinds_of_fault"), [("embedded", 9), ("fleet", 11)])
def test_no_fault_loses_a_job_or_has_one_recorded_twice(tmp_path, kind, kinds_of_fault):
    audit = run_under_faults(kind, tmp_path, runs=6, faults=kinds_of_fault, seed=1)

    assert len(audit.faults) == kinds_of_fault
    assert audit.attempts > audit.jobs == 30
    assert (audit.lost, audit.recorded_twice, audit.damaged_files) == (0, 0, 0)
