"""The search, and the per-layer errors that it and the findings go by."""

import numpy as np
import pytest

from quantbench_workers.compress.steps import auto
from quantbench_workers.runtimes.base import Staged
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from tests.builders import Net, images, run_model
from tests.workers.harness import compress


@pytest.fixture
def speed_by_integer_layers(monkeypatch):
    """No timed test: each candidate is taken to be a little slower than the one before."""
    speeds = iter(np.geomspace(3, 1.1, 20))
    monkeypatch.setattr(auto._Search, "_speedup", lambda *_: next(speeds))
    monkeypatch.setattr(auto._Search, "try_without_slow_layers", lambda _: None)


def close_race():
    """Two classes, told apart by a difference that the middle layer's int8 input blurs."""
    net = Net()
    x = net.op("Tanh", net.gemm(net.input("x", "batch", 16), 16, 16))
    weight = net.random(16, 16, scale=0.25)
    offset = net.op("Add", x, 60.0)
    x = net.op("Gemm", offset, weight, -60 * weight.sum(axis=0), name="fragile")
    model = net.model(net.op("Add", net.gemm(x, 16, 2), 10.0))
    features = net.random(1200, 16)
    return model, {"x": features, "labels": run_model(model, {"x": features})[0].argmax(axis=1)}


@pytest.mark.usefixtures("speed_by_integer_layers")
def test_with_room_to_spare_everything_is_quantized():
    report = compress(*close_race(), "auto", max_drop=20).report

    assert report.weight_share == 1
    assert [trial.description for trial in report.trials] == [
        "mse",
        "percentile",
        "minmax",
        "entropy",
    ]
    assert [trial.chosen for trial in report.trials] == [True, False, False, False]
    assert "On 256 samples that the search never saw" in report.notes[-1]


@pytest.mark.usefixtures("speed_by_integer_layers")
def test_a_tight_limit_leaves_the_harmful_layer_in_float():
    report = compress(*close_race(), "auto", max_drop=0.8).report

    assert list(report.skipped) == ["fragile"]
    assert [trial.kept for trial in report.trials] == [False] * 4 + [True]


def test_the_model_stays_in_float_when_no_candidate_is_faster(monkeypatch):
    monkeypatch.setattr(auto._Search, "_speedup", lambda *_: 0.5)

    result = compress(*close_race(), "auto", max_drop=20)

    assert "QuantizeLinear" not in result.operators
    assert not any(trial.chosen for trial in result.report.trials)
    assert "unchanged" in result.report.notes[-1]


def test_the_time_budget_ends_the_search():
    report = compress(*close_race(), [{"auto": {"seconds": 0.001}}], max_drop=20).report

    assert len(report.trials) == 1
    assert "The time budget ended the search." in report.notes


def test_a_candidate_whose_calls_take_a_quarter_of_the_time_is_four_times_as_fast(monkeypatch):
    loaded, load = [], GraphRunner.load

    def load_with_scripted_times(self, model, *arguments):
        session = load(self, model, *arguments)
        is_quantized = any("Quantize" in node.op_type for node in model.graph)
        session.stage = lambda _: Staged(lambda: 1.0 if is_quantized else 4.0)
        loaded.append(is_quantized)
        return session

    monkeypatch.setattr(GraphRunner, "load", load_with_scripted_times)
    report = compress(*close_race(), [{"auto": {"seconds": 0.001}}], max_drop=20).report

    assert set(loaded) == {False, True}
    assert [(trial.speedup, trial.chosen) for trial in report.trials] == [(4, True)]


def test_a_layer_that_int8_makes_slower_is_left_in_float(monkeypatch):
    """The profiles are real. The first layer reads a 256th of the image that it must quantize."""
    speeds = iter([1.0] * 4 + [2.0] * 20)
    monkeypatch.setattr(auto._Search, "_speedup", lambda *_: next(speeds))
    net = Net()
    x = net.conv(net.input("x", "batch", 3, 512, 512), 3, 64, 1, strides=[16, 16], name="wasteful")
    model = net.model(net.op("GlobalAveragePool", net.conv(net.op("Abs", x), 64, 64, name="heavy")))

    report = compress(model, {"x": net.random(8, 3, 512, 512)}, "auto", min_agreement=0).report

    assert report.skipped == {"wasteful": "the search found that it is slower in int8"}
    assert report.changed == ("heavy",)


def test_a_decoded_task_judges_the_search():
    net = Net()
    model = net.model(
        net.conv(net.relu(net.conv(net.input("image", "batch", 3, 8, 8), 3, 16)), 16, 4)
    )
    data = {"image": images(7)}
    data["labels"] = run_model(model, data)[0].argmax(axis=1)

    built = compress(model, data, [{"auto": {"seconds": 1}}], metric="miou", max_drop=50)

    first = built.report.trials[0]
    assert 0 < first.drop == pytest.approx(100 - first.agreement)
    assert first.kept
