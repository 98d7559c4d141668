"""A schedule with a real server and worker."""

import onnx
import pytest

from benchmarks.harness.stacks import wait_for
from tests.builders import QUICK_TIMING, classifier
from tests.e2e.service.calls import problem, upload


@pytest.fixture
def server(embedded):
    return embedded.start_server()


def test_a_new_version_is_run_by_itself_and_then_timed_beside_the_last_good_file(
    api, workload, tmp_path
):
    def runs():
        return api.get("/runs").json()["items"]

    upload(api, "/models", workload / "model.onnx", name="net")
    data_id = upload(api, "/datasets", workload / "evaluation.npz")["id"]
    spec = {"variants": [], "timing": QUICK_TIMING, "sweep": {"batch_sizes": [2]}}
    body = {"name": "n", "cron": "0 0 1 1 *", "model_name": "net", "data_id": data_id, "spec": spec}
    api.post("/schedules", json=body | {"on_new_version": True}).raise_for_status()
    assert "schedule 'n'" in problem(api.delete(f"/datasets/{data_id}"), 409)
    assert api.post("/schedules/1/trigger").json() == {"run_id": 1}
    onnx.save(classifier(seed=1), tmp_path / "retrained.onnx")

    upload(api, "/models", tmp_path / "retrained.onnx", name="net")

    alerts = wait_for(lambda: api.get("/alerts").json()["items"], seconds=200)
    assert [each["model_version"] for each in runs()] == [2, 2, 1]
    assert "accuracy" in {x["quantity"] for each in alerts for x in each["regressions"]}
    timed = (api.get(f"/runs/{x}/result").json()["variants"][0]["measurements"][0] for x in (2, 3))
    controls = [(bool(each["over_reference"]), bool(each["over_earlier"])) for each in timed]
    assert controls == [(True, False), (True, True)]
