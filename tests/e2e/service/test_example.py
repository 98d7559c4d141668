"""The example: served, or written to a folder."""

import httpx
import numpy as np
import pytest

from benchmarks.harness.stacks import wait_for
from quantbench_workers.example.network import Network
from tests.builders import run_model
from tests.support import quantbench


def test_the_example_is_queued_once_and_does_not_delay_the_server(embedded):
    def runs(server):
        return httpx.get(f"{server.url}/api/v1/runs", trust_env=False).json()["items"]

    def home(server):
        return httpx.get(server.url, trust_env=False).text

    first = embedded.start_server("--workers=0", "--example")
    assert runs(first) == []
    wait_for(lambda: "Training" in home(first))
    first.wait_to_say("The example (is|could)", seconds=200)  # it trains a network
    assert ('id="example"' in home(first), "example-digits" in home(first)) == (False, True)
    assert f"{first.url}/runs/1" in first.log
    first.stop()

    second = embedded.start_server("--workers=0", "--example")
    second.wait_to_say("/runs/1")
    assert [(run["model_name"], run["status"]) for run in runs(second)] == [
        ("example-digits", "queued")
    ]


def test_the_example_is_written_to_a_folder_and_overwrites_nothing(tmp_path):
    assert quantbench("example", tmp_path).returncode == 0
    with np.load(tmp_path / "samples.npz") as samples:
        [scores] = run_model(tmp_path / "model.onnx", {"image": samples["image"]})
        assert (scores.argmax(axis=1) == samples["labels"]).mean() > 0.9
    assert len(list(tmp_path.glob("pictures/*.png"))) == 60

    again = quantbench("example", tmp_path)
    assert (again.returncode, "is there already" in again.stderr) == (2, True)


def test_the_networks_gradients_are_those_of_its_loss():
    rng = np.random.default_rng(0)
    network, pictures, labels = Network(rng), rng.random((4, 1, 6, 6)), np.arange(4)

    def loss():
        x = pictures.transpose(0, 2, 3, 1)
        for block in network.blocks:
            x = block.forward(x)
        logits = x.mean(axis=(1, 2)) @ network.weight.T + network.bias
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(4), labels])

    gradients = network.gradients(pictures, labels)
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        steepest = np.unravel_index(np.abs(gradient).argmax(), gradient.shape)
        before, was = loss(), float(parameter[steepest])
        parameter[steepest] += 1e-6
        slope = (loss() - before) / (float(parameter[steepest]) - was)
        assert slope == pytest.approx(gradient[steepest], rel=0.01)
