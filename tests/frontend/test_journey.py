"""From an upload to a chart, in Chromium, against a real server with a real worker."""

import hashlib
import os

import httpx
import onnx
import pytest
from playwright.sync_api import expect

from tests.builders import QUICK_TIMING, Net, write_workload
from tests.frontend.browsing import drawn, press_start, run_id_of, upload
from tests.service.stacks import open_stack

A_WHOLE_RUN_MS = 180_000


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with open_stack("embedded", tmp_path_factory.mktemp("server")) as stack:
        yield stack.start_server().url


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).last.click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def expect_charts_to_show(page, result):
    target = result["targets"][0]["id"]
    accuracy, latency, throughput = (
        drawn(page, f"{chart}-{target}") for chart in ("accuracy", "latency", "throughput")
    )
    assert list(latency) == ["fp32", "int8"]
    for variant in result["variants"]:
        name, measurements = variant["name"], variant["measurements"]
        medians = [each["latency_ms"]["p50"] for each in measurements]
        assert latency[name] == (["1", "4"], medians)
        assert throughput[name] == (["1", "4"], [each["throughput"] for each in measurements])
        assert accuracy[name] == (medians[:1], [variant["quality"][0]["value"]])


def test_upload_a_model_start_a_run_and_read_the_charts(page, url, tmp_path):
    workload = write_workload(tmp_path / "workload")
    page.goto(url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.set_input_files("#model", workload / "model.onnx")
    page.set_input_files("#data", workload / "evaluation.npz")
    page.set_input_files("#calibration", workload / "calibration.npz")
    page.locator("[name=variants][value=sparse]").uncheck()
    page.get_by_label("Batch sizes").fill("1, 4")
    page.get_by_label("Accuracy limit").fill("2.5")
    page.get_by_text("More to sweep").click()
    page.get_by_label("Threads").fill("1")
    page.get_by_label("Latency limit").fill("500")
    press_start(page)
    run_id = run_id_of(page)

    expect(page.get_by_role("progressbar", name="Measure on")).to_be_visible(timeout=A_WHOLE_RUN_MS)
    expect(page.locator("#status")).to_have_text("succeeded", timeout=A_WHOLE_RUN_MS)

    result = httpx.get(f"{url}/api/v1/runs/{run_id}/result").json()
    assert (result["limits"]["max_drop"], result["data"]["calibration_name"]) == (
        2.5,
        "calibration",
    )
    expect(page.locator(".sentence")).to_have_text(result["recommendation"]["why"])
    expect(page.locator(".answer")).to_contain_text(result["best_throughput"]["why"])
    assert result["recommendation"]["threads"] == 1
    expect_charts_to_show(page, result)

    int8 = download(page, "Download int8", tmp_path)
    assert hashlib.sha256(int8.read_bytes()).hexdigest() == result["files"]["variants/int8.onnx"]
    report = download(page, "Report", tmp_path)

    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".runs")).to_contain_text(result["recommendation"]["why"])
    page.get_by_role("link", name="Workers").click()
    expect(page.locator(".worker")).to_contain_text(result["targets"][0]["device"])

    page.goto(report.as_uri())
    expect_charts_to_show(page, result)


def test_a_run_that_fails_says_why(page, url, tmp_path):
    # A sound graph that fails only once it runs: rows of 12 do not fill blocks of 5 by 7.
    net = Net()
    x = net.input("x", "batch", 12)
    onnx.save(net.model(net.op("Reshape", net.relu(x), [-1, 5, 7])), tmp_path / "model.onnx")
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60) as api:
        model_id = upload(api, "models", tmp_path / "model.onnx", "misshapen")
        spec = {"variants": [], "timing": QUICK_TIMING}
        run_id = api.post("/runs", json={"model_id": model_id, "spec": spec}).json()["id"]
        page.goto(f"{url}/runs/{run_id}")

        expect(page.locator("#status")).to_have_text("failed", timeout=A_WHOLE_RUN_MS)
        expect(page.locator("main")).to_contain_text(api.get(f"/runs/{run_id}").json()["failure"])


def test_one_click_runs_a_remedy(page, url, workload):
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60) as api:
        ids = {
            "model_id": upload(api, "models", workload / "model.onnx", "crowded"),
            "data_id": upload(api, "datasets", workload / "evaluation.npz", "samples"),
        }
        sweep = {"batch_sizes": [1], "threads": [os.cpu_count() + 1]}
        spec = {"variants": [], "timing": QUICK_TIMING, "sweep": sweep}
        first = api.post("/runs", json=ids | {"spec": spec}).json()["id"]
        page.goto(f"{url}/runs/{first}")

        crowded = page.locator(".finding", has_text="restricted-cores")
        crowded.get_by_role("button", name="Try this").click(timeout=A_WHOLE_RUN_MS)
        page.wait_for_url(f"**/runs/{first + 1}")

        expect(page.locator("#status")).to_have_text("succeeded", timeout=A_WHOLE_RUN_MS)
        expect(crowded).to_have_count(0)
        assert api.get(f"/runs/{first + 1}").json().items() >= ids.items()
