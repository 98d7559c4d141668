"""Read a page as a user sees it."""


def drawn(page, chart):
    """The x and y values of each trace, by name, once Plotly has drawn them."""
    page.locator(f"#{chart} .point").first.wait_for()
    traces = page.locator(f"#{chart}").evaluate("chart => chart.data")
    return {trace["name"]: (trace["x"], trace["y"]) for trace in traces}


def overflows_sideways(page):
    # Charts follow a new width a moment later, so callers set the width before they load.
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
