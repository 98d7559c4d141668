"""The dashboard's journeys in Chromium. The test plays the workers, so results come at once."""

import csv
import json
import re
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from quantbench.analysis.conclude import conclude
from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.resources import RuntimeReport
from quantbench.schema.evidence import Built, Measured, Observed
from quantbench.schema.options.tags import Annotations, Tags
from quantbench.schema.result import StepReport
from quantbench.schema.spec_reader import parse_spec, read_spec
from quantbench.server.queue.registry import check_in, check_out
from quantbench.server.uploads import Received
from quantbench_cli.service.startup import open_installation
from tests.backend.analysis.runs import FILE, score, seen, timed
from tests.backend.server.bench import Bench
from tests.backend.server.nights import Nights
from tests.e2e.browser.browsing import (
    barriers,
    download,
    drawn,
    overflows_sideways,
    press,
    press_start,
    run_id_of,
)
from tests.e2e.browser.test_report import profiled

NAME = '=1+1 <img src=x> "it\'s" %{x} $(exit 9) 🙂'
TWO_TARGETS = {"variants": ["int8"], "runtimes": ["onnxruntime-cpu", "openvino-cpu"]}
LARGEST = {
    "variants": [{"name": f"recipe {x}", "steps": [{"quantize": {}}]} for x in range(11)],
    "runtimes": ["onnxruntime-cpu", "openvino-cpu", "torch-cpu"],
    "sweep": {"batch_sizes": [2**x for x in range(8)]},
}


class WorkerPool:
    """fp32 takes 20, 40 and 60 ms a sample on three targets.

    Each variant takes one less than the last, but on the third, where it converts for five more.
    """

    def __init__(self, bench):
        self.bench, self.service = bench, bench.service

    def start(self, spec):
        (path := self.bench._folder / "upload").write_text(NAME)
        model = self.service.uploads.add_model(Received(path, NAME, f"-{NAME}.onnx"))
        tags = Tags(commit=NAME, labels={"<b>": NAME})
        return self.service.runs.start(parse_spec(spec), model.id, tags=tags).id

    def do(self, run_id, title):
        lease = self.bench.claim(run_id, title)
        self.bench.leases.finish(lease, Outcome(output=self._output(lease)))

    def finish(self, run_id):
        for job in self.service.runs.get(run_id).jobs:
            if not job.ended_at:
                self.do(run_id, job.title)
        return run_id

    def _output(self, lease):
        spec = lease.request.spec
        if lease.job.kind == "build":
            return Built(draft=FILE, steps=[StepReport(step="quantize", changed=[NAME])])
        if lease.job.kind == "conclude":
            return Concluded(result=conclude(lease.request, lease.outcomes))
        place, variants = 1 + spec.runtimes.index(lease.job.subject), {}
        for number, each in enumerate(spec.variants):
            work = {"float": 20 * place - number}
            if place == 3:
                work = {"float": 60, "conversion": 5 * number}
            series = [timed(sum(work.values()) * x, x, 2) for x in spec.sweep.batch_sizes]
            facts = {"score": score(noise=number * 1e-3), "profiles": profiled(NAME, **work)}
            variants[each.name] = seen(1, series=series, **facts)
            if failure := lease.outcomes.get(f"build:{each.name}", Outcome()).failure:
                variants[each.name] = Observed(status="failed", reason=failure)
        return Measured(device=NAME, form="one", variants=variants)


@pytest.fixture(scope="module")
def worker_pool(shared_embedded):
    """Runs 1 to 3 are of a schedule with an alert; 4 has two targets, and 5 is the largest."""
    with open_installation(shared_embedded.settings) as installation:
        worker_pool = WorkerPool(Bench(installation, shared_embedded.folder))
        nights = Nights(worker_pool.bench, f"{NAME} nightly")
        nights.run(), nights.upload(12.5), nights.run()
        assert [worker_pool.finish(worker_pool.start(each)) for each in (TWO_TARGETS, LARGEST)] == [
            4,
            5,
        ]
        worker_pool.service.runs.annotate(4, Annotations(note=NAME))
        yield worker_pool


@pytest.fixture(scope="module")
def url(shared_embedded, worker_pool):
    return shared_embedded.start_server("--workers=0").url


def section(page, name):
    return page.get_by_role("region", name=name).first


def test_the_home_page_says_what_is_running_what_regressed_and_what_finished(
    page, url, worker_pool
):
    run_id = worker_pool.start(TWO_TARGETS)
    page.goto(url)

    expect(section(page, "Running")).to_contain_text("Build int8: waits for a worker")
    expect(section(page, "Regressed")).to_contain_text("25%")
    worker_pool.finish(run_id)
    expect(section(page, "Running")).to_contain_text("Nothing is running.")
    expect(section(page, "Finished").locator("li").first).to_contain_text(
        worker_pool.service.runs.get(run_id).recommendation.why
    )


def test_results_appear_as_they_arrive_and_a_drawn_chart_is_left_alone(page, url, worker_pool):
    run_id = worker_pool.start(TWO_TARGETS)
    page.goto(f"{url}/runs/{run_id}")

    worker_pool.do(run_id, "Build int8")
    expect(section(page, "Built so far")).to_contain_text("quantize changed 1 layer")
    worker_pool.do(run_id, "Measure on onnxruntime-cpu")
    expect(section(page, "Best so far")).to_be_visible()
    expect(section(page, "Variants")).to_contain_text("It is still to come.")
    assert drawn(page, "latency-t1")["int8"] == (["1", "8"], [19, 152])
    expect(page.locator("a[download]")).to_have_count(0)

    page.evaluate("document.getElementById('latency-t1').isOld = true")
    for _ in range(2):
        poll = page.wait_for_event("response", lambda x: x.request.resource_type == "fetch")
    assert "data-figure" not in poll.text()
    assert page.evaluate("document.getElementById('latency-t1').isOld")

    worker_pool.finish(run_id)
    expect(section(page, "Recommendation")).to_be_visible()
    page.get_by_role("link", name="openvino-cpu", exact=True).click()
    assert drawn(page, "latency-t2")["int8"] == (["1", "8"], [39, 312])


def test_a_run_is_done_again_with_changes_by_way_of_yaml(page, url, worker_pool):
    page.goto(f"{url}/runs/5")
    page.get_by_role("link", name="Run again with changes").click()
    expect(page.locator("#estimate")).to_contain_text("this model's earlier runs")
    expect(page.get_by_label("Further settings")).to_be_visible()
    page.get_by_label("Accuracy limit").fill("2.5")

    press(page, "Edit as YAML")
    editor = page.get_by_label("Spec", exact=True)
    expect(editor).to_be_visible()
    typed = editor.input_value().replace("[1, 2, 4,", "[3, 4,")
    editor.fill(f"{typed}sed: 7")
    press(page, "Edit as a form")
    expect(page.locator("#yaml-problem")).to_contain_text("Did you mean 'seed'?")
    expect(editor).to_have_value(f"{typed}sed: 7")

    editor.fill(f"{typed}seed: 7")
    press(page, "Edit as a form")
    expect(page.get_by_label("Batch sizes")).to_have_value("3, 4, 8, 16, 32, 64, 128")
    press_start(page)

    changes = {"sweep": {"batch_sizes": [3, 4, 8, 16, 32, 64, 128]}, "max_drop": 2.5, "seed": 7}
    again = worker_pool.service.runs.cancel(run_id_of(page))
    assert worker_pool.service.runs.spec_of(again.id) == parse_spec(LARGEST | changes)
    assert again.model_id == worker_pool.service.runs.get(5).model_id


def test_ticking_a_gpu_ticks_its_variants_until_the_user_has_chosen(page, url, worker_pool):
    def ticked():
        boxes = page.locator("[data-field=variants] :checked")
        return set(boxes.evaluate_all("boxes => boxes.map(box => box.value)"))

    database = worker_pool.bench.installation.database
    runtimes = dict.fromkeys(("onnxruntime-cpu", "tensorrt"), RuntimeReport(available=True))
    check_in(database, "with a card", "cuda:0", runtimes)
    page.goto(url)
    check_out(database, "with a card")
    usual, gpu = ticked(), page.locator("[value=tensorrt]")

    gpu.check()
    assert ticked() == usual | {"fp16", "int8-fp16", "sparse-fp16"}
    gpu.uncheck()
    assert ticked() == usual

    page.locator("[value=sparse]").uncheck()
    gpu.check()
    assert ticked() == usual - {"sparse"}


def test_an_upload_shows_its_progress(page, url, tmp_path):
    (tmp_path / "slow.onnx").write_bytes(bytes(2_000_000))
    page.goto(url)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 200_000}
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", slow)
    page.set_input_files("#model", tmp_path / "slow.onnx")
    press_start(page)

    expect(page.locator(".chosen").first).to_contain_text(re.compile(r"Uploading, [1-9]\d?%"))
    page.get_by_label("Remove the model file").click()
    expect(page.locator("#model-problem")).to_contain_text("The upload was stopped.")


def test_a_run_is_labelled_found_and_compared_with_the_keyboard(page, url):
    page.goto(f"{url}/runs/5")
    page.get_by_text("Edit the labels").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Control+End")
    for typed in ("stage = a=b", "Worth a second look"):
        page.keyboard.type(typed)
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="stage: a=b").press("Enter")
    expect(page.locator(".runs li")).to_have_count(1)
    expect(page.locator(".runs .note")).to_have_text("Worth a second look")

    page.get_by_role("link", name="Clear").press("Enter")
    page.get_by_label("Order").select_option("oldest")
    page.get_by_role("searchbox").fill("<B>= EXIT")
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator(".runs li").first).to_have_id("run-4")
    for run_id in (4, 5):
        page.get_by_label(f"Compare run {run_id}", exact=True).press("Space")
    page.get_by_role("button", name="Compare the ticked").press("Enter")

    page.wait_for_url(f"{url}/compare?run=4&run=5")
    expect(section(page, "What differs")).to_contain_text("spec.sweep.batch_sizes")
    expect(section(page, "Layers side by side")).to_contain_text(NAME)
    page.get_by_label("recipe 9").press("Space")
    page.get_by_label("Batch size", exact=True).select_option("batch size 8")
    page.get_by_role("button", name="Update").press("Enter")
    page.wait_for_url("**size=batch+size+8*")
    assert drawn(page, "accuracy-compared")["E: recipe 9"][0] == [(60 + 5 * 10) * 8]
    assert drawn(page, "speedup-compared")["C: recipe 9"][1] == pytest.approx([20 / 10] * 8)
    assert drawn(page, "spread-compared")["C: recipe 9"][0] == [(20 - 10) * 8]
    expect(section(page, "Layers side by side")).to_contain_text("Choose batch size 1.")


def test_figures_that_cannot_be_compared_say_so(page, url):
    page.goto(f"{url}/runs/4")
    page.get_by_role("link", name="Compare", exact=True).click()
    page.get_by_label("Add a run").select_option("1")
    press(page, "Update")

    expect(page.get_by_text("different samples, so their accuracies cannot be")).to_be_visible()
    assert "frontier" not in drawn(page, "accuracy-compared")


def test_the_largest_run_ranks_all_and_shows_one_targets_details_and_folds_its_findings(page, url):
    page.goto(f"{url}/runs/5?target=t3")

    assert [len(sizes) for sizes, _ in drawn(page, "speedup-t3").values()] == [8] * 11
    expect(page.locator("table.ranking tbody")).to_have_count(36)
    expect(page.locator("[id$=t1], [id$=t2]")).to_have_count(0)
    expect(section(page, "Why the others").locator(".cause-body:visible")).to_have_count(0)
    section(page, "Why the others").locator("summary").first.click()
    expect(page.locator(".cause-body").first).to_be_visible()


def test_what_reproduces_a_run_does_so_whatever_its_names(page, url, worker_pool, tmp_path):
    page.goto(f"{url}/runs/5")
    command, call = (
        page.get_by_label(x, exact=True).text_content() for x in ("The command", "The API call")
    )

    def shell(script):
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=tmp_path,
            capture_output=True,
            check=True,
            env={"no_proxy": "*"},
        )
        return done.stdout.decode()

    words = shell(f'quantbench() {{ printf "%s\\n" "$@"; }}\n{command}').splitlines()
    assert words == ["run", f"./-{NAME}.onnx", "--config", "run-5.yaml", "--out", "run-5"]
    again = worker_pool.service.runs.cancel(json.loads(shell(call))["id"]).id
    written = read_spec((tmp_path / "run-5.yaml").read_bytes())
    assert written == worker_pool.service.runs.spec_of(again) == worker_pool.service.runs.spec_of(5)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy: The command")
    assert page.evaluate("navigator.clipboard.readText()") == command


def test_names_stay_text_in_every_export_and_figure(page, url, tmp_path):
    page.goto(f"{url}/runs/4")
    table, data, text, report = (
        download(page, x, tmp_path) for x in ("CSV", "JSON", "Markdown", "Report")
    )

    [first, *_] = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert first["model"] == first["device"] == f"'{NAME}"
    assert json.loads(data.read_text())["model_name"] == NAME
    assert (r"\<img src=x\>" in text.read_text(), " <img" in text.read_text()) == (True, False)
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_have_text(NAME)
    assert barriers(page) == {}


def test_the_reference_has_every_route(page, url):
    paths = httpx.get(f"{url}/openapi.json", trust_env=False).json()["paths"]
    page.goto(f"{url}/docs")

    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert set(page.locator("summary code").all_inner_texts()) == routes
    page.get_by_text("GET /api/v1/runs/{run_id}", exact=True).click()
    page.get_by_role("link", name="Run", exact=True).first.click()
    expect(page.locator(":target")).to_contain_text("list of RunJob")


WITH_NAMES = (
    "/",
    "/runs",
    "/runs/4",
    "/compare?run=1&run=4",
    "/models",
    "/models/3",
    "/schedules",
    "/schedules/1",
    "/alerts",
    "/runs?q=none+such",  # in its list of models
)
WITHOUT = ("/workers", "/compare")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_passes_axe_fits_its_screen_and_shows_names_as_text(page, url, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path in (*WITH_NAMES, *WITHOUT):
        page.goto(url + path)

        assert barriers(page) == {}, path
        assert not overflows_sideways(page), path
        assert (NAME in page.locator("main").inner_text()) == (path in WITH_NAMES), path
        expect(page.locator("img[src=x]")).to_have_count(0)

    page.evaluate("document.querySelector('h1').style.color = 'var(--raised)'")
    assert list(barriers(page)) == ["color-contrast"]
