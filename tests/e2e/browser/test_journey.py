"""From an upload to a chart, in Chromium, against a real server with a real worker."""

import hashlib
import json
import os

import httpx
import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from quantbench import Client
from tests.builders import QUICK_TIMING, Net, images, write_workload
from tests.e2e.browser.browsing import barriers, download, drawn, press_start, run_id_of, upload
from tests.workers.scoring.decoding import VOCABULARY, save_tokenizer

A_WHOLE_RUN_MS = 180_000


@pytest.fixture(scope="module")
def url(shared_embedded):
    return shared_embedded.start_server().url


def expect_charts_to_show(page, result):
    target = result["targets"][0]["id"]
    accuracy = drawn(page, "accuracy-all")
    latency, throughput = (drawn(page, f"{chart}-{target}") for chart in ("latency", "throughput"))
    assert list(latency) == ["fp32", "int8"]
    for variant in result["variants"]:
        name, measurements = variant["name"], variant["measurements"]
        medians = [each["latency_ms"]["p50"] for each in measurements]
        assert latency[name] == (["1", "4"], medians)
        assert throughput[name] == (["1", "4"], [each["throughput"] for each in measurements])
        assert accuracy[name] == (medians[:1], [variant["quality"][0]["value"]])


def time_briefly(page, more=""):
    page.locator("summary", has_text="Recipes, runtime options, tuning and prompts").click()
    page.get_by_label("Further settings").fill(f"timing: {{seconds: 1, loads: 1}}\n{more}")


def test_upload_a_model_start_a_run_and_read_the_charts(page, url, tmp_path, monkeypatch):
    workload = write_workload(tmp_path / "workload")
    page.goto(url)
    expect(page.get_by_text("No results yet")).to_be_visible()
    page.set_input_files("#model", workload / "model.onnx")
    page.set_input_files("#data", workload / "evaluation.npz")
    page.get_by_text("Separate samples").click()
    page.set_input_files("#calibration", workload / "calibration.npz")
    page.locator("[name=variants][value=sparse]").uncheck()
    page.get_by_label("Batch sizes").fill("1, 4")
    page.get_by_label("Accuracy limit").fill("2.5")
    time_briefly(page)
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
    page.locator("section:has(#use) summary", has_text="int8").evaluate(
        "x => x.parentNode.open = true"
    )
    monkeypatch.chdir(tmp_path)
    exec(page.get_by_role("region", name="Python for int8").inner_text(), loaded := {})
    assert loaded["options"].intra_op_num_threads == 1
    assert loaded["outputs"][0].shape == (1, 10)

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

        crowded = page.locator(".entry", has_text="restricted-cores")
        crowded.get_by_role("button", name="Try this").click(timeout=A_WHOLE_RUN_MS)
        page.wait_for_url(f"**/runs/{first + 1}")

        expect(page.locator("#status")).to_have_text("succeeded", timeout=A_WHOLE_RUN_MS)
        expect(crowded).to_have_count(0)
        assert api.get(f"/runs/{first + 1}").json().items() >= ids.items()


def test_a_folder_of_pictures_is_previewed_and_run_with_a_quark_configuration(page, url, tmp_path):
    workload = write_workload(tmp_path / "workload")
    for number, picture in enumerate(images(40)):
        pixels = (picture * 50 + 128).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
        (folder := tmp_path / "<b>pets" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{'é' * 60}{number}.png")
    page.goto(url)
    page.set_input_files("#model", workload / "model.onnx")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder for data").click()
    chooser.value.set_files(tmp_path / "<b>pets")
    page.get_by_text("How samples are read").click()
    page.get_by_label("Preset", exact=False).first.select_option("inception")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".preview img")).to_have_count(8, timeout=60_000)
    expect(page.locator(".preview")).to_contain_text("follows the inception preset")

    for preset in ("int8", "sparse"):
        page.locator(f"[name=variants][value={preset}]").uncheck()
    page.get_by_text("from an AMD Quark").click()
    page.get_by_label("Quark configuration").fill(
        "QuantizationConfig(weight_type=QuantType.QInt4, include_fast_ft=True, crypto_mode=True,"
        " extra_options={'FastFinetune': {'NumIterations': 20}})"
    )
    expect(page.locator(".imported")).to_contain_text("quantize, then adaround")
    expect(page.locator(".imported")).to_contain_text("Not honoured: crypto_mode")
    page.get_by_label("Batch sizes").fill("1")
    time_briefly(page)
    press_start(page)
    run_id = run_id_of(page)
    expect(page.locator("#status")).to_have_text("succeeded", timeout=A_WHOLE_RUN_MS)

    result = httpx.get(f"{url}/api/v1/runs/{run_id}/result").json()
    steps = result["variants"][1]["steps"]
    rows = page.get_by_role("region", name="Accuracy after each step").locator("tbody tr")
    for row, step in zip(rows.all(), steps, strict=True):
        expect(row).to_contain_text(f"{step['quality'][0]['sqnr_db']:.1f} dB")
    assert steps[0]["quality"][0]["sqnr_db"] < steps[1]["quality"][0]["sqnr_db"]
    expect(page.locator(".changes img")).to_have_count(
        len(result["variants"][1]["quality"][0]["changed"])
    )
    expect(page.locator(".notice.notes li")).to_contain_text(["Not honoured", "near chance"])
    expect(page.locator(".routine li")).to_contain_text(["were held out", "Images are"])

    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="model", exact=True).first.click()
    expect(page.locator("main")).to_contain_text("102,016 for each sample")


@pytest.mark.filterwarnings("ignore")  # torch is moving its quantization to another package
def test_a_torch_module_is_submitted_with_the_variant_that_torch_quantized(url, tmp_path):
    import torch
    from torch.ao import quantization

    torch.manual_seed(0)
    module, samples = torch.nn.Sequential(torch.nn.Linear(8, 4)).eval(), torch.randn(50, 8)
    wrapped = quantization.QuantWrapper(module)
    wrapped.qconfig = quantization.get_default_qconfig("x86")
    observed = quantization.prepare(wrapped)
    observed(samples)
    np.save(tmp_path / "samples.npy", samples.numpy())

    with Client(url) as client:
        run_id = client.submit_module(
            module,
            samples[:2],
            data=tmp_path / "samples.npy",
            variants={"by torch": quantization.convert(observed)},
            spec={"variants": [], "timing": QUICK_TIMING},
        )
        result = client.wait(run_id)

    assert 25 < result.variant("by torch").quality[0].sqnr_db < 60


def test_a_table_is_uploaded_again_when_the_form_says_to_read_it_otherwise(page, url, tmp_path):
    net = Net()
    onnx.save(net.model(net.op("Neg", net.input("x", "batch", 2))), tmp_path / "net.onnx")
    (tmp_path / "rows.csv").write_text("0,1,2\n7,8,1\n")
    page.goto(url)
    page.set_input_files("#model", tmp_path / "net.onnx")
    page.set_input_files("#data", tmp_path / "rows.csv")
    page.get_by_text("How samples are read").click()
    page.get_by_label("Feature columns").fill("0, 1")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".preview .sample")).to_have_count(1, timeout=60_000)

    page.get_by_label("Header row").fill("none")
    page.get_by_label("Feature columns").fill("column 1, column 2")
    page.get_by_role("button", name="Preview").click()

    expect(page.locator(".preview .sample")).to_have_count(2, timeout=60_000)


def save_tagger(folder, names):
    """It takes the words in `names` for people."""
    folder.mkdir()
    net, scores = Net(), np.eye(2)[[int(word in names) for word in VOCABULARY]]
    ids = net.input("input_ids", "batch", "sequence", dtype=np.int64)
    onnx.save(net.model(net.op("Gather", scores, ids)), folder / "model.onnx")
    save_tokenizer(folder / "tokenizer.json")
    config = {"architectures": ["BertForTokenClassification"], "id2label": {0: "O", 1: "B-<i>"}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_entities_are_marked_in_the_preview_and_in_what_changed(page, url, tmp_path):
    (data := tmp_path / "a.conll").write_text("🙂<b> O\nann B-<i>\nmet O\nlee B-<i>\n\n" * 9)
    with Client(url) as client:
        worse = client.upload_model(save_tagger(tmp_path / "worse", ["ann"]) / "model.onnx")
    page.goto(url)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder for model").click()
    chooser.value.set_files(save_tagger(tmp_path / "tagger", ["ann", "lee"]))
    page.set_input_files("#data", data)
    page.get_by_text("How samples are read").click()
    page.get_by_role("button", name="Preview").click()
    first = page.locator(".preview .sample").first
    expect(first.locator("mark")).to_have_text(["ann <i>", "lee <i>"], timeout=60_000)

    for preset in ("int8", "sparse"):
        page.locator(f"[name=variants][value={preset}]").uncheck()
    page.get_by_label("Batch sizes").fill("1")
    time_briefly(page, f"variants: [{{name: worse, model_id: {worse}}}]")
    press_start(page)
    expect(page.locator("#status")).to_have_text("succeeded", timeout=A_WHOLE_RUN_MS)

    expect(page.get_by_role("columnheader", name="Entity F1").first).to_be_visible()
    page.locator("summary", has_text="furthest from fp32").click()
    cells = page.locator(".differences tbody").first.locator("td")
    expect(cells).to_have_text(["🙂<b> ann <i> met lee <i>"] * 2 + ["🙂<b> ann <i> met lee"])
    assert barriers(page) == {}
