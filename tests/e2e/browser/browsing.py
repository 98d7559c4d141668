"""Steps that several browser tests take."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect


def drawn(page, chart):
    """The x and y values of each trace, by name, once Plotly has drawn them."""
    page.locator(f"#{chart} .point:visible").first.wait_for()
    traces = page.locator(f"#{chart}").evaluate("chart => chart.data")
    return {trace["name"]: (trace["x"], trace["y"]) for trace in traces if "x" in trace}


def overflows_sideways(page):
    # Charts follow a new width a moment later, so callers set the width before they load.
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def press_start(page):
    page.get_by_role("button", name="Start run").click()


def run_id_of(page):
    page.wait_for_url("**/runs/*")
    return int(page.url.rpartition("/")[2])


def upload(api, resource, path, name):
    parameters = {"name": name, "filename": path.name}
    answer = api.post(f"/{resource}", params=parameters, content=path.read_bytes())
    return answer.raise_for_status().json()["id"]


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).last.click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def barriers(page):
    """What axe finds, with all charts drawn and all folds open."""
    expect(page.locator("[data-figure]:empty")).to_have_count(0)
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    found = Axe().run(page, options={"resultTypes": ["violations"]}).response["violations"]
    return {each["id"]: each["nodes"][0]["html"][:200] for each in found}
