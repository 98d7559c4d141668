"""Real tuning by two workers, of which one is killed, as its page shows it."""

import json

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.harness.stacks import wait_for
from tests.builders import QUICK_TIMING, Net
from tests.e2e.browser.browsing import overflows_sideways, upload
from tests.workers.runtimes.loading import saved

TRIALS = 32


@pytest.mark.timeout(600)
@pytest.mark.parametrize("own_stack", ["fleet"], indirect=True)
def test_two_workers_share_a_run_and_a_killed_one_loses_and_repeats_no_trial(
    page, own_stack, tmp_path
):
    net = Net()
    model = saved(net.model(net.linear(net.input("x", 48, 64), 64, 96, name="<b>layer")), tmp_path)
    spec = {"variants": [], "sweep": {"batch_sizes": [48]}, "timing": QUICK_TIMING}
    spec["sweep"]["options"] = {"tvm-cpu": {"tuned": True}}
    own_stack.values["lease_seconds"] = "6"
    url = own_stack.start_server("--workers=0").url
    workers = [own_stack.start_worker() for _ in range(2)]
    for each in workers:
        each.wait_to_say("is ready")
    api = httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False)

    def records():
        return [json.loads(line) for line in api.get("/runs/1/tuning-records").iter_lines()]

    def both_have_trials():
        tuning = api.get("/runs/1").json()["tuning"]
        return tuning and sum(each["trials"] > 0 for each in tuning[0]["workers"]) == 2

    model_id = upload(api, "models", model, "net")
    api.post("/runs", json={"model_id": model_id, "spec": spec | {"tune": {"trials": TRIALS}}})
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}/runs/1")
    wait_for(both_have_trials, 280, pause=0.3)
    slices = [x for x in api.get("/runs/1").json()["jobs"] if x["kind"] == "tune"]
    running = (each for each in slices if each["progress"])
    busy = min(running, key=lambda each: each["progress"]["done"])
    next(x for x in workers if busy["worker"].endswith(f":{x.process.pid}")).process.kill()
    before = records()

    expect(page.get_by_role("row", name="<b>layer")).to_be_visible()
    expect(page.get_by_text("% busy")).to_have_count(2)
    assert not overflows_sideways(page)
    wait_for(lambda: api.get("/runs/1").json()["status"] == "succeeded", 280, pause=1)

    after = records()
    assert after[: len(before)] == before
    assert len({json.dumps([x["sketch"], x["decisions"]]) for x in after}) == len(after) == TRIALS
    assert "fell silent" in api.get(f"/runs/1/jobs/{busy['id']}/log").text
    link = page.get_by_role("link", name="fp32, compiled for batch size 48")
    assert api.get(url + link.get_attribute("href")).content.startswith(b"\x7fELF")
    # The page opens on the faster target, which may be either.
    for target in ("onnxruntime-cpu", "tvm-cpu"):
        page.locator("#targets").get_by_role("link", name=target).click()
        expect(page.locator("#targets [aria-current]")).to_contain_text(target)
        expect(link).to_be_visible()
    api.close()
