import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from quantbench_cli.local.runner import local_workspace
from quantbench_workers.devices import discovery
from tests.workers.runtimes.doubles import fake_cudart, fake_tensorrt
from tests.workers.runtimes.pipeline import write_pipeline


@pytest.fixture(autouse=True)
def _children_find_the_doubles(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)


@pytest.fixture
def one_thread(monkeypatch):
    """On tiny models a second thread only waits, and for long if another test has its core."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})


GAUDI = Path(__file__).parent / "runtimes" / "doubles" / "gaudi"


@pytest.fixture
def workspace():
    with local_workspace() as workspace:
        yield workspace


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    return write_pipeline(tmp_path_factory.mktemp("pipeline"))


@pytest.fixture
def own_environment(monkeypatch):
    """For code that pins its process by changing os.environ."""
    hiding = {
        x for each in discovery.VENDORS.values() for x in (each.variable, *each.second_filters)
    }
    monkeypatch.setattr(os, "environ", {x: y for x, y in os.environ.items() if x not in hiding})


@pytest.fixture
def two_gpus(monkeypatch, own_environment):
    cards = [
        discovery.Card("cuda", uuid, uuid, "Synthetic GPU", "600.1", 2**35, (8, 0))
        for uuid in ("GPU-aaaa-1", "GPU-bbbb-2")
    ]
    monkeypatch.setitem(discovery.VENDORS, "cuda", discovery.NVIDIA._replace(cards=lambda: cards))
    return cards


@pytest.fixture
def tensorrt(monkeypatch, two_gpus):
    bindings = SimpleNamespace(runtime=fake_cudart)
    for name, module in {"tensorrt": fake_tensorrt, "cuda.bindings": bindings}.items():
        monkeypatch.setitem(sys.modules, name, module)
    for state in (fake_cudart._held, fake_cudart._calls, fake_tensorrt._builds):
        state.clear()
    monkeypatch.setattr(fake_tensorrt, "_refusals", set())
    yield fake_tensorrt
    # They are bound to the doubles, and a test on hardware may follow.
    package = sys.modules["quantbench_workers.runtimes.tensorrt"]
    for name in ("build", "cuda", "engine"):
        sys.modules.pop(f"{package.__name__}.{name}", None)
        vars(package).pop(name, None)


@pytest.fixture
def gaudi(monkeypatch, tmp_path):
    """Puts the doubles where child processes find them. Gives what reads their log."""
    log = tmp_path / "gaudi.log"
    monkeypatch.setenv("GAUDI_LOG", str(log))
    monkeypatch.setenv("PATH", str(GAUDI), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(GAUDI), prepend=os.pathsep)
    monkeypatch.delenv("HABANA_VISIBLE_MODULES", raising=False)
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]
