"""The example: served, or written to a folder."""

from importlib.util import find_spec

import httpx
import numpy as np

from tests.builders import run_model
from tests.support import missing, quantbench


def test_the_example_is_queued_once_and_does_not_delay_the_server(embedded):
    if not (find_spec("torch") and find_spec("sklearn")):
        missing("the 'example' extra")

    def runs(server):
        return httpx.get(f"{server.url}/api/v1/runs", trust_env=False).json()["items"]

    first = embedded.start_server("--workers=0", "--example")
    assert runs(first) == []
    first.wait_to_say("The example (is|could)", seconds=200)  # it trains a network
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
