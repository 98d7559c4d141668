"""A real Chromium. Any console error, or request to another server, fails the test."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.harness.stacks import open_stack
from tests.support import missing

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine without a browser's windows, which cost a second of each test.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        missing("Chromium")
    # No page lives long enough to repay V8's optimizing compilers.
    flags = ["--disable-gpu", "--js-flags=--no-turbofan,--no-maglev"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def console_errors():
    """A test that provokes an error takes it out of this list."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
def page(browser, console_errors):
    # A bar that sweeps is painted 60 times a second, for as long as a test waits for a run.
    context = browser.new_context(reduced_motion="reduce")
    page, requested = context.new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: console_errors.append(str(error)))
    page.on("console", lambda note: note.type == "error" and console_errors.append(note.text))
    yield page
    context.close()
    servers = {urlsplit(url).netloc for url in requested if url.startswith(("http", "ws"))}
    assert servers <= {urlsplit(url).netloc for url in requested[:1]}


@pytest.fixture
def own_stack(request, page, tmp_path):
    """For a test with a server to itself. The page leaves first, or it would poll a dead one."""
    with open_stack(getattr(request, "param", "embedded"), tmp_path) as stack:
        yield stack
        page.close()
