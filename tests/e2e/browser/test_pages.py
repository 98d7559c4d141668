"""The served pages in Chromium, against a real server that has no worker."""

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from quantbench_frontend.pages.runs import RUNS_PER_PAGE
from tests.builders import images
from tests.e2e.browser.browsing import overflows_sideways, press_start, run_id_of, upload

HOSTILE = '<b>"it\'s" %{x} &amp; 🙂</b>' + "long" * 30


@pytest.fixture(scope="module")
def url(shared_embedded):
    return shared_embedded.start_server("--workers=0").url


@pytest.fixture(scope="module")
def api(url):
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def model_id(api, workload):
    return upload(api, "models", workload / "model.onnx", HOSTILE)


def start_run(api, model_id):
    return api.post("/runs", json={"model_id": model_id}).raise_for_status().json()["id"]


def forgive(console_errors, status):
    """Chromium logs every refused request as an error."""
    assert console_errors
    console_errors[:] = [error for error in console_errors if f"status of {status}" not in error]


def test_the_form_says_what_it_lacks_before_it_sends_anything(page, url, model_id):
    page.goto(url)
    press_start(page)

    expect(page.locator("#model-problem")).to_contain_text("There is no model to run.")
    expect(page.locator("#model")).to_be_focused()

    page.get_by_label("Earlier upload for model").select_option(str(model_id))
    page.get_by_label("onnxruntime-cpu").uncheck()
    press_start(page)

    expect(page.locator("#model-problem")).to_be_empty()
    expect(page.locator("#runtimes-problem")).to_contain_text("No runtime is ticked.")


def test_a_bad_file_shows_its_error_and_a_good_one_then_starts_the_run(
    page, url, workload, tmp_path, console_errors
):
    (tmp_path / "saved.onnx").write_text("<!doctype html><title>Not found</title>")
    page.goto(url)
    page.set_input_files("#model", tmp_path / "saved.onnx")
    page.get_by_label("Batch sizes").fill("2, 4")
    press_start(page)

    expect(page.locator("#model-problem")).to_contain_text("'saved.onnx' is a web page")
    expect(page.locator("#model")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Batch sizes")).to_have_value("2, 4")
    forgive(console_errors, 422)

    page.set_input_files("#model", workload / "model.onnx")
    page.get_by_label("Store the model as").fill("my net")
    press_start(page)

    expect(page.locator("h1")).to_contain_text("my net v1")


def test_a_wrong_setting_is_shown_by_its_field_and_the_file_is_not_sent_twice(
    page, url, api, workload
):
    page.goto(url)
    page.set_input_files("#model", workload / "model.onnx")
    page.get_by_label("Store the model as").fill("once")
    page.get_by_label("Batch sizes").fill("1, eight")
    press_start(page)

    expect(page.locator("#batch_sizes-problem")).to_contain_text("cannot be 'eight'")

    page.get_by_label("Batch sizes").fill("1 8")
    page.get_by_label("Accuracy limit").fill("-1")
    press_start(page)

    expect(page.locator("#max_drop-problem")).to_contain_text("cannot be -1")

    page.get_by_label("Accuracy limit").fill("0.5")
    press_start(page)

    run = api.get(f"/runs/{run_id_of(page)}").json()
    assert (run["model_name"], run["model_version"]) == ("once", 1)


def test_of_two_data_sets_the_one_that_does_not_fit_is_blamed(
    page, url, model_id, workload, tmp_path, console_errors
):
    np.savez(tmp_path / "sideways.npz", image=images(8).transpose(0, 2, 3, 1))
    page.goto(f"{url}/?model={model_id}")
    page.set_input_files("#data", workload / "evaluation.npz")
    page.get_by_text("Separate samples").click()
    page.set_input_files("#calibration", tmp_path / "sideways.npz")
    press_start(page)

    expect(page.locator("#calibration-problem")).to_contain_text("does not fit the model")
    expect(page.locator("#data-problem")).to_be_empty()
    forgive(console_errors, 422)

    page.get_by_label("Remove the calibration file").click()
    press_start(page)

    expect(page.locator("#status")).to_have_text("queued")


def test_a_waiting_run_says_why_and_can_be_cancelled(page, url, api, model_id):
    run_id = start_run(api, model_id)
    page.goto(f"{url}/runs/{run_id}")
    cancel = page.get_by_role("button", name="Cancel run")

    expect(page.get_by_text("No worker is connected")).to_be_visible()
    cancel.focus()
    for _ in range(2):  # the first refresh has been applied once the second is answered
        page.wait_for_event("response", lambda answer: answer.request.resource_type == "fetch")
    expect(cancel).to_be_focused()

    page.keyboard.press("Enter")

    expect(page.get_by_text("This run was cancelled")).to_be_visible()
    expect(cancel).to_have_count(0)
    assert api.get(f"/runs/{run_id}").json()["status"] == "cancelled"


def test_the_list_follows_its_runs_and_leaves_the_form_alone(page, url, api, model_id):
    for each in api.get("/runs", params={"status": "queued"}).json()["items"]:
        api.post(f"/runs/{each['id']}/cancel")
    run_id = start_run(api, model_id)
    page.goto(url)
    page.get_by_label("Batch sizes").fill("3")
    status = page.locator(f"#run-{run_id} .badge")
    expect(status).to_have_text("queued")

    api.post(f"/runs/{run_id}/cancel")

    expect(status).to_have_text("cancelled")
    expect(page.get_by_label("Batch sizes")).to_have_value("3")


def test_older_runs_are_a_page_away(page, url, api, model_id):
    oldest, *_, newest = [start_run(api, model_id) for _ in range(RUNS_PER_PAGE + 1)]
    page.goto(f"{url}/runs")
    expect(page.locator(".runs a")).to_have_count(RUNS_PER_PAGE)

    page.get_by_role("link", name="Next page").click()
    expect(page.locator(".runs a").first).to_have_attribute("href", f"/runs/{oldest}")

    page.get_by_role("link", name="First page").click()
    expect(page.locator(".runs a").first).to_have_attribute("href", f"/runs/{newest}")


def test_a_page_says_when_it_has_lost_the_server_and_recovers(page, url, console_errors):
    page.goto(f"{url}/workers")
    expect(page.get_by_text("No worker is connected")).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_text("The server is not answering")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("The server is not answering")).to_be_hidden()

    console_errors[:] = [error for error in console_errors if "DISCONNECTED" not in error]


def test_a_hostile_name_stays_text_and_every_page_fits_a_phone(page, url, api, model_id):
    page.set_viewport_size({"width": 360, "height": 740})

    for path in ("/", "/runs", "/models", f"/runs/{start_run(api, model_id)}"):
        page.goto(url + path)

        assert HOSTILE in page.locator("main").inner_text()
        assert not overflows_sideways(page), path


def test_with_no_login_the_sign_in_page_leads_on(page, url):
    page.goto(f"{url}/login?next=/workers")

    assert page.url == f"{url}/workers"


def test_a_wrong_item_of_a_list_is_refused_by_its_parameters_name(url):
    answer = httpx.get(f"{url}/runs?status=done", headers={"Accept": "text/html"})

    assert "The parameter &#39;status&#39; cannot be &#39;done&#39;." in answer.text


@pytest.mark.parametrize("path", ["/runs/999999", "/runs/first", "/nothing", "/static/none.js"])
def test_a_wrong_address_is_a_page_for_browsers_and_a_problem_document_for_programs(url, path):
    for_browser = httpx.get(url + path, headers={"Accept": "text/html"})
    for_program = httpx.get(url + path)

    assert (for_browser.status_code, for_program.status_code) == (404, 404)
    assert "<h1>Not found</h1>" in for_browser.text
    assert for_program.json()["code"] == "not-found"
