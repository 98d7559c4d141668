import pytest

from tests.e2e.service.chaos import run_under_faults


@pytest.mark.parametrize(("kind", "kinds_of_fault"), [("embedded", 13), ("fleet", 15)])
def test_no_fault_loses_anything_or_has_a_wrong_thing_handed_over(tmp_path, kind, kinds_of_fault):
    audit = run_under_faults(kind, tmp_path, runs=6, faults=kinds_of_fault, seed=1, longest=1)

    assert len(audit.faults) == kinds_of_fault
    assert audit.attempts > audit.jobs == 30
    assert audit.harm.downloads >= 18
    assert (audit.lost, audit.recorded_twice, audit.harm.total) == (0, 0, 0), audit
