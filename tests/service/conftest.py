import httpx
import pytest

from quantbench_cli.service.startup import open_installation
from tests.service.bench import Bench
from tests.service.stacks import KINDS, open_stack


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
