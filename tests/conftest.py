import gc
import os
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec

import httpx
import pytest
from hypothesis import HealthCheck, settings

from benchmarks.harness.stacks import KINDS, Missing, open_stack
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.builders import write_workload
from tests.language import prose, save_decoder
from tests.support import missing

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as in a job; tests import torch earlier
# For xdist's workers and all that tests start. On shared cores its threads spin for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search reads every installed package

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


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("language") / "llama")


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """40 windows of the llama's 64 tokens."""
    path = tmp_path_factory.mktemp("language") / "text.txt"
    path.write_text(prose(40 * 64 + 5))
    return path


@pytest.fixture
def llama_cpp():
    if not find_spec("llama_cpp"):
        missing("llama-cpp-python")


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    """Gives a stack of each kind to copy, which it makes when first asked."""

    @cache
    def of_kind(kind):
        stack = kept.enter_context(open_stack(kind, tmp_path_factory.mktemp("template")))
        with open_installation(stack.settings):
            return stack

    with ExitStack() as kept:
        yield of_kind


@pytest.fixture(params=KINDS)
def stack(request, migrated, tmp_path):
    """Empty, unless the test has a `bench`, which would only migrate it."""
    template = migrated(request.param) if "bench" in request.fixturenames else None
    with open_stack(request.param, tmp_path, template=template) as stack:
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


@pytest.fixture(scope="module")
def shared_embedded(tmp_path_factory):
    with open_stack("embedded", tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory):
    with open_stack("fleet", tmp_path_factory.mktemp("stack")) as stack:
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


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries are millions of objects, and no garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


# By `pytest --durations`. One of these that started last would run alone for minutes.
HEAVY = (
    *("test_tvm", "test_dashboard", "test_faults", "test_chaos", "test_finetune", "test_journey"),
    *("test_tune", "test_run", "test_generated_graphs", "test_runs", "test_form", "test_manual"),
    *("test_first_card", "test_tuning", "test_torch", "test_stored_homes", "test_deciding"),
    *("test_cuda_provider", "test_live_pages", "test_example", "test_stored", "test_conformance"),
    *("test_language", "test_judging", "test_compose", "test_gaudi", "test_auto", "test_search"),
)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(HEAVY)}
    items.sort(
        key=lambda item: ranks.get(item.path.stem, len(HEAVY) + ("e2e" not in item.path.parts))
    )
