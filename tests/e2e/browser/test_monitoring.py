"""Schedules and alerts, in a browser and from the command line."""

import json

import pytest
from playwright.sync_api import expect

from benchmarks.harness.receivers import webhook_receiver
from benchmarks.harness.stacks import wait_for
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.backend.server.nights import Nights
from tests.e2e.browser.browsing import drawn, overflows_sideways, press

NAME = "<b>net</b> %{x}"


@pytest.fixture(scope="module")
def nights(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        nights = Nights(Bench(installation, shared_embedded.folder), NAME)
        nights.run(2), nights.upload(12.5), nights.run()
        yield nights


@pytest.fixture(scope="module")
def url(shared_embedded, nights):
    return shared_embedded.start_server("--workers=0").url


def test_a_run_is_watched_with_a_click_and_then_edited_paused_and_started(
    page, url, nights, console_errors
):
    nights.bench.service.runs.cancel(plain := nights.bench.start_run("mine"))
    page.goto(f"{url}/schedules?run={plain}")
    page.get_by_label("Time zone").fill("Berlin")
    press(page, "Make the schedule")
    expect(page.get_by_text("Did you mean 'Europe/Berlin'?")).to_be_visible()
    assert "422" in console_errors.pop()
    page.get_by_label("Time zone").fill("Europe/Berlin")
    press(page, "Make the schedule")
    expect(page.get_by_text("At 02:00 every day, Europe/Berlin")).to_be_visible()
    expect(page.get_by_text("This schedule has no baseline.")).to_be_visible()
    expect(page.get_by_label("Model", exact=True)).not_to_be_editable()

    page.get_by_label("Cron line").fill("30 4 * * 6")
    page.get_by_label("Also run on each new version").check()
    press(page, "Save")
    expect(page.get_by_text("At 04:30 on Saturday, Europe/Berlin, and on each new")).to_be_visible()
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    press(page, "Run now")
    expect(page.locator("#live").get_by_text("queued")).to_be_visible()

    started = nights.service.runs.listed().items[0]
    assert nights.service.runs.spec_of(started.id) == nights.service.runs.spec_of(plain)


def test_the_history_marks_a_version_and_a_click_opens_the_run(page, url, nights):
    page.goto(f"{url}/schedules/{nights.id}")

    assert drawn(page, "history0-latency") == {"fp32": (["1", "2", "3"], [10, 10, 12.5])}
    expect(page.locator("#history0-latency .annotation-text")).to_have_text("v2")
    page.locator("#history0-latency .point").last.click(force=True)
    page.wait_for_url(f"{url}/runs/3")


def test_an_alert_is_read_and_acknowledged_on_a_phone_and_a_destination_is_tested(
    page, url, nights
):
    page.set_viewport_size({"width": 375, "height": 800})
    for path in ("/schedules", f"/schedules/{nights.id}?show=accuracy", "/alerts"):
        page.goto(url + path)
        assert NAME in page.locator("main").inner_text()
        assert not overflows_sideways(page)

    expect(page.get_by_role("heading", name=f"Version 2 of {NAME} is 25% slower.")).to_be_visible()
    press(page, "Acknowledge")
    expect(page.get_by_text("acknowledged", exact=True)).to_be_visible()
    with webhook_receiver() as receiver:
        page.get_by_label("URL or e-mail address").fill(receiver.url)
        press(page, "Add the destination")
        expect(page.locator("output")).to_contain_text("whsec_")
        with page.expect_navigation():
            press(page, "Send a test")
        expect(page.get_by_text("The test was delivered.")).to_be_visible()
        nights.service.destinations.remove(1)
    assert json.loads(receiver.received[0][1])["type"] == "test"


def test_a_watched_run_is_the_baseline_and_the_open_page_follows(page, url, nights):
    for left in (each for each in nights.service.runs.listed().items if not each.has_ended):
        nights.service.runs.cancel(left.id)
    own = Nights(nights.bench, "followed", watching=True)
    page.clock.install()
    page.goto(f"{url}/schedules?run={own.watched}")
    press(page, "Make the schedule")
    expect(page.get_by_text(f"starts from run {own.watched}")).to_be_visible()
    own.id = int(page.url.rpartition("/")[2])
    expect(page.get_by_role("row", name="at batch size 1")).to_contain_text("(ms)10")
    expect(page.locator("[data-figure]")).to_have_count(0)

    own.upload(30), own.run()
    # The server reviews too, and may start the confirming run after that has returned.
    wait_for(lambda: own.settle() or [x for x in own.alerts if x.schedule_id == own.id])
    page.clock.fast_forward(5000)

    expect(page.get_by_role("heading", name="Version 2 of followed is")).to_be_visible()
    expect(page.locator("#history0-latency .annotation-text")).to_have_text("v2")


def test_a_schedule_opens_on_the_quantity_that_regressed(page, url, nights):
    own = Nights(nights.bench, "blunted")
    own.run(), own.upload(10, drop=3), own.run()
    wait_for(lambda: own.settle() or [x for x in own.alerts if x.schedule_id == own.id])
    page.goto(f"{url}/schedules/{own.id}")

    [(_, (before, after))] = drawn(page, "history0-accuracy").values()
    assert before - after == pytest.approx(3)


def test_the_command_line_makes_edits_and_lists(shared_embedded, url, nights):
    def command(*arguments):
        finished = shared_embedded.command(*arguments, "--url", url)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    made = int(
        command("schedule", "add", "mine", "--model", NAME, "--cron", "@weekly", "--baseline", 1)
    )
    command("schedule", "edit", made, "--threshold", "8%")

    listed = json.loads(command("schedule", "list", "--json"))[0]
    assert (listed["id"], listed["cron"], listed["threshold_percent"]) == (made, "@weekly", 8)
    assert listed["baseline_run_id"] == 1
    assert "is 25% slower" in command("alert", "list")
    assert command("schedule", "remove", made) == ""
