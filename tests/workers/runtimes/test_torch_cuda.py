"""How `torch-cuda` times, against doubles of torch's streams and events."""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.runtimes.torch.devices import Cuda
from quantbench_workers.runtimes.torch.inference import InferenceEngine
from quantbench_workers.runtimes.torch.profile import _profile
from tests.builders import classifier, images
from tests.workers.runtimes.loading import saved, setup_for

FEEDS = {"image": images(2)}


class OnTheHost(Cuda):
    type = "cpu"


@pytest.fixture
def log(monkeypatch):
    log, current = [], ["default"]

    class Stream:
        def wait_stream(self, other):
            pass

    class Event:
        def __init__(self, *, enable_timing):
            assert enable_timing

        def record(self):
            log.append(current[-1])

        def synchronize(self):
            log.append("wait for the event")

        def elapsed_time(self, _):
            return 3.0

    @contextmanager
    def stream(own):
        current.append(own)
        yield
        current.pop()

    doubles = {
        "Stream": Stream,
        "Event": Event,
        "stream": stream,
        "current_stream": Stream,
        "set_device": lambda _: None,
        "get_device_capability": lambda: (7, 5),
        "synchronize": lambda: log.append("wait for the device"),
        "_sleep": lambda _: log.append("busy"),
    }
    for name, double in doubles.items():
        monkeypatch.setattr(torch.cuda, name, double)
    return log


def test_each_caller_has_a_stream_and_waits_for_no_other(log, tmp_path):
    setup = setup_for("torch-cuda", FEEDS, concurrency=2)
    engine = InferenceEngine(saved(classifier(), tmp_path), OnTheHost({}), setup, ExitStack())
    callers = engine.stage([FEEDS]), engine.stage([FEEDS])
    log.clear()

    assert [each.seconds() for each in callers] == [0.003, 0.003]
    first, second = log[0], log[3]
    assert log == [first, first, "wait for the event", second, second, "wait for the event"]
    assert len({first, second, "default"}) == 3


def test_a_captured_graph_keeps_the_constants_that_it_reads(log, monkeypatch):
    graph = SimpleNamespace(replay=lambda: log.append("replay"))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(torch.cuda, "graph", nullcontext)
    module, captured = torch.nn.Linear(2, 2).requires_grad_(False), torch.zeros(2)
    weight = weakref.ref(module.weight)

    forward = OnTheHost({"cuda_graph": True}).graphed(module, [captured])
    del module
    forward(torch.ones(2))

    assert weight() is not None
    assert (log, captured.tolist()) == (["replay"], [1, 1])


def test_the_profile_takes_the_gpus_time_and_not_that_of_the_launch(log, tmp_path):
    setup = setup_for("torch-cuda", FEEDS)
    executed = _profile(OnTheHost({}), saved(classifier(), tmp_path), setup, FEEDS)

    assert {each.ms for each in executed} == {3}
    assert log[:4] == ["busy", "default", "default", "wait for the event"]


def test_the_profile_lets_cudnn_search_as_the_timing_does(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    setup = setup_for("torch-cpu", FEEDS)
    RUNTIMES["torch-cpu"].profile(saved(classifier(), tmp_path), setup, FEEDS)
    assert torch.backends.cudnn.benchmark
