"""A team's server in a browser: from the sign-in to a token, a colleague, and out again."""

import httpx
from playwright.sync_api import expect

from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.e2e.browser.browsing import barriers, press

PASSWORD = "a long password"


def sign_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def test_an_admin_signs_in_makes_a_token_and_a_member_and_deletes_a_run(
    page, own_stack, console_errors, tmp_path
):
    with open_installation(own_stack.settings) as there:
        there.accounts.add_user("ada", PASSWORD, "admin")
        bench = Bench(there, tmp_path)
        bench.service.runs.cancel(run := bench.start_run(owner="ada"))
        url = own_stack.start_server("--workers=0", login="required").url
        page.on("dialog", lambda question: question.accept())

        page.goto(f"{url}/account")
        sign_in(page, "ada", "a wrong one")
        expect(page.get_by_text("The name or the password is wrong.")).to_be_visible()
        assert "401" in console_errors.pop()
        assert barriers(page) == {}
        sign_in(page, "ada")

        page.get_by_label("What is it for?").fill("<b>nightly</b>")
        press(page, "Make a token")
        expect(page.locator("output")).to_contain_text("qb_")
        expect(page.get_by_role("rowheader", name="<b>nightly</b>")).to_be_visible()
        token = {"Authorization": f"Bearer {page.locator('output').inner_text()}"}
        assert (
            httpx.get(f"{url}/api/v1/account", headers=token, trust_env=False).json()["name"]
            == "ada"
        )

        page.get_by_label("New member’s name").fill("bob")
        page.get_by_label("Their first password").fill(PASSWORD)
        press(page, "Add the member")
        expect(page.get_by_role("rowheader")).to_have_text(["<b>nightly</b>", "bob", "ada"])
        assert barriers(page) == {}

        page.get_by_label("Whose").select_option("bob")
        page.get_by_label("Their next password").fill("bob's next one")
        press(page, "Reset it")
        expect(page.get_by_role("status").filter(has_text="The password is reset")).to_be_visible()

        for name, password, buttons in (("bob", "bob's next one", 0), ("ada", PASSWORD, 1)):
            page.goto(f"{url}/account")
            press(page, "Sign out")
            page.wait_for_url(f"{url}/login")
            page.goto(f"{url}/runs/{run}")
            sign_in(page, name, password)
            expect(page.get_by_text("This run was cancelled")).to_be_visible()
            expect(page.get_by_role("button", name="Delete")).to_have_count(buttons)
        press(page, "Delete")
        page.wait_for_url(f"{url}/")
        assert bench.service.runs.listed().items == ()
