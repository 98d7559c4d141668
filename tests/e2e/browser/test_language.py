"""A language model, from the form to its charts."""

import shutil

import httpx
from playwright.sync_api import expect

from tests.e2e.browser.browsing import barriers, drawn, press_start, run_id_of


def test_the_form_takes_a_decoder_and_a_text(page, own_stack, llama, text, tmp_path):
    url = own_stack.start_server().url
    page.goto(url)
    page.set_input_files("#model", shutil.make_archive(tmp_path / "llama", "zip", llama))
    page.set_input_files("#data", text)
    page.locator("summary", has_text="Language models").click()
    page.get_by_label("Context depths").fill("8")
    page.locator("summary", has_text="Recipes, runtime options").click()
    page.get_by_label("Further settings").fill("timing: {seconds: 0.1, loads: 1, precision: 100}")
    press_start(page)
    page.wait_for_url("**/runs/*", timeout=120_000)
    expect(page.locator("#status")).to_have_text("succeeded", timeout=180_000)

    result = httpx.get(f"{url}/api/v1/runs/{run_id_of(page)}/result").json()
    fp32, _, int4 = result["variants"]
    assert [(x["batch_size"], x["axes"]) for x in fp32["measurements"]] == [
        (1, {"context": 8}),
        (1, {"prompt": 32}),
    ]
    kl = int4["quality"][0]["metrics"]["kl"]
    assert drawn(page, "kl-size-t1")["int4-weights"] == ([int4["size_bytes"] / 1e6], [kl])
    assert drawn(page, "kl-speed-all")["int4-weights"] == (
        [int4["measurements"][0]["throughput"]],
        [kl],
    )
    assert barriers(page) == {}

    page.goto(f"{url}/?model=1")
    expect(page.locator("[name=variants][value=int4-weights]")).to_be_checked()
    expect(page.locator("[name=variants][value=sparse]")).not_to_be_checked()
    page.get_by_label("Earlier upload for model").select_option("")
    expect(page.locator("[name=variants][value=sparse]")).to_be_checked()
