"""The dashboard as a test sees it."""

import os
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from conftest import Router


def sign_in(page: Page, router: Router, host: str = "127.0.0.1") -> None:
    page.goto(f"http://{host}:{router.admin}/#token={router.token}")
    expect(page.locator("button.tile").first).to_be_visible()


def search(page: Page, tenant: str) -> None:
    page.get_by_label("Find a tenant").fill(tenant)
    page.keyboard.press("Enter")


def tile(page: Page, worker: str) -> Locator:
    return page.locator(f'button.tile[aria-label^="{worker}:"]')


def lit(page: Page) -> set[str]:
    """The ids of the workers that are shown as the footprint."""
    tiles = page.locator("button.tile[data-place]")
    return set(tiles.evaluate_all("tiles => tiles.map(tile => tile.ariaLabel.split(': ')[0])"))


def run_command(page: Page, label: str) -> None:
    page.get_by_role("main").get_by_role("button", name=label, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


def photograph(page: Page, name: str) -> None:
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
