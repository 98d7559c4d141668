"""Whole runs, on a real server with a real worker."""

import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from benchmarks.harness.stacks import is_alive, wait_for, worker_of, working
from quantbench import Client, Result
from quantbench.errors import Conflict
from quantbench.schema.spec_reader import parse_spec
from quantbench.storage.hashes import digest_of
from quantbench_cli.service.submission import with_files_uploaded
from tests.builders import QUICK_TIMING, Net, classifier
from tests.e2e.service.calls import problem, upload

QUICK = {"variants": [], "timing": QUICK_TIMING, "sweep": {"batch_sizes": [1]}}


@pytest.fixture(scope="module")
def server(shared_stack):
    server = shared_stack.start_server()
    yield server
    assert "Traceback" not in server.log


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_a_run_goes_from_upload_to_download(api, client, workload, tmp_path):
    body = {
        "model_id": upload(api, "/models", workload / "model.onnx")["id"],
        "data_id": upload(api, "/datasets", workload / "evaluation.npz")["id"],
        "calibration_id": upload(api, "/datasets", workload / "calibration.npz")["id"],
        "spec": QUICK | {"variants": ["int8", "sparse"]},
    }
    run_id = api.post("/runs", json=body).json()["id"]

    with api.stream("GET", f"/runs/{run_id}/events") as stream:
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]

    assert [event["status"] for event in events[-2:]] == ["running", "succeeded"]
    assert [job["status"] for job in events[-1]["jobs"]] == ["succeeded"] * 4
    result = Result.model_validate(api.get(f"/runs/{run_id}/result").json())
    statuses = {variant.name: variant.status for variant in result.variants}
    assert statuses == {"fp32": "ok", "int8": "ok", "sparse": "ok"}
    assert result.variant("fp32").quality[0].value == 100
    assert client.run(run_id).recommendation == result.recommendation

    file = result.variant("int8").file
    client.download(run_id, file, tmp_path / "int8.onnx")
    assert digest_of(tmp_path / "int8.onnx") == result.files[file]
    assert "variants/int8.onnx" in problem(api.get(f"/runs/{run_id}/variants/in8.onnx"), 404)
    assert "already succeeded" in problem(api.post(f"/runs/{run_id}/cancel"), 409)


def test_the_worker_is_listed_with_what_it_can_run(api):
    (worker,) = wait_for(lambda: api.get("/workers").json()["items"])

    assert (worker["device"], worker["online"]) == ("cpu", True)
    assert worker["runtimes"]["onnxruntime-cpu"]["available"]
    assert worker["runtimes"]["torch-hpu"]["reason"]


def test_submit_uploads_external_weights_and_brought_variants(
    server, shared_stack, workload, tmp_path
):
    onnx.save(classifier(), tmp_path / "net.onnx", save_as_external_data=True, location="net.bin")
    shutil.copy(workload / "model.onnx", tmp_path / "copy.onnx")
    spec = QUICK | {"variants": [{"name": "their copy", "file": "copy.onnx"}]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))

    finished = shared_stack.command(
        *("submit", tmp_path / "net.onnx", "--data", workload / "evaluation.npz"),
        *("--config", tmp_path / "spec.json", "--url", server.url, "--wait", "--json"),
        *("--gate-drop", 0, "--commit", "abc123", "--label", "branch=a=b"),
    )

    assert finished.returncode == 0, finished.stderr
    assert "Gate passed: their copy" in finished.stderr
    assert "Measure on onnxruntime-cpu: done" in finished.stderr
    result = Result.model_validate_json(finished.stdout)
    assert (result.model_name, result.commit, result.labels) == ("net", "abc123", {"branch": "a=b"})
    assert result.variant("their copy").quality[0].agreement == 100


@pytest.fixture
def table_of_two_pictures(tmp_path):
    (tmp_path / "shots").mkdir()
    for name in ("a", "b", "unlisted"):
        Image.new("RGB", (8, 8)).save(tmp_path / "shots" / f"{name}.png")
    (table := tmp_path / "val.txt").write_text("file;label\nshots/a.png;3\nshots\\b.png;7\n")
    return table


def test_submit_sends_the_pictures_that_a_table_names_and_no_others(
    server, shared_stack, api, workload, table_of_two_pictures
):
    finished = shared_stack.command(
        *("submit", workload / "model.onnx", "--data", table_of_two_pictures),
        *("--variants", "fp32", "--url", server.url),
    )

    assert finished.returncode == 0, finished.stderr
    run = api.post(f"/runs/{int(finished.stdout)}/cancel").json()
    sent = api.get(f"/datasets/{run['data_id']}").json()["summary"]
    assert (sent["kind"], sent["samples"], sent["label_names"]) == ("pictures", 2, ["3", "7"])


def test_a_folder_is_sent_under_its_own_name_and_a_brought_variant_with_its_notes(
    api, client, workload, tmp_path
):
    (folder := tmp_path / "set-1.2").mkdir()
    np.save(tmp_path / "stored.npy", np.zeros((4, 3), np.float32))
    (folder / "anything.npy").symlink_to(tmp_path / "stored.npy")
    brought = {"name": "own", "file": str(workload / "model.onnx"), "notes": ["by hand"]}

    data = api.get(f"/datasets/{client.upload_dataset(folder)}").json()
    spec = with_files_uploaded(client, parse_spec({"variants": [brought]}))

    assert data["name"] == data["filename"] == "set-1.2"
    assert (data["summary"]["samples"], data["summary"]["unnamed"]) == (4, True)
    assert (spec.variant("own").file, spec.variant("own").notes) == (None, ("by hand",))


def test_the_client_sends_external_weights_and_a_tables_pictures(
    api, client, table_of_two_pictures, tmp_path
):
    path = tmp_path / "split.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="weights.bin")

    model = api.get(f"/models/{client.upload_model(path)}").json()
    data = api.get(f"/datasets/{client.upload_dataset(table_of_two_pictures)}").json()

    assert (model["name"], model["filename"]) == ("split", "split.onnx")
    assert model["summary"]["size_bytes"] > (tmp_path / "weights.bin").stat().st_size
    assert (data["summary"]["kind"], data["summary"]["samples"]) == ("pictures", 2)


def test_a_schedule_gets_the_pictures_that_its_table_names(
    server, shared_stack, api, client, workload, table_of_two_pictures
):
    client.upload_model(workload / "model.onnx", "watched")

    finished = shared_stack.command(
        *("schedule", "add", "rare", "--model", "watched", "--cron", "0 0 29 2 *"),
        *("--data", table_of_two_pictures, "--url", server.url),
    )

    assert finished.returncode == 0, finished.stderr
    schedule = api.get(route := f"/schedules/{int(finished.stdout)}").json()
    api.delete(route)
    sent = api.get(f"/datasets/{schedule['data_id']}").json()["summary"]
    assert (sent["kind"], sent["samples"]) == ("pictures", 2)


def test_a_model_that_cannot_load_fails_its_run_which_still_has_a_result(
    server, shared_stack, client, tmp_path
):
    net = Net()
    output = net.op("NoSuchOperator", net.input("x", "batch", 4), domain="com.example")
    onnx.save(net.model(output), tmp_path / "odd.onnx")

    finished = shared_stack.command(
        "submit", tmp_path / "odd.onnx", "--variants", "fp32", "--url", server.url, "--wait"
    )

    assert finished.returncode == 1, finished.stderr
    assert "NoSuchOperator" in finished.stderr
    run_id = int(finished.stderr.partition("Run ")[2].split()[0])
    assert client.run(run_id).status == "failed"
    assert "NoSuchOperator" in client.wait(run_id).failure


def test_submit_exits_with_2_when_the_server_refuses_the_input(server, shared_stack, workload):
    model = workload / "model.onnx"

    finished = shared_stack.command("submit", model, "--data", model, "--url", server.url)

    assert finished.returncode == 2, finished.stderr
    assert "'model.onnx'" in finished.stderr


def test_cancelling_ends_the_jobs_processes_and_spares_the_worker(server, client, workload):
    endless = QUICK | {"timing": {"seconds": 600, "loads": 1}}
    run_id = client.start_run(client.upload_model(workload / "model.onnx"), spec=endless)
    wait_for(lambda: client.run(run_id).jobs[0].progress)
    worker = worker_of(server)
    wait_for(lambda: len(working(worker)) >= 2)  # the job, and a loaded variant
    processes = working(worker)

    client.cancel(run_id)

    wait_for(lambda: not any(map(is_alive, processes)), seconds=10)
    assert is_alive(worker)
    with pytest.raises(Conflict, match="was cancelled"):
        client.wait(run_id)
