import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from conftest import WAIT_LIMIT, Router

from .fleet import Fleet

# Names under .test stand for loopback. No other name resolves, so nothing can leave the machine.
RESOLVER = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
# The console also reports each 4xx or lost request, and that this header needs TLS or loopback.
NO_FAULTS = ("Failed to load resource", "The Cross-Origin-Opener-Policy header has been ignored")


@pytest.fixture
def fleet(router: Router) -> Iterator[Fleet]:
    fleet = Fleet(router)
    yield fleet
    fleet.close()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is missing: run .ci/dashboard"
    expect.set_options(timeout=WAIT_LIMIT * 1000)
    with sync_playwright() as playwright:
        arguments = [RESOLVER, "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def tab(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        yield context.new_page()


@pytest.fixture
def page(tab: Page) -> Iterator[Page]:
    """A script error, an alert, a breach of policy or a second origin fails the test."""
    faults: list[str] = []
    origins: set[str] = set()

    def note(message) -> None:
        if message.type == "error" and not message.text.startswith(NO_FAULTS):
            faults.append(message.text)

    tab.on("console", note)
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("dialog", lambda dialog: faults.append(dialog.message))
    tab.on("request", lambda request: origins.add(request.url.split("/")[2]))
    yield tab
    assert faults == [] and len(origins) == 1
