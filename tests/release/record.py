"""Record a release for every later one to be tested on. Run it with that release installed:

    python -m tests.release.record tests/release/COMMIT

It writes the release's surface, a home with one of everything, and a backup of that home. All of
it goes through the commands and the routes.
"""

import json
import lzma
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import onnx
from PIL import Image

from benchmarks.harness.receivers import webhook_receiver
from benchmarks.harness.stacks import open_stack, wait_for
from tests.builders import QUICK_TIMING, Net, classifier, images, run_model
from tests.e2e.service.calls import upload
from tests.migrations.stored_home import PASSWORD, USER, answer, as_nobodys
from tests.release.surface import surface

BRIEF = {"timing": QUICK_TIMING, "sweep": {"batch_sizes": [1]}}
TUNING = BRIEF | {
    "variants": [],
    "sweep": {"batch_sizes": [1], "options": {"tvm-cpu": {"tuned": True}}},
}


def _write_inputs(folder):
    onnx.save(classifier(), folder / "model.onnx")
    onnx.save(classifier(seed=1), folder / "retrained.onnx")
    (folder / "apart").mkdir()
    onnx.save(classifier(), folder / "apart/net.onnx", save_as_external_data=True, location="w.bin")
    pixels = images(48)
    labels = run_model(classifier(), {"image": pixels})[0].argmax(axis=1)
    np.savez(folder / "samples.npz", image=pixels, labels=labels)
    (folder / "pictures").mkdir()
    for number, each in enumerate(pixels[:9]):
        picture = (127 + 40 * each.transpose(1, 2, 0)).clip(0, 255).astype(np.uint8)
        Image.fromarray(picture).save(folder / f"pictures/{number}.png")
    (folder / "pictures/labels.csv").write_text(
        "file,label\n" + "".join(f"{number}.png,{number}\n" for number in range(9))
    )
    net = Net()
    hidden = net.relu(net.linear(net.input("x", "batch", 4), 4, 16))
    onnx.save(net.model(net.linear(hidden, 16, 1)), folder / "regressor.onnx")
    rows = (",".join(f"{cell:.4f}" for cell in row) for row in net.random(30, 5))
    (folder / "table.csv").write_text("\n".join(["a,b,c,d,target", *rows]))
    net = Net()
    onnx.save(net.model(net.linear(net.input("x", 1, 64), 64, 96)), folder / "layer.onnx")


def _submit(stack, url, model, spec, *flags):
    (config := stack.folder / "spec.json").write_text(json.dumps(BRIEF | spec))
    done = stack.command("submit", model, "--config", config, "--url", url, "--wait", *flags)
    assert done.returncode == 0, done.stderr


def _make_runs(stack, url, inputs):
    steps = [{"prune": {"method": "magnitude"}}, {"quantize": {"exclude": ["head"]}}]
    variants = [
        *("int8", "sparse", "fp16"),
        {"name": "mine", "steps": steps},
        {"name": "theirs", "file": str(inputs / "retrained.onnx")},
    ]
    data = "--data", inputs / "samples.npz"
    tags = "--commit=abc1234", "--label=équipe=vision"
    _submit(stack, url, inputs / "apart/net.onnx", {"variants": variants}, *data, *tags)
    only_int8 = {"variants": ["int8"]}
    _submit(stack, url, inputs / "model.onnx", only_int8, "--data", inputs / "pictures")
    _submit(stack, url, inputs / "regressor.onnx", only_int8, "--data", inputs / "table.csv")
    training = {"variants": [], "workload": "training", "runtimes": ["torch-cpu"]}
    _submit(stack, url, inputs / "model.onnx", training, *data)
    _submit(stack, url, inputs / "layer.onnx", TUNING | {"tune": {"trials": 4}})


def _raise_an_alert(api, inputs):
    def post(route, **body):
        return api.post(route, json=body).raise_for_status().json()

    upload(api, "/models", inputs / "model.onnx", name="réseau")
    spec = BRIEF | {"variants": []}
    # Paused, so that it is never due when this home is opened.
    when = {"cron": "30 2 * * *", "timezone": "Europe/Paris", "paused": True}
    post("/schedules", name="nightly", model_name="réseau", data_id=1, spec=spec, **when)
    post("/schedules/1/trigger")
    wait_for(lambda: api.get("/schedules/1/history").json()["items"])
    upload(api, "/models", inputs / "retrained.onnx", name="réseau")
    with webhook_receiver() as receiver:
        post("/destinations", address=receiver.url)
        post("/schedules/1/trigger")
        wait_for(lambda: _states_of(api, "/deliveries") == {"delivered"}, 200)
    post("/alerts/1/acknowledge")


def _states_of(api, route):
    return {each["state"] for each in api.get(route).json()["items"]}


def _answers(api):
    paths = ["/models", "/datasets", "/schedules", "/schedules/1/history", "/alerts", "/users"]
    paths += ["/destinations", "/deliveries", "/tokens", "/runs?status=succeeded"]
    paths += ["/runs/1/jobs/1/log", "/runs/5/tuning-records"]
    for run in api.get("/runs").json()["items"]:
        files = api.get(result := f"/runs/{run['id']}/result").json()["files"]
        paths += [f"/runs/{run['id']}", result, *(f"/runs/{run['id']}/{name}" for name in files)]
    return {path: answer(api, path) for path in paths}


def _fill_the_server(stack, inputs, to):
    stack.command("user", "add", USER, "--admin", typed=PASSWORD)
    server = stack.start_server(login="required")
    with httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, trust_env=False) as api:
        api.post("/sessions", json={"name": USER, "password": PASSWORD}).raise_for_status()
        api.headers["Origin"] = server.url
        token = api.post("/tokens", json={"name": "ci"}).raise_for_status().json()["secret"]
        stack.values["token"] = token  # for the commands
        _make_runs(stack, server.url, inputs)
        del stack.values["token"]
        api.patch("/runs/1", json={"note": "Trop lent"}).raise_for_status()
        _raise_an_alert(api, inputs)
        answers = _answers(api)
    server.stop()

    server = stack.start_server("--workers=0")
    (to / "surface.json").write_text(json.dumps(surface(server.url), indent=1) + "\n")
    body = {"model_id": 1, "data_id": 1, "spec": BRIEF | {"variants": ["int8"]}}
    queued = httpx.post(f"{server.url}/api/v1/runs", json=body, trust_env=False).json()["id"]
    server.stop()
    return {"token": token, "queued_run": queued, "answers": answers}


def _run_locally(stack, inputs):
    """For a folder of results, and for tuning records outside the database."""
    home = stack.settings.home
    (home / "spec.json").write_text(json.dumps(TUNING))
    arguments = "--config", home / "spec.json", "--trials=4", "--out", home / "results"
    done = stack.command("tune", inputs / "layer.onnx", *arguments)
    assert done.returncode == 0, done.stderr
    shutil.copy(inputs / "layer.onnx", home)


def main(folder):
    (to := Path(folder)).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name, open_stack("embedded", Path(name)) as stack:
        home, inputs = stack.settings.home, Path(name, "inputs")
        inputs.mkdir()
        _write_inputs(inputs)
        told = _fill_the_server(stack, inputs, to)
        (home / "told.json").write_text(json.dumps(told))
        _run_locally(stack, inputs)
        stack.command("backup", backup := Path(name, "backup.tar")).check_returncode()
        (to / "backup.tar.xz").write_bytes(lzma.compress(backup.read_bytes()))
        with closing(sqlite3.connect(home / "quantbench.db")) as database:
            database.execute("VACUUM")
        with tarfile.open(to / "home.tar.xz", "w:xz") as archive:
            for part in sorted(home.iterdir()):
                if part.name not in ("cache", "scratch", "results"):
                    archive.add(part, part.name, filter=as_nobodys)
            archive.add(home / "results/result.json", "results/result.json", filter=as_nobodys)


if __name__ == "__main__":
    main(*sys.argv[1:])
