"""Finding the layers that lose accuracy, on enough samples and in few trials."""

import math
import re

import numpy as np
import pytest

from quantbench.planning.splits import TO_SELF_CHECK
from quantbench_workers.compress.checks import back_off
from quantbench_workers.compress.checks.sensitivity import culprits
from quantbench_workers.runtimes.onnxruntime.graph_runner import GraphRunner
from tests.builders import Net
from tests.workers.harness import compress, samples_of


def search(noises):
    """The layers found that cause a hundredth of the noise, and the number of trials."""
    trials = []

    def sqnr_with(names):
        trials.append(names)
        return -10 * math.log10(sum(noises[int(name)] for name in names))

    ceiling = -10 * math.log10(sum(noises) / 100)
    names = list(map(str, range(len(noises))))
    found = [int(x) for x, _ in culprits(names, sqnr_with, lambda db: db < ceiling, lambda: True)]
    return found, len(trials)


@pytest.mark.parametrize("fragile", [[0], [999], [617, 3, 618], list(range(50, 1000, 100))])
def test_fragile_layers_among_a_thousand_take_a_few_trials_each(fragile):
    noises = np.full(1000, 1e-6)
    noises[fragile] = 1

    found, trials = search(noises)

    assert sorted(found) == sorted(fragile)
    assert trials <= 4 + 16 * len(fragile)


@pytest.mark.parametrize("layers", [200, 1000, 10_000])
def test_noise_that_is_spread_evenly_ends_the_search_soon(layers):
    found, trials = search(np.ones(layers))
    assert (found, trials < 40) == ([], True)


def test_a_slow_model_has_its_fragile_layer_found_within_the_few_trials_that_it_allows():
    trials = []

    def sqnr_with(names):
        trials.append(names)
        return 10 if "2" in names else 40

    names = list(map(str, range(82)))
    found = culprits(names, sqnr_with, lambda db: db < 20, lambda: len(trials) < 25, affordable=32)

    assert list(found) == [("2", 10)]


def test_a_small_model_has_its_layers_named_worst_first():
    assert search([1, 8, 0.001, 3]) == ([1, 3, 0], 4)


def fragile_layer(net, x, width):
    """A large offset that the layer cancels."""
    weight = net.random(width, width, scale=width**-0.5)
    offset = net.op("Add", net.op("Tanh", x), 300.0)
    return net.op("Gemm", offset, weight, -300 * weight.sum(axis=0), name="fragile")


def deep_model(layers):
    net = Net()
    x = net.input("x", "batch", 8)
    for index in range(layers):
        x = fragile_layer(net, x, 8) if index == 41 else net.op("Add", x, small_branch(net, x))
    return net.model(x), {"x": net.random(16, 8)}


def small_branch(net, x):
    return net.op("Tanh", net.op("MatMul", net.op("Tanh", x), net.random(8, 8, scale=0.01)))


def test_one_fragile_layer_of_many_is_spared_without_loading_a_model_for_each(monkeypatch):
    loads, load = [], GraphRunner.load
    monkeypatch.setattr(GraphRunner, "load", lambda *given: loads.append(1) or load(*given))

    result = compress(*deep_model(100))

    assert list(result.report.skipped | result.report.partly) == ["fragile"]
    assert result.sqnr_db > 25
    assert len(loads) < 50


def test_a_search_that_runs_out_of_budget_says_so(monkeypatch):
    monkeypatch.setattr(back_off, "_MOST_TRIALS", 5)
    report = compress(*deep_model(50)).report
    assert "used up its budget" in report.notes[-1]


def test_damage_that_no_set_aside_sample_shows_is_found_and_mended(tmp_path):
    net = Net()
    x, gate = net.input("x", "batch", 16), net.input("gate", "batch", 1)
    rare = net.op("Mul", fragile_layer(net, x, 16), gate)
    model = net.model(net.op("Add", net.gemm(x, 16, 16), rare))
    data = {"x": net.random(64, 16), "gate": np.zeros((64, 1), np.float32)}
    set_aside, _ = samples_of(model, data, tmp_path).split(TO_SELF_CHECK.of(64), seed=0)
    data["gate"][np.flatnonzero(~set_aside.chosen)[[5, 20, 50]]] = 2

    result = compress(model, data)

    assert compress(model, data, [{"quantize": {"self_check": False}}]).sqnr_db < 20
    assert list(result.report.skipped | result.report.partly) == ["fragile"]
    claimed = re.fullmatch(r"It reached (\S+) dB on 64 samples\.", result.report.notes[-1])
    assert 30 < float(claimed[1]) < result.sqnr_db + 0.1


def test_no_layer_is_blamed_for_a_model_that_differs_from_itself():
    net = Net()
    x = net.gemm(net.gemm(net.input("x", "batch", 16), 16, 16), 16, 16)
    model = net.model(net.op("Add", x, net.op("RandomNormalLike", x)))

    for preset in ("int8", "fp16"):
        assert compress(model, {"x": net.random(32, 16)}, preset).report.weight_share == 1
