import os

import pytest
from hypothesis import HealthCheck, settings

from tests.builders import write_workload

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as in a job; tests import torch earlier

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_home(tmp_path_factory, monkeypatch):
    """No test may touch the developer's home, or wait for the device lock of a real run."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("QUANTBENCH_HOME", str(folder))
    monkeypatch.setenv("QUANTBENCH_LOCK_DIR", str(folder))


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    return write_workload(tmp_path_factory.mktemp("workload"))
