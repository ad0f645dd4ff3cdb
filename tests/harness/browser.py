"""The system's Chromium, headless and kept off the network."""

import shutil

import pytest

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def expect(locator):
    """Playwright's, which is imported late because a run without a browser should not pay for it."""
    from playwright import sync_api

    return sync_api.expect(locator)


# Playwright runs an event loop in this thread for as long as it is open, which would break later async tests.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    from playwright import sync_api

    sync_api.expect.set_options(timeout=90_000)
    with sync_api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A tab. An uncaught error in it, or a breach of its Content-Security-Policy, fails the test."""
    tab, errors = browser.new_page(viewport={"width": 1360, "height": 860}), []
    tab.set_default_timeout(90_000)
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield tab
    tab.close()
    assert errors == []
