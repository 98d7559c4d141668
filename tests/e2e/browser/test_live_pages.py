"""On a team's server: nothing typed is lost, an action happens once, and a page stays true."""

import json

import pytest
from playwright.sync_api import expect

from benchmarks.harness.stacks import wait_for
from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.monitoring import ScheduleChange
from quantbench.protocol.resources import RunQuery
from quantbench.schema.evidence import Measured
from quantbench.schema.options.tags import Annotations, Tags
from quantbench.schema.result import Finding
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.api.guard import COOKIE
from quantbench.server.queue.registry import check_in, check_out
from quantbench_cli.service.startup import open_installation
from quantbench_frontend.pages.runs import RUNS_PER_PAGE
from tests.backend.server.bench import Bench
from tests.backend.server.nights import Nights
from tests.e2e.browser.browsing import overflows_sideways, press
from tests.frontend.results import changed, failed, result, variant

USER, PASSWORD = "ada_" + "lovelace" * 7, "a long password"
PLAIN = parse_spec({"variants": []})
REMEDY = Finding(
    code="overhead-bound", target="t1", message="Too small.", remedy="Batch it.", spec={"seed": 7}
)


@pytest.fixture(scope="module")
def bench(shared_embedded):
    with open_installation(shared_embedded.settings) as installation:
        installation.accounts.add_user(USER, PASSWORD, "admin")
        yield Bench(installation, shared_embedded.folder)


@pytest.fixture(scope="module")
def url(shared_embedded, bench):
    return shared_embedded.start_server("--workers=0", login="required").url


@pytest.fixture
def session(bench):
    return bench.service.accounts.sign_in(USER, PASSWORD, "here")


@pytest.fixture
def page(page, url, bench, session):
    page.context.add_cookies([{"name": COOKIE, "value": session, "url": url}])
    page.clock.install()
    page.on("dialog", lambda question: question.accept())
    yield page
    for left in bench.service.runs.listed(RunQuery(status=["queued", "running"])).items:
        bench.service.runs.cancel(left.id)


@pytest.fixture
def without_charts(page):
    """Plotly takes most of a second to start, and these tests look at no chart."""
    page.route(
        "**/{plotly.min,charts}.js", lambda route: route.fulfill(content_type="text/javascript")
    )


pytestmark = pytest.mark.usefixtures("without_charts")


def finish(bench, run, *others):
    made = result(variant("fp32", 10), changed(variant("int8", 5), findings=(REMEDY,)), *others)
    outputs = {"Measure on onnxruntime-cpu": Measured(), "Conclude": Concluded(result=made)}
    for title, output in outputs.items():
        bench.leases.finish(bench.claim(run, title), Outcome(output=output))
    return run


def start(bench, name="net", **tags):
    return bench.service.runs.start(
        PLAIN, bench.add_model(name).id, owner=USER, tags=Tags(**tags)
    ).id


def refresh(page):
    """Let the page poll, and wait until it has dealt with the answer."""
    page.clock.fast_forward(10_000)
    page.evaluate("import('/static/live.js').then(live => live.refresh())")


def click_twice(page, name):
    """As two clicks on one spot, whatever has come to lie there by the second."""
    button = page.get_by_role("button", name=name)
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 10, box["y"] + 10)
        page.wait_for_timeout(200)


def expect_sign(page, words):
    expect(page.locator("#action-done")).to_contain_text(words)


def forgive(console_errors, words):
    console_errors[:] = [each for each in console_errors if words not in each]


# Nothing typed is lost


def test_a_note_lasts_through_a_refresh_a_reload_and_back(page, url, bench):
    run = start(bench)
    page.goto(f"{url}/runs/{run}")
    page.get_by_text("Add labels or a note").click()
    labels, note = page.get_by_label("Labels"), page.get_by_label("Note")
    labels.fill("team=")
    press(page, "Save")
    note.fill("Half a thou")

    finish(bench, run)
    refresh(page)
    expect(page.locator("#status")).to_have_text("succeeded")
    expect(note).to_be_focused()
    expect(page.get_by_text("The label “team=” has no value.")).to_be_visible()

    labels.fill("baseline\nteam: vision\nsee: http://wiki?a=b\nhttp://wiki")
    page.reload()
    page.get_by_role("link", name="Workers").click()
    page.go_back()
    expect(note).to_have_value("Half a thou")
    expect(page.get_by_text("Not saved yet.")).to_be_visible()
    press(page, "Save")

    expect_sign(page, "are saved")
    saved = bench.service.runs.get(run)
    words = {"baseline": "yes", "http://wiki": "yes"}
    assert saved.labels == words | {"team": "vision", "see": "http://wiki?a=b"}
    assert saved.note == "Half a thou"
    expect(page.locator("[data-unsaved]")).to_have_count(0)


def test_an_older_tab_undoes_nothing_without_saying_so(page, url, bench):
    runs, run = bench.service.runs, finish(bench, start(bench))
    page.goto(f"{url}/runs/{run}")
    page.get_by_text("Add labels or a note").click()
    page.get_by_label("Labels").fill("team=vision")
    runs.annotate(run, Annotations(note="From the other tab."))
    press(page, "Save")
    expect_sign(page, "are saved")
    assert (runs.get(run).note, runs.get(run).labels) == ("From the other tab.", {"team": "vision"})

    page.get_by_text("Edit the labels").click()
    page.get_by_label("Note").fill("Mine.")
    runs.annotate(run, Annotations(note="Theirs."))
    press(page, "Save")
    expect(page.get_by_text("It is now “Theirs.”")).to_be_visible()
    assert runs.get(run).note == "Theirs."
    press(page, "Save")
    expect(page.locator("p.note")).to_have_text("Mine.")


def test_what_is_typed_during_a_save_is_kept(page, url, bench):
    runs, run, held = bench.service.runs, finish(bench, start(bench)), []
    page.goto(f"{url}/runs/{run}")
    page.route(f"**/api/v1/runs/{run}", lambda route: held.append(route), times=1)
    page.get_by_text("Add labels or a note").click()
    page.get_by_label("Note").fill("Sent")
    with page.expect_request(lambda request: request.method == "PATCH"):
        page.get_by_role("button", name="Save").click()
    page.get_by_label("Note").fill("Sent, and more")
    held.pop().continue_()

    expect(page.locator("p.note")).to_have_text("Sent")
    expect(page.get_by_label("Note")).to_have_value("Sent, and more")
    press(page, "Save")
    expect(page.locator("p.note")).to_have_text("Sent, and more")
    assert runs.get(run).note == "Sent, and more"


def test_a_schedules_form_keeps_its_edits_and_follows_the_rest(page, url, bench):
    schedules, schedule = bench.service.schedules, Nights(bench, "edited").id
    page.goto(f"{url}/schedules/{schedule}")
    page.get_by_label("Alert threshold").fill("2,5%")
    page.get_by_label("Also run on each new version").check()
    press(page, "Pause")
    expect_sign(page, "is paused")
    schedules.change(schedule, ScheduleChange(cron="@weekly"))
    refresh(page)
    expect(page.get_by_label("Cron line")).to_have_value("@weekly")
    press(page, "Save")

    expect_sign(page, "are saved")
    now = schedules.get(schedule)
    assert (now.threshold_percent, now.on_new_version, now.cron) == (2.5, True, "@weekly")

    page.goto(f"{url}/schedules")
    page.get_by_label("Name", exact=True).fill("unfinished")
    page.reload()
    expect(page.get_by_label("Name", exact=True)).to_have_value("unfinished")
    press(page, "Discard changes")
    page.reload()
    expect(page.get_by_label("Name", exact=True)).to_have_value("nightly")


def test_ticks_last_across_pages_searches_and_refreshes(page, url, bench):
    oldest = finish(bench, start(bench, "thin", labels={"team": "ticks"}))
    for _ in range(RUNS_PER_PAGE):
        bench.service.runs.cancel(start(bench))
    newest = finish(bench, start(bench), failed("sparse", "It broke."))
    page.goto(f"{url}/runs")
    expect(page.locator(f"#run-{newest}")).to_contain_text("1 variant failed sparse")
    place = page.locator(".runs").bounding_box()
    page.get_by_label(f"Compare run {newest}").check()
    expect(page.get_by_role("button", name="Compare", exact=True)).to_be_in_viewport()
    assert page.locator(".runs").bounding_box() == place
    later = start(bench)
    refresh(page)
    expect(page.locator(".runs li").first).to_have_id(f"run-{later}")
    expect(page.get_by_label(f"Compare run {newest}")).to_be_checked()

    page.get_by_role("link", name="Next page").click()
    page.get_by_label(f"Compare run {oldest}", exact=True).check()
    page.get_by_role("searchbox").fill(f"thin v1 · run {oldest} team: ticks")
    press(page, "Search")
    expect(page.locator(".runs li")).to_have_count(1)
    press(page, "Compare the ticked runs")
    page.wait_for_url(f"{url}/compare?run={oldest}&run={newest}")

    page.go_back()
    press(page, "Untick all")
    expect(page.locator(":checked[name=run]")).to_have_count(0)


def test_a_refused_field_is_named_as_the_form_names_it(page, url, bench, console_errors):
    page.goto(f"{url}/schedules")
    page.get_by_label("Model", exact=True).fill(bench.add_model("refused").name)
    for label, wrong, words, right in (
        ("Name", "   ", "“Name” cannot be ' '. Put a letter or digit in it.", "mine"),
        ("Alert threshold (%)", "much", "(%)” cannot be 'much'. Give a number.", "5%"),
        ("Alert threshold (%)", "0", "Give a number above 0.", "5%"),
        ("Model", "Refused", "Did you mean 'refused'?", "refused"),
        ("Time zone", "New York", "Did you mean 'America/New_York'?", "america/new york"),
    ):
        field = page.get_by_label(label, exact=True)
        field.fill(wrong)
        press(page, "Make the schedule")
        expect(page.locator("form .problem")).to_contain_text(words)
        field.fill(right)
    press(page, "Make the schedule")

    (made,) = wait_for(lambda: bench.service.schedules.listed(None, 9, "refused").items)
    expect(page.get_by_text("every day, America/New_York")).to_be_visible()
    expect(page.locator(".facts time").first).to_contain_text(f"{made.next_times[0].year} 02:00")
    forgive(console_errors, "status of 4")


# Every action happens once, and shows that it did


def test_a_double_click_acts_once(page, url, bench):
    runs, tags = bench.service.runs, {"commit": "abc123", "labels": {"team": "vision"}}
    run = finish(bench, start(bench, "clicked", **tags))
    page.goto(f"{url}/runs/{run}")
    click_twice(page, "Try this")
    expect_sign(page, f"Run {run + 1} is submitted")
    remedy = runs.listed().items[0]
    assert remedy.model_dump(include={"id", *tags}) == {"id": run + 1, **tags}

    page.goto(f"{url}/runs/{run}")
    page.get_by_role("link", name="Monitor this").click()
    page.get_by_label("Spec").fill("variants: [int8]")
    click_twice(page, "Make the schedule")
    expect_sign(page, "is created")
    click_twice(page, "Pause")
    expect_sign(page, "is paused")
    assert [x.paused for x in bench.service.schedules.listed(None, 9, "clicked").items] == [True]
    page.go_back()
    expect(page.get_by_text("This model is monitored already, by clicked nightly.")).to_be_visible()


def test_an_action_whose_answer_was_lost_can_be_tried_again(page, url, bench, console_errors):
    def twice(name):
        page.route("**/api/v1/**", lambda route: (route.fetch(), route.abort()), times=1)
        press(page, name)
        expect(page.get_by_text("The server did not answer.")).to_be_visible()
        page.reload()
        press(page, name)

    bench.add_model("unheard")
    page.goto(f"{url}/schedules")
    page.get_by_label("Model", exact=True).fill("unheard")
    twice("Make the schedule")
    expect_sign(page, "is created")
    twice("Run now")
    expect_sign(page, "is submitted")

    assert len(bench.service.schedules.listed(None, 9, "unheard").items) == 1
    assert len(bench.service.runs.listed(RunQuery(model_name="unheard")).items) == 1
    press(page, "Run now")
    expect(page.locator(".runs li")).to_have_count(2)
    forgive(console_errors, "ERR_FAILED")


def test_a_password_is_changed_and_a_role_only_after_a_question(page, url, bench, console_errors):
    accounts, questions = bench.service.accounts, []
    accounts.add_user("promoted", PASSWORD, "member")
    page.on("dialog", lambda question: questions.append(question.message))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{url}/account")
    page.get_by_label("Current password").fill("not that one")
    page.get_by_label("New password").fill(PASSWORD)
    press(page, "Change it")
    expect(page.get_by_text("Your current password is wrong.")).to_be_visible()
    page.get_by_label("Current password").fill(PASSWORD)
    press(page, "Change it")
    expect_sign(page, "Your password is changed")

    row = page.get_by_role("row", name="promoted")
    button = row.get_by_role("button", name="Remove").bounding_box()
    assert button["x"] + button["width"] < 360  # though another user has a long name
    row.get_by_role("button", name="Make admin").click()
    expect(row.get_by_role("cell", name="admin", exact=True)).to_be_visible()
    assert questions == ["Make promoted an admin, who may change users and all runs?"]
    forgive(console_errors, "status of 401")


# A live page stays true


def test_an_alert_names_the_uploader_and_outlives_its_run_and_its_owner(page, url, bench):
    service = bench.service
    service.accounts.add_user("leaver", PASSWORD, "member")
    nights = Nights(bench, "shared", watching=True, owner="leaver")
    nights.upload(30, owner=USER)
    run = nights.run()
    # The server reviews too, and may start the confirming run after that has returned.
    wait_for(lambda: nights.settle() or service.schedules.get(nights.id).active_alerts)
    page.goto(f"{url}/runs/{run}")
    expect(page.get_by_text("The schedule 'nightly' of leaver runs the newest")).to_be_visible()

    page.goto(f"{url}/schedules/{nights.id}")
    alert = page.locator(".alert")
    expect(alert).to_contain_text(f"is 200% slower. Version 2 was uploaded by {USER}.")
    expect(alert).to_contain_text("30 ms (")
    expect(page.get_by_text("owned by leaver")).to_be_visible()

    service.runs.delete(run)
    service.accounts.remove_user("leaver")
    service.accounts.add_user("leaver", PASSWORD, "member")
    refresh(page)
    expect(alert).to_contain_text(f"seen in run {run} (deleted)")
    expect(page.get_by_text(f"owned by {USER}")).to_be_visible()
    figure = json.loads(page.locator("#history0-latency").get_attribute("data-figure"))
    assert figure["data"][0]["x"] == [str(nights.watched), str(run)]

    press(page, "Accept as the new baseline")
    expect_sign(page, "are now the baseline")
    expect(alert).to_have_count(0)


def test_every_page_with_a_waiting_run_says_while_there_is_no_worker(page, url, bench):
    schedule = Nights(bench, "waiting").id
    run = bench.service.schedules.trigger(schedule)
    for path in ("/runs", f"/runs/{run}", f"/schedules/{schedule}"):
        page.goto(url + path)
        expect(page.get_by_text("No worker is connected")).to_be_visible()

    check_in(bench.installation.database, "late", "cpu", {})
    refresh(page)
    check_out(bench.installation.database, "late")
    expect(page.get_by_text("No worker is connected")).to_have_count(0)


def test_every_list_follows_and_a_secret_stays(page, url, bench):
    def follows(path, words, change):
        page.goto(url + path)
        expect(page.locator("#live")).not_to_contain_text(words)
        made = change()
        page.clock.fast_forward(5000)
        expect(page.locator("#live")).to_contain_text(words)
        return made

    database = bench.installation.database
    follows("/workers", "newcomer", lambda: check_in(database, "newcomer", "cpu", {}))
    check_out(database, "newcomer")
    nights = follows("/schedules", "followed", lambda: Nights(bench, "followed"))
    follows(f"/schedules/{nights.id}", "A chart needs two runs", nights.run)
    nights.failure = "It broke."
    follows("/alerts", "It broke.", nights.run)

    page.get_by_label("URL or e-mail address").fill(f"{url}/hook")
    press(page, "Add the destination")
    expect(page.get_by_role("rowheader", name=f"{url}/hook")).to_be_visible()
    refresh(page)
    expect(page.locator("output")).to_contain_text("whsec_")
    press(page, "Remove")
    expect_sign(page, "is removed")


def test_an_outage_an_ended_session_and_a_deleted_run_are_told_apart(
    page, url, bench, session, console_errors
):
    run, notice = finish(bench, start(bench)), page.locator("#out-of-date")
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{url}/runs/{run}")
    assert not overflows_sideways(page)  # with the owner's long name
    page.get_by_text("Add labels or a note").click()
    page.get_by_label("Note").fill("Kept.")

    page.route(page.url, lambda route: route.fulfill(status=404, body="<h1>A proxy</h1>"))
    refresh(page)
    expect(notice).to_contain_text("The server is not answering")
    page.unroute(page.url)
    refresh(page)
    expect(notice).to_be_hidden()

    bench.service.accounts.sign_out(session)
    refresh(page)
    expect(notice).to_contain_text("Your session has ended.")
    notice.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Name").fill(USER)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    expect(page.get_by_label("Note")).to_have_value("Kept.")

    bench.service.runs.delete(run)
    page.clock.fast_forward(10_000)
    expect(notice).to_contain_text("This run has been deleted.")
    expect(page.get_by_role("button", name="Delete")).to_be_hidden()
    forgive(console_errors, "status of 40")
