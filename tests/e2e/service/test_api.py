"""Uploads, lists and bad input, against a real server that has no worker."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.harness.stacks import wait_for
from quantbench.storage.hashes import digest_of
from quantbench.storage.local import MARK
from tests.e2e.service.calls import files_in, problem, unfinished_upload, upload


@pytest.fixture(scope="module")
def server(shared_stack):
    server = shared_stack.start_server("--workers=0", max_upload_gb="0.001")
    yield server
    assert "Traceback" not in server.log


@pytest.fixture
def model_id(api, workload):
    known = api.get("/models").json()["items"]
    return known[0]["id"] if known else upload(api, "/models", workload / "model.onnx")["id"]


def test_an_upload_is_summarised_and_stored_under_its_hash(api, workload, shared_stack):
    model = upload(api, "/models", workload / "model.onnx", filename="C:\\nets\\tiny v2.onnx")
    data = upload(api, "/datasets", workload / "evaluation.npz", name="50% <b>'; --")

    assert (model["name"], model["filename"], model["version"]) == ("tiny v2", "tiny v2.onnx", 1)
    assert model["summary"]["inputs"][0]["shape"] == ["batch", 3, 8, 8]
    assert (data["name"], data["summary"]["samples"]) == ("50% <b>'; --", 120)
    assert api.get(f"/models/{model['id']}").json() == model
    assert api.get(f"/datasets/{data['id']}").json() == data
    assert data in api.get("/datasets").json()["items"]
    stored = files_in(shared_stack, "store") - {shared_stack.settings.home / "store" / MARK}
    assert digest_of(workload / "model.onnx") in {path.name for path in stored}
    assert all(path.name == digest_of(path) for path in stored)


def test_uploads_under_one_name_at_one_moment_each_get_a_version(bench):
    with ThreadPoolExecutor(8) as pool:
        models = list(pool.map(bench.add_model, ["same"] * 8))

    assert sorted(model.version for model in models) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert bench.add_model("other").version == 1


@pytest.mark.parametrize(
    ("route", "content", "cause"),
    [
        ("/models", b"", "is empty"),
        ("/models", b"<!DOCTYPE html><title>404</title>", "web page"),
        ("/models", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("/models", pickle.dumps({"weights": [1.0]}), "pickle"),
        ("/datasets", b"PK\x03\x04 and no more", "truncated"),
    ],
    ids=["empty", "html", "lfs", "pickle", "cut-npz"],
)
def test_a_wrong_file_is_refused_and_nothing_of_it_stays(api, shared_stack, route, content, cause):
    before = api.get(route).json(), files_in(shared_stack, "store")

    detail = problem(api.post(route, params={"filename": "mine.bin"}, content=content), 422)

    assert "'mine.bin'" in detail
    assert cause in detail
    assert (api.get(route).json(), files_in(shared_stack, "store")) == before
    assert not files_in(shared_stack, "scratch")


def test_an_upload_over_the_limit_is_refused_whether_or_not_it_says_its_size(api, shared_stack):
    for content in (bytes(1_000_001), iter([bytes(600_000)] * 2)):
        assert "1,000,000 bytes" in problem(api.post("/models", content=content), 413)
    assert not files_in(shared_stack, "scratch")


def test_a_form_upload_is_told_how_to_send_the_file_itself(api):
    assert "--data-binary" in problem(api.post("/models", files={"file": b"x"}), 422)


def test_an_abandoned_upload_holds_up_nobody_and_leaves_nothing(api, server, shared_stack):
    with unfinished_upload(server):
        wait_for(lambda: files_in(shared_stack, "scratch"))
        assert api.get("/runs").status_code == 200

    wait_for(lambda: not files_in(shared_stack, "scratch"))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"name": "a\0b"}, "control character"),
        ({"filename": "a\nb.onnx"}, "control character"),
        ({"name": "n" * 201}, "201 bytes long"),
        ({"filename": "models/.."}, "cannot be '..'"),
    ],
)
def test_a_name_that_cannot_be_kept_is_refused(api, params, cause):
    assert cause in problem(api.post("/models", params=params, content=b"x"), 422)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"spec": {"variants": ["in8"]}}, 422, "Did you mean 'int8'?"),
        ({"spec": {"varients": ["int8"]}}, 422, "Did you mean 'variants'?"),
        ({"spec": {"variants": ["a\0b"]}}, 422, "is no preset"),
        ({"spec": [1]}, 422, "must hold keys"),
        ({"spec": {"variants": [{"name": "mine", "file": "mine.onnx"}]}}, 422, "'model_id'"),
        ({"spec": {"variants": [{"name": "mine", "model_id": 999}]}}, 404, "no model with the id"),
        ({"dataset_id": 1}, 422, "Did you mean 'data_id'?"),
        ({"data_id": "first"}, 422, "'data_id' cannot be 'first'"),
        ({"data_id": 0}, 404, "no data set with the id 0"),
        ({"calibration_id": 10**30}, 404, "no data set"),
        ({"model_id": -1}, 404, "no model"),
    ],
)
def test_a_wrong_run_is_refused_with_the_nearest_right_value(api, model_id, body, status, words):
    before = api.get("/runs").json()

    assert words in problem(api.post("/runs", json={"model_id": model_id} | body), status)
    assert api.get("/runs").json() == before


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"", 422, "not a JSON object"),
        (b'{"model_id": ', 422, "not a JSON object"),
        (b"[]", 422, "not a JSON object"),
        (b"\xff\xfe", 422, "not a JSON object"),
        (b"[" * 100_000, 422, "not a JSON object"),
        (b'{"model_id": 1, "spec": {"variants": ["\\ud800"]}}', 422, "not a JSON object"),
        (b'{"model_id": NaN}', 422, "cannot be nan"),
        (b"{}", 422, "lacks 'model_id'"),
        (b" " * 300_000, 413, "larger than the limit"),
    ],
    ids=["empty", "cut", "list", "bytes", "deep", "surrogate", "nan", "no-model", "huge"],
)
def test_a_body_that_is_no_run_is_refused(api, content, status, words):
    assert words in problem(api.post("/runs", content=content), status)


def test_data_that_does_not_fit_the_model_is_refused_at_once(api, model_id, tmp_path):
    np.savez(tmp_path / "pixels.npz", pixels=np.zeros((4, 3, 8, 8), np.float32))
    data = upload(api, "/datasets", tmp_path / "pixels.npz")

    response = api.post("/runs", json={"model_id": model_id, "data_id": data["id"]})

    assert "Rename 'pixels' to 'image'" in problem(response, 422)


@pytest.mark.parametrize("run_id", [999, 0, -1, 2**31, 10**30, "first", "%00"])
def test_an_unknown_id_is_not_found(api, run_id):
    for tail in ("", "/result", "/events", "/variants/int8.onnx"):
        problem(api.get(f"/runs/{run_id}{tail}"), 404)
    problem(api.post(f"/runs/{run_id}/cancel"), 404)
    problem(api.get(f"/models/{run_id}"), 404)
    problem(api.get(f"/datasets/{run_id}"), 404)


def test_a_wrong_route_method_or_parameter_gets_a_problem_document(api):
    assert "/api/v1/model" in problem(api.get("/model"), 404)
    assert "DELETE" in problem(api.delete("/runs"), 405)
    assert "'limit' cannot be '0'" in problem(api.get("/runs?limit=0"), 422)
    assert "'cursor'" in problem(api.get("/runs?cursor=next"), 422)
    assert api.get(f"/runs?cursor={10**30}").json() == api.get("/runs").json()


def test_a_run_without_a_worker_stays_queued_and_has_no_result_until_cancelled(api, model_id):
    run = api.post("/runs", json={"model_id": model_id}).json()

    assert run["status"] == "queued"
    assert [job["title"] for job in run["jobs"]][:2] == ["Build int8", "Build sparse"]
    assert "no result yet" in problem(api.get(f"/runs/{run['id']}/result"), 409)
    assert api.post(f"/runs/{run['id']}/cancel").json()["status"] == "cancelled"
    assert "was cancelled" in problem(api.get(f"/runs/{run['id']}/result"), 409)
    assert api.get(f"/runs/{run['id']}/events").text.count("data: ") == 1


def test_paging_gives_each_run_once_newest_first_even_while_more_arrive(api, model_id):
    def start():
        return api.post("/runs", json={"model_id": model_id}).json()["id"]

    oldest, middle, newest = start(), start(), start()
    first = api.get("/runs", params={"limit": 2}).json()
    start()
    rest = api.get("/runs", params={"cursor": first["next"]}).json()

    assert [run["id"] for run in first["items"]] == [newest, middle]
    assert (rest["items"][0]["id"], rest["next"]) == (oldest, None)


def test_the_schema_describes_the_raw_bodies_and_its_reference_needs_no_cdn(api, server):
    paths = api.get(f"{server.url}/openapi.json").json()["paths"]

    assert "application/octet-stream" in paths["/api/v1/models"]["post"]["requestBody"]["content"]
    assert "application/json" in paths["/api/v1/runs"]["post"]["requestBody"]["content"]
    reference = api.get(f"{server.url}/docs").raise_for_status().text
    assert not re.findall(r'(?:src|href)="(?:https?:)?//', reference)
