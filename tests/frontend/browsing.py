"""Steps that several browser tests take."""


def drawn(page, chart):
    """The x and y values of each trace, by name, once Plotly has drawn them."""
    page.locator(f"#{chart} .point:visible").first.wait_for()
    traces = page.locator(f"#{chart}").evaluate("chart => chart.data")
    return {trace["name"]: (trace["x"], trace["y"]) for trace in traces}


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
