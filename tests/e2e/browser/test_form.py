"""The form and its uploads in Chromium. The server has no worker, so runs only wait."""

import base64
import io
import os

import httpx
import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks.harness.stacks import wait_for
from quantbench.protocol.progress import Progress
from quantbench_cli.service.startup import open_installation
from quantbench_frontend.pages.home import Example
from tests.backend.server.bench import Bench
from tests.builders import Net, classifier, images
from tests.e2e.browser.browsing import barriers, press, press_start, run_id_of, upload
from tests.e2e.service.in_process import serving
from tests.workers.models.test_hub import NAME, serving_a_hub
from tests.workers.scoring.decoding import write_coco

QUARK = "QuantizationConfig(weight_type=QuantType.QInt8, crypto_mode=True)"


@pytest.fixture(scope="module")
def bench(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        yield Bench(installation, shared_embedded.folder)


@pytest.fixture(scope="module")
def service(bench):
    """To see what a run was started with."""
    return bench.service


@pytest.fixture(scope="module")
def hub():
    with serving_a_hub() as server:
        server.files = {"model.onnx": classifier().SerializeToString()}
        yield server


@pytest.fixture(scope="module")
def url(shared_embedded, service, hub):
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
    variables |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    return shared_embedded.start_server("--workers=0", **variables).url


@pytest.fixture(scope="module")
def api(url):
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def model_id(api, workload):
    return upload(api, "models", workload / "model.onnx", "net")


@pytest.fixture
def form(page, url, model_id, console_errors):
    """With a model chosen. Chromium logs each refused or dropped request as an error."""
    page.goto(f"{url}/?model={model_id}")
    yield page
    console_errors[:] = [x for x in console_errors if "Failed to load resource" not in x]


def unfold(page, summary):
    page.locator("summary", has_text=summary).evaluate("x => x.parentNode.open = true")


def drop(page, field, *paths):
    """As the operating system would."""
    page.locator(field).scroll_into_view_if_needed()
    box, devtools = page.locator(field).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
        devtools.send("Input.dispatchDragEvent", event)


def save_red_images(folder, count=2):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.new("RGB", (8, 8), "red").save(folder / f"{number}.png")
    return folder


def started(page, service):
    press_start(page)
    run = service.runs.get(run_id_of(page))
    return run, service.runs.spec_of(run.id)


def test_a_corrected_file_is_the_one_that_runs(form, service, tmp_path):
    def save(values, second):
        np.savez(path, image=values)
        os.utime(path, (second, second))

    path, problem = tmp_path / "corrected.npz", form.locator("#data-problem")
    save(images(10) * np.nan, 1)
    form.set_input_files("#data", path)
    press_start(form)
    expect(problem).to_contain_text("every sample of 'image' holds NaN")

    save(images(20), 2)
    press_start(form)
    expect(problem).to_contain_text("has changed on disk")

    form.set_input_files("#data", path)
    save(images(30), 3)
    form.set_input_files("#data", path)
    run, _ = started(form, service)
    assert service.uploads.dataset(run.data_id).summary.samples == 30


def test_a_setting_that_is_changed_during_an_upload_counts(form, service, workload):
    held = []
    form.route("**/datasets?*", lambda route: held.append(route))
    form.set_input_files("#data", workload / "calibration.npz")
    with form.expect_request("**/datasets?*"):
        press_start(form)
    form.get_by_label("Batch sizes").fill("[3, 5]")
    held[0].continue_()

    assert service.runs.spec_of(run_id_of(form)).sweep.batch_sizes == (3, 5)


def test_what_takes_effect_is_in_view(form, url, api, model_id):
    spec = {"pictures": {"mean": [0.25]}, "sweep": {"threads": [1]}}
    run_id = api.post("/runs", json={"model_id": model_id, "spec": spec}).json()["id"]
    form.goto(f"{url}/?again={run_id}")
    expect(form.get_by_label("Mean")).to_be_visible()
    expect(form.get_by_label("Threads")).to_be_visible()
    expect(form.get_by_label("Prompt lengths")).to_be_hidden()

    unfold(form, "Recipes")
    form.get_by_label("Further settings", exact=True).fill("sweep: {batch_sizes: [2, 4]}")
    expect(form.locator("#batch_sizes-overridden")).to_contain_text("override this: 2, 4.")
    form.get_by_label("Further settings", exact=True).clear()
    expect(form.locator("#batch_sizes-overridden")).to_be_empty()


def test_the_preview_of_a_dropped_folder_follows_the_settings(form, api, tmp_path):
    def colour():
        jpeg = form.locator(".preview img").first.get_attribute("src").partition(",")[2]
        pixel = Image.open(io.BytesIO(base64.b64decode(jpeg))).getpixel((4, 4))
        return [round(each / 127.5) - 1 for each in pixel]

    runs, first = api.get("/runs").json(), form.locator(".preview .sample").first
    save_red_images(tmp_path / "shapes" / "3", count=120)
    save_red_images(tmp_path / "shapes" / "7")
    save_red_images(tmp_path / "shapes" / ".git")
    drop(form, "#data", tmp_path / "shapes")
    expect(form.locator("[data-field=data] .chosen")).to_have_text("shapes (122 files)")
    unfold(form, "How samples are read")
    form.get_by_label("Preset").first.select_option("unit")
    form.get_by_label("Crop").fill("20x20")
    form.get_by_label("Crop").press("Enter")
    problem = form.locator("[data-field=reading] .problem")
    expect(problem).to_contain_text("Crop makes the images 20×20, but the model takes")
    expect(form.get_by_label("Crop")).to_have_attribute("aria-invalid", "true")

    form.get_by_label("Crop").fill("8x8")
    expect(first).to_contain_text("labelled 3")
    expect(first).to_contain_text("image: float32 [3, 8, 8], from 0 to 1")
    assert colour() == [1, 0, 0]
    form.get_by_label("Channel order").select_option("bgr")
    form.get_by_label("Mean").fill("[1/2, 0.5, 0.5]")
    expect(first).to_contain_text("from -0.5 to 0.5")
    assert colour() == [-1, -1, 1]
    assert barriers(form) == {}

    form.get_by_label("Remove the data file").click()
    expect(form.locator(".preview")).to_be_empty()
    assert api.get("/runs").json() == runs


def test_arrays_are_previewed_with_their_labels_and_several_files_are_one_data_set(form, tmp_path):
    np.save(tmp_path / "image.npy", np.full((2, 3, 8, 8), 2.5, np.float32))
    np.save(tmp_path / "labels.npy", [7, 4])
    drop(form, "#data", tmp_path / "image.npy", tmp_path / "labels.npy")
    unfold(form, "How samples are read")
    press(form, "Preview")

    expect(form.locator(".preview .sample").last.locator("small")).to_have_text(
        ["row 1, labelled 4", "image: float32 [3, 8, 8], from 2.5 to 2.5"]
    )


def test_a_folder_of_links_says_why_it_cannot_be_sent(form, workload, tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(workload / "model.onnx")
    drop(form, "#model", tmp_path / "snapshot")

    expect(form.locator("#model-problem")).to_contain_text("'snapshot' is empty, or holds only")

    with form.expect_file_chooser() as chooser:
        form.get_by_role("button", name="Choose a folder for data").click()
    # What Chromium sends for it. Playwright would wait for a file to arrive.
    chooser.value.element.evaluate("input => input.dispatchEvent(new Event('change'))")
    expect(form.locator("#data-problem")).to_contain_text("That folder is empty, or holds only")


def test_nothing_is_lost_by_back_a_reload_or_a_second_tab(form, service, workload):
    sizes, chosen = form.get_by_label("Batch sizes"), form.locator("[data-field=data] .chosen")
    sizes.fill("3")
    form.locator("[value=sparse]").uncheck()
    form.set_input_files("#data", workload / "evaluation.npz")
    form.get_by_label("Store the data as").fill("mine")
    other = form.context.new_page()
    other.goto(form.url)
    other.get_by_label("Batch sizes").fill("5")
    other.close()

    form.get_by_role("link", name="Models").click()
    form.go_back()
    expect(sizes).to_have_value("3")
    expect(chosen).to_have_text("evaluation.npz")
    expect(form.locator("#data-problem")).to_be_empty()

    form.reload()
    press_start(form)
    expect(form.locator("#data-problem")).to_contain_text("Choose it again")
    form.set_input_files("#data", workload / "evaluation.npz")
    run, spec = started(form, service)
    assert ([x.name for x in spec.variants], spec.sweep.batch_sizes) == (["fp32", "int8"], (3,))

    form.go_back()
    expect(form.get_by_label("Earlier upload for data")).to_have_value(str(run.data_id))
    assert service.uploads.dataset(run.data_id).name == "mine"
    press(form, "Clear the form")
    expect(sizes).to_have_value("1, 8")


def test_comments_and_quark_text_survive_yaml_and_what_is_not_honoured_is_noted(form, service):
    def switch(label, to):
        press(form, label)
        expect(to).to_be_visible()

    editor, quark = form.get_by_label("Spec", exact=True), form.get_by_label("Quark configuration")
    further = form.get_by_label("Further settings")
    unfold(form, "AMD Quark"), unfold(form, "Recipes")
    quark.fill(QUARK)
    further.fill("seed: 7  # lucky")
    switch("Edit as YAML", editor)
    editor.fill(f"{editor.input_value()}# as agreed\nmax_drop: 2\n")
    switch("Edit as a form", quark)
    expect(quark).to_have_value(QUARK)
    expect(further).to_have_value("# lucky\nseed: 7\n")
    expect(form.locator(".imported")).to_contain_text("Not honoured: crypto_mode")

    form.get_by_label("Accuracy limit").fill("3")
    switch("Edit as YAML", editor)
    form.reload()
    assert "# as agreed\nmax_drop: 3" in editor.input_value()

    editor.fill(editor.input_value().replace("- quantize:", "- prune\n  - quantize:"))
    switch("Edit as a form", quark)
    expect(form.get_by_label("Leave it out of this run")).to_be_checked()
    quark.fill(f"{QUARK}\n")
    run, spec = started(form, service)
    assert [(x.name, len(x.steps)) for x in spec.variants[3:]] == [("quark-2", 1), ("quark", 2)]
    notes = service.runs.result_so_far(run.id).notes
    assert sum("quark-2: Not honoured: crypto_mode" in each for each in notes) == 1


def test_a_run_starts_once_and_only_by_its_button(form, url, api):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    before = len(api.get("/runs").json()["items"])
    form.get_by_label("Batch sizes").press("Enter")
    form.locator("[value=sparse]").press("Enter")
    expect(form.get_by_role("button", name="Start run")).to_be_enabled()
    form.route(f"{url}/api/v1/runs", lose_the_answer, times=1)
    press_start(form)
    expect(form.locator("#run-problem")).to_contain_text("did not answer")
    press_start(form)

    run_id_of(form)
    assert len(api.get("/runs").json()["items"]) == before + 1


def test_a_file_made_elsewhere_is_a_variant_and_cannot_then_be_deleted(
    form, url, service, tmp_path
):
    larger = classifier()
    larger.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 9
    onnx.save(larger, tmp_path / "larger.onnx")
    onnx.save(classifier(seed=1), tmp_path / "theirs.onnx")
    unfold(form, "made elsewhere")
    expect(form.locator("#variant-2")).to_be_hidden()
    form.set_input_files("#variant-1", tmp_path / "larger.onnx")
    expect(form.locator("#variant-2")).to_be_visible()
    press_start(form)
    expect(form.locator("#variant-1-problem")).to_contain_text("as [batch, 3, 8, 9], but the model")

    other = form.context.new_page()
    other.goto(f"{url}/models")
    other.set_input_files("#model", tmp_path / "theirs.onnx")
    press(other, "Upload")
    expect(other.locator("#action-done")).to_have_text("Stored as theirs v1.")
    [theirs] = service.uploads.models(q="theirs").items
    form.evaluate("dispatchEvent(new Event('focus'))")  # a headless tab never loses it
    form.get_by_label("Remove the variant 1 file").click()
    form.get_by_label("Earlier upload for variant 1").select_option(str(theirs.id))
    run, spec = started(form, service)
    assert (run.model_name, spec.variant("theirs").model_id) == ("net", theirs.id)

    other.on("dialog", lambda question: question.accept())
    other.get_by_role("row", name="theirs").get_by_role("button", name="Delete").click()
    expect(other.locator("#action-problem")).to_contain_text(f"is used by runs: {run.id}")


def test_models_takes_a_model_and_data_together_and_warns_before_an_upload_is_lost(
    form, url, tmp_path
):
    held, questions = [], []
    form.goto(f"{url}/models")
    press(form, "Upload")
    expect(form.locator("#model-problem")).to_contain_text("nothing to upload")
    form.route("**/datasets?*", lambda route: held.append(route))
    onnx.save(classifier(), tmp_path / "quick.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "prose.txt").write_text("It was late.\nNobody came, and nobody left.\nThe end\n")
    form.set_input_files("#model", [tmp_path / "weights", tmp_path / "quick.onnx"])
    form.set_input_files("#data", tmp_path / "prose.txt")
    form.get_by_label("Store the data as").fill("slow")
    press(form, "Upload")
    expect(form.locator("[data-field=model] .chosen")).to_contain_text("Stored as quick v1")

    form.on("dialog", lambda question: (questions.append(question.type), question.dismiss()))
    with form.expect_event("dialog"):
        form.get_by_role("link", name="Home").click(no_wait_after=True)
    held[0].continue_()
    expect(form.locator("#action-done")).to_have_text("Stored as quick v1. Stored as slow v1.")
    expect(form.get_by_role("row", name="quick v1")).to_contain_text("quick.onnx")
    expect(form.get_by_role("row", name="slow v1")).to_contain_text("plain text")
    assert questions == ["beforeunload"]


def test_links_from_models_add_their_uploads_to_what_was_typed(form, url, api, model_id, tmp_path):
    def follow(row, link):
        form.get_by_role("link", name="Models", exact=True).click()
        form.get_by_role("row", name=row).get_by_role("link", name=link).click()
        expect(form.locator("#restored")).to_be_visible()

    onnx.save(quantized_elsewhere(), tmp_path / "model.onnx")
    first, second = (upload(api, "models", tmp_path / "model.onnx", x) for x in ("one", "two"))
    form.get_by_label("Batch sizes").fill("3")
    follow("one v1", "Add as a variant")
    follow("two v1", "Add as a variant")
    expect(form.get_by_label("Earlier upload for variant 2")).to_have_value(str(second))
    form.get_by_label("Earlier upload for variant 2").select_option("")
    form.reload()

    expect(form.get_by_label("Batch sizes")).to_have_value("3")
    for field, chosen in [("model", model_id), ("variant 1", first), ("variant 2", "")]:
        expect(form.get_by_label(f"Earlier upload for {field}")).to_have_value(str(chosen))

    api.delete(f"/models/{first}").raise_for_status()
    press_start(form)
    expect(form.locator("#variant-1-problem")).to_contain_text("'one' has been deleted.")


def quantized_elsewhere():
    net = Net()
    weight = net.op("DequantizeLinear", np.ones((4, 4), np.int8), np.float32(0.5))
    return net.model(net.op("MatMul", net.input("x", "batch", 4), weight))


def test_home_follows_the_example_as_it_trains(page, service):
    example = Example(Progress(stage="Training", done=1, total=4))
    with serving(service, example=example) as url:
        page.goto(url)
        bar = page.get_by_role("progressbar", name="Making the example")
        expect(bar).to_have_attribute("value", "1")
        expect(page.get_by_text("Nothing is running")).to_have_count(0)
        example.report(Progress(stage="Training", done=3, total=4))
        expect(bar).to_have_attribute("value", "3")
        page.close()


def test_the_hub_field_fetches_a_model_and_can_give_up(form, bench, service, hub):
    name = form.get_by_label("Name on the Hugging Face hub")
    problem = form.locator("#model-problem")
    name.fill("hf:silent/model")
    press_start(form)
    expect(form.locator(".hub-status").first).to_contain_text("Downloading")
    assert hub.is_silent.wait(30)
    bench.add_model("meanwhile")
    form.evaluate("dispatchEvent(new Event('focus'))")
    expect(form.get_by_label("Earlier upload for model")).to_contain_text("meanwhile")
    press(form, "Stop the download")
    expect(problem).to_contain_text("was stopped")
    wait_for(lambda: not hub.is_silent.is_set(), 15)  # so the server has given up too

    name.fill("hf:broken/model")
    press_start(form)
    expect(problem).to_contain_text("(status 500). Try again in a few minutes")

    name.fill(f"hf:{NAME}")
    run, _ = started(form, service)
    assert service.uploads.model(run.model_id).summary.origin.repository == NAME


def save_detector(path):
    """With the shapes of a YOLOv8 for three classes."""
    net = Net()
    x = net.conv(net.input("images", "batch", 3, 32, 32), 3, 7)
    onnx.save(net.model(net.op("Reshape", net.op("Sigmoid", x), [-1, 7, 1024])), path)
    return path


def test_a_detector_needs_only_its_coco_folder(form, service, tmp_path):
    form.set_input_files("#model", save_detector(tmp_path / "yolo.onnx"))
    write_coco(tmp_path / "coco")
    drop(form, "#data", tmp_path / "coco")
    unfold(form, "How samples are read")
    press(form, "Preview")
    expect(form.locator(".preview")).to_contain_text("letterboxed into 32×32")

    run, _ = started(form, service)
    stored = service.uploads.dataset(run.data_id)
    assert (stored.filename, stored.summary.annotations.kind) == ("coco", "boxes")


def test_failed_tries_do_not_crowd_out_earlier_uploads(form, bench, api, model_id):
    api.post("/runs", json={"model_id": model_id}).raise_for_status()
    for name in ["for later", *["refused"] * 51]:
        bench.add_model(name)
    form.get_by_role("link", name="Home").click()

    offered = form.get_by_label("Earlier upload for model")
    expect(offered.locator("[label='Used in a run']")).to_contain_text("net v1")
    expect(offered.locator("[label='Other uploads']")).to_contain_text("for later v1")


def test_a_dropped_folder_of_too_many_files_is_refused_before_it_is_sent(form, tmp_path):
    field = form.locator("[data-field=data]")
    expect(field).to_have_attribute("data-most-files", "200000")
    field.evaluate("field => (field.dataset.mostFiles = 2)")
    drop(form, "#data", save_red_images(tmp_path / "disk", count=5))

    expect(form.locator("#data-problem")).to_contain_text("'disk' holds over 2 files")
