"""Deciding from a result, taking it away, and comparing it, in Chromium."""

import shutil
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from quantbench.planning.dag import Outcome
from quantbench.schema.options.tags import Annotations
from quantbench.server.db.tables import JobRow, RunRow
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import LONG_AGO, Bench
from tests.e2e.browser.browsing import barriers, download, drawn, overflows_sideways, press, upload
from tests.e2e.browser.test_dashboard import TWO_TARGETS, WorkerPool
from tests.e2e.browser.test_report import open_report
from tests.frontend.results import (
    changed,
    on_two_runtimes,
    recommend,
    result,
    timed,
    variant,
    within,
)


@pytest.fixture(scope="module")
def pool(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        yield WorkerPool(Bench(installation, shared_embedded.folder))


@pytest.fixture(scope="module")
def url(shared_embedded, pool):
    return shared_embedded.start_server("--workers=0").url


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_figure_is_in_sight_and_the_chart_follows_the_table(page, tmp_path, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    open_report(page, on_two_runtimes(), tmp_path)

    expect(page.locator(".ranking tbody").first).to_contain_text("recommended")
    expect(page.locator(".ranking tbody").last).to_contain_text("rejected")
    assert len(drawn(page, "accuracy-all")) == 6
    table, chart = (page.locator(x).bounding_box() for x in (".ranking", ".overview"))
    assert 0 < chart["y"] - table["y"] - table["height"] < 100
    assert page.locator(".ranking").evaluate("x => x.scrollWidth <= x.parentNode.clientWidth")
    assert (overflows_sideways(page), barriers(page)) == (False, {})


def test_a_much_faster_variants_tag_stays_on_a_phones_chart(page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 800})
    open_report(page, result(variant("fp32", 10), variant("int8", 1)), tmp_path)
    drawn(page, "accuracy-all")

    chart = page.locator("#accuracy-all")
    tag, plot = chart.get_by_text("recommended").bounding_box(), chart.locator(".nsewdrag")
    assert tag["x"] >= plot.bounding_box()["x"]


def test_a_price_gives_the_cost_and_is_remembered_for_the_next_run(page, url, pool):
    first, second = (pool.finish(pool.start(TWO_TARGETS)) for _ in range(2))
    cost = page.locator(".recommended [data-cost]")
    page.goto(f"{url}/runs/{first}")
    expect(cost).to_be_hidden()

    page.get_by_label("Price per hour").fill("cheap")
    expect(page.get_by_text("Type a number")).to_be_visible()
    page.get_by_label("Price per hour").fill("$0,36")
    expect(cost).to_have_text("1.90")  # a million calls of 19 ms
    page.goto(f"{url}/runs/{second}")
    expect(cost).to_be_visible()
    expect(cost).to_have_text("1.90")


def test_a_download_is_the_file_that_was_timed_at_the_recommended_size(page, tmp_path):
    copy = changed(timed("int8", 5, batch_size=8), file="variants/any-batch/int8.onnx")
    int8 = changed(variant("int8", 5), measurements=(copy, timed("int8", 5)))
    fp32 = variant("fp32", 10, batch_sizes=(8, 1))
    open_report(page, result(fp32, int8, recommendation=recommend("int8", batch_size=8)), tmp_path)

    links = page.get_by_role("link", name="Download int8").all()
    assert [each.get_attribute("href") for each in links] == [copy.file] * 2


def test_the_note_is_in_the_report_and_the_markdown(page, url, pool, tmp_path):
    run_id = pool.finish(pool.start(TWO_TARGETS))
    pool.service.runs.annotate(run_id, Annotations(note="For <March>"))
    page.goto(f"{url}/runs/{run_id}")

    assert r"For \<March\>" in download(page, "Markdown", tmp_path).read_text()
    page.goto(download(page, "Report", tmp_path).as_uri())
    expect(page.get_by_text("For <March>")).to_be_visible()


def test_the_markdown_names_every_variant_that_failed_for_one_reason(page, url, pool, tmp_path):
    run_id = pool.start({"variants": ["int8", "int4", "fp16"]})
    for name in ("int8", "int4"):
        lease = pool.bench.claim(run_id, f"Build {name}")
        pool.bench.leases.finish(lease, Outcome(failure="It broke."))
    page.goto(f"{url}/runs/{pool.finish(run_id)}")

    assert "int8, int4 failed: It broke." in download(page, "Markdown", tmp_path).read_text()


def test_the_command_tells_apart_two_uploads_with_one_file_name(page, url, workload, tmp_path):
    namesake = Path(shutil.copy(workload / "calibration.npz", tmp_path / "evaluation.npz"))
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60) as api:
        ids = {
            "model_id": upload(api, "models", workload / "model.onnx", "net"),
            "data_id": upload(api, "datasets", workload / "evaluation.npz", "scored"),
            "calibration_id": upload(api, "datasets", namesake, "calibrating"),
        }
        run_id = api.post("/runs", json=ids).raise_for_status().json()["id"]
        api.post(f"/runs/{run_id}/cancel").raise_for_status()
    page.goto(f"{url}/runs/{run_id}")

    expect(page.get_by_label("The command", exact=True)).to_contain_text(
        "--data evaluation.npz --calibration calibration/evaluation.npz"
    )
    expect(page.get_by_text("Two uploads have the same file name")).to_be_visible()


def test_a_comparison_shows_an_added_runs_new_variant_and_outlives_a_run(page, url, pool):
    first, second = (pool.finish(pool.start({"variants": x})) for x in (["int8"], ["int8", "fp16"]))
    page.goto(f"{url}/compare?run={first}")
    page.get_by_label("int8", exact=True).uncheck()
    page.get_by_label("Add a run").select_option(str(second))
    press(page, "Update")

    expect(page.get_by_label("fp16", exact=True)).to_be_checked()
    assert set(drawn(page, "accuracy-compared")) == {"A: fp32", "B: fp32", "B: fp16"}

    pool.service.runs.delete(first)
    page.reload()
    expect(page.get_by_text(f"There is no run with the id {first}.")).to_be_visible()
    assert "A: fp16" in drawn(page, "accuracy-compared")


def test_a_wide_interval_on_a_log_axis_gets_few_ticks(page, tmp_path):
    noisy = changed(timed("int8", 0.1), latency_interval_ms=within(0.1, 0.1 - 1e-7, 1e6))
    int8 = changed(variant("int8", 0.1), measurements=(noisy,))
    open_report(page, result(variant("fp32", 10), int8), tmp_path)
    drawn(page, "accuracy-all")

    assert 2 <= page.locator("#accuracy-all .xtick").count() <= 7


def test_a_cancelled_retry_shows_the_earlier_result_and_the_time_worked(page, url, pool):
    run_id = pool.finish(pool.start(TWO_TARGETS))
    with pool.bench.installation.database.writing() as session:
        session.get(RunRow, run_id).started_at = LONG_AGO
        for job in session.scalars(select(JobRow).filter_by(run_id=run_id)):
            job.started_at = LONG_AGO + timedelta(seconds=10 * (job.job.kind != "build"))
            job.ended_at = job.started_at + timedelta(seconds=30)
    pool.service.runs.retry(run_id, [pool.bench.job_id(run_id, "Measure on openvino-cpu")])
    pool.service.runs.cancel(run_id)

    page.goto(f"{url}/runs/{run_id}")
    expect(page.get_by_text("This is the run’s earlier result.")).to_be_visible()
    page.goto(f"{url}/runs")
    expect(page.locator(f"#run-{run_id}")).to_contain_text("Earlier result: Use int8")
    expect(page.locator(f"#run-{run_id}")).to_contain_text("took 40 s")  # two jobs that overlap
