"""Opens the status page as an operator would, and checks what must hold in every state."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.rig.browser import chromium

SIZES = {"desktop": {"width": 1366, "height": 800}, "phone": {"width": 390, "height": 780}}
TOKEN = "open-sesame"
# With this set to a folder, `audit` saves a screenshot of each state in both sizes and both schemes.
_SCREENSHOTS = os.environ.get("TOPOCAST_SCREENSHOTS")

expect.set_options(timeout=60_000)
both_sizes = pytest.mark.parametrize("page", SIZES, indirect=True)


@pytest.fixture(scope="module", name="browser")
def browser_fixture():
    with chromium() as started:
        yield started


@pytest.fixture(name="page")
def page_fixture(browser, request):
    """Fails the test on a script error, a dialog, a breach of the policy or a request to another host."""
    mishaps, size = [], getattr(request, "param", "desktop")
    context = browser.new_context(
        http_credentials={"username": "anyone", "password": TOKEN},
        viewport=SIZES[size],
        has_touch=size == "phone",
        timezone_id="UTC",
    )
    context.set_default_timeout(60_000)
    opened = context.new_page()
    opened.on("pageerror", lambda error: mishaps.append(error.stack))
    opened.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda line: _is_mishap(line) and mishaps.append(line.text))
    opened.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "file:")) or mishaps.append(sent.url))
    yield opened
    context.close()
    assert mishaps == []


def _is_mishap(line):
    """The browser itself logs each failed request, and tests make a server refuse or go away on purpose."""
    is_expected = line.text.startswith("Failed to load resource") and "status of 500" not in line.text
    return line.type == "error" and not is_expected


@contextmanager
def seen_as(page, size, scheme):
    before = page.viewport_size
    page.set_viewport_size(SIZES[size])
    page.emulate_media(color_scheme=scheme)
    yield
    page.set_viewport_size(before)
    page.emulate_media(color_scheme="light")


def audit(page, name):
    """At both sizes and in both schemes, axe-core finds nothing serious and nothing needs scrolling sideways."""
    if page.viewport_size == SIZES["phone"]:
        # The same test's run at desktop size has audited this state at both sizes.
        return
    # Loading axe-core costs about as much as running it, so a page gets it once.
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    for size, scheme in (("desktop", "light"), ("phone", "dark")):
        with seen_as(page, size, scheme):
            found = page.evaluate("axe.run({resultTypes: ['violations']}).then(found => found.violations)")
            serious = [one for one in found if one["impact"] in ("serious", "critical")]
            assert [(one["id"], node["html"], node["failureSummary"]) for one in serious for node in one["nodes"]] == []
            assert page.locator("html, #detail").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    for size in SIZES if _SCREENSHOTS else ():
        for scheme in ("light", "dark"):
            with seen_as(page, size, scheme):
                page.screenshot(path=Path(_SCREENSHOTS) / f"{name}-{size}-{scheme}.png")


def expect_uncovered(locator):
    """It is on the screen, and nothing lies over it."""
    expect(locator).to_be_in_viewport(ratio=1)
    assert locator.evaluate(
        "e => [...e.getClientRects()].every(r => e.contains(document.elementFromPoint(r.x + 4, r.y + r.height / 2)))"
    )


def follow(page, within, name):
    page.locator(within).get_by_role("link", name=name).first.click()


def entry(page, heading):
    return page.locator(".attention > li", has=page.get_by_role("heading", name=heading))


def press(page, link):
    """Opens a link by keyboard, which must be able to reach it."""
    link.focus()
    expect(link).to_be_focused()
    assert link.evaluate("e => e.tabIndex") == 0
    page.keyboard.press("Enter")
