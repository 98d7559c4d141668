import os

import httpx
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.harness.stacks import KINDS, Missing, open_stack
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.builders import write_workload
from tests.support import missing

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


@pytest.fixture(params=KINDS)
def stack(request, tmp_path):
    with open_stack(request.param, tmp_path) as stack:
        yield stack


@pytest.fixture
def embedded(tmp_path):
    """For behaviour that touches neither the database nor the broker."""
    with open_stack("embedded", tmp_path) as stack:
        yield stack


@pytest.fixture
def bench(stack):
    with open_installation(stack.settings) as installation:
        yield Bench(installation, stack.folder)


@pytest.fixture(scope="module", params=KINDS)
def shared_stack(request, tmp_path_factory):
    """One stack for a whole file of tests, since a server takes seconds to start."""
    with open_stack(request.param, tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture
def api(server):
    """An HTTP client for the `server` fixture, which each file defines for itself."""
    with httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, trust_env=False) as api:
        yield api


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    try:
        return (yield)
    except Missing as what:
        missing(what)


pytest_runtest_call = pytest_runtest_setup
